"""The GPU work in a Kineto file, whether optap or torch.profiler wrote it."""

import json
from dataclasses import dataclass
from pathlib import Path

from step import Failure, Json

WORK = ("kernel", "gpu_memcpy", "gpu_memset")
CALLS = ("cuda_runtime", "cuda_driver")
OPS = ("cpu_op", "user_annotation")


@dataclass
class Work:
    """A kernel, copy or memset, with the CUDA call and the op that started it."""

    event: Json
    call: Json | None
    op: str | None

    @property
    def name(self) -> str:
        return str(self.event["name"])

    @property
    def args(self) -> Json:
        return dict(self.event["args"])

    @property
    def is_kernel(self) -> bool:
        return bool(self.event["cat"] == "kernel")

    @property
    def is_in_graph(self) -> bool:
        return self.call is not None and "GraphLaunch" in self.call["name"]

    @property
    def blocks(self) -> int:
        return int(self.args["grid"][0])

    @property
    def threads(self) -> int:
        return int(self.args["block"][0])


class Timeline:
    def __init__(self, path: Path) -> None:
        whole = json.loads(path.read_bytes())
        self.devices: list[Json] = whole.get("deviceProperties", [])
        self.spans: list[Json] = [event for event in whole["traceEvents"] if event["ph"] == "X"]
        # A runtime call shares its id with the driver call inside it. The outer one wins.
        by_time = sorted(self.of(CALLS), key=lambda call: -call["ts"])
        calls = {call["args"]["correlation"]: call for call in by_time}
        ops = {op["args"]["External id"]: op["name"] for op in self.of(OPS)}
        self.work = [
            Work(
                one, calls.get(one["args"]["correlation"]), ops.get(one["args"].get("External id"))
            )
            for one in self.of(WORK)
        ]
        self.kernels = [work for work in self.work if work.is_kernel]

    def of(self, categories: tuple[str, ...]) -> list[Json]:
        return [span for span in self.spans if span.get("cat") in categories]

    def measured(self) -> list[Work]:
        """What any thread started while the range named `measured` was open."""
        ranges = [op for op in self.of(OPS) if op["name"] == "measured"]
        if len(ranges) != 1:
            raise Failure(f"the trace has {len(ranges)} ranges named 'measured', not 1")
        begin, length = ranges[0]["ts"], ranges[0]["dur"]
        return [work for work in self.work if work.call and 0 <= work.call["ts"] - begin <= length]

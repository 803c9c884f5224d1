"""Gives CUPTI the GPU records of a Kineto file, moved up to now, and prints by how much."""

import re
import sys
from pathlib import Path

import standin

sys.path.append(str(Path(__file__).parents[1] / "helpers"))
from gpu_support import CALLS, WORK, Timeline

DIRECTIONS = {"HtoD": 1, "DtoH": 2, "DtoD": 8}
MEMORIES = {"Unknown": 0, "Pageable": 1, "Pinned": 2, "Device": 3}
WAITS = {"Event Sync": 1, "Stream Wait Event": 2, "Stream Sync": 3, "Context Sync": 4}


def activity(kind, **fields):
    return standin.Activity(kind=standin.KINDS[kind], **fields)


def activities_of(span, shift):
    common = {
        key: span[key]
        for key in ("correlation", "device", "context", "stream", "bytes", "cbid")
        if key in span
    }
    common |= {"start": span["begin"] + shift, "end": span["end"] + shift}
    words = re.findall(r"\w+", span["name"])
    if span["cat"] in CALLS:
        yield activity(span["cat"].removeprefix("cuda_"), thread=span["tid"], **common)
    elif span["cat"] == "kernel":
        yield activity(
            "kernel",
            name=span["name"].encode(),
            registers=span["registers per thread"],
            static_shared=span["shared memory"],
            grid=tuple(span["grid"]),
            block=tuple(span["block"]),
            **common,
        )
    elif span["cat"] == "gpu_memcpy":
        source, target = (MEMORIES[word] for word in words[2:])
        direction = DIRECTIONS[words[1]]
        yield activity(
            "memcpy", copy_kind=direction, source_kind=source, target_kind=target, **common
        )
    elif span["cat"] == "gpu_memset":
        yield activity("memset", target_kind=MEMORIES[words[1]], **common)
    else:
        event = span.get("wait_on_cuda_event_id", -1)
        yield activity("sync", sync_type=WAITS[span["name"]], event=event, **common)
        if (record := span.get("wait_on_cuda_event_record_corr_id", -1)) >= 0:
            place = {"context": span["context"], "stream": span["wait_on_stream"]}
            yield activity("event", correlation=record, event=event, **place)


original = Timeline(Path(sys.argv[1]))
spans = original.of(*WORK, *CALLS, "cuda_sync")
cuda = standin.Cuda(start=False)
for device in original.file.get("deviceProperties", []):
    cuda.describe(device)
cuda.call("cuInit", 0)
# Whole microseconds, since HolisticTraceAnalysis rounds to those.
shift = (cuda.now() - max(span["end"] for span in spans)) // 1000 * 1000
contexts = {span["context"]: span["device"] for span in spans if "context" in span}
cuda.replay([activity("context", context=key, device=device) for key, device in contexts.items()])
cuda.replay([one for span in spans for one in activities_of(span, shift)])
print(shift)

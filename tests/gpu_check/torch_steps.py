"""The steps that need torch with CUDA, and Triton."""

import json
from array import array

from resources import check_against_driver, kernel_table
from step import Step, job
from timeline import OPS
from tracers import Traced, start_probe, trace


def check_triton_kernels(step: Step, traced: Traced, prefix: str) -> None:
    cached = {path.read_bytes() for path in step.scratch.rglob("*.cubin")}
    rows = [row for row in kernel_table(traced.resources) if row.name.startswith(prefix)]
    cubins = {cubin for row in rows for cubin in row.cubins}
    step.expect_none(
        f"cubins unlike those in Triton's cache, of {sorted(map(len, cached))} bytes",
        (
            f"{path.name}, {path.stat().st_size} bytes"
            for path in cubins
            if path.read_bytes() not in cached
        ),
    )
    step.expect_none(
        "cubins without PTX",
        (path.name for path in cubins if not path.with_suffix(".ptx").exists()),
    )
    check_against_driver(step, rows)


def autotune(step: Step) -> None:
    """each variant of a Triton kernel has its own cubin, with PTX and the driver's resources"""
    traced = trace(step, job("autotune"))
    step.expect_same(
        "launches",
        ((one.name, one.op) for one in traced.timeline.measured()),
        [("row_sum", "measured")] * traced.answer["launches"],
    )
    rows = [row for row in kernel_table(traced.resources) if row.name == "row_sum"]
    step.expect_same(
        "variants, as threads and cubins",
        ((row.threads, len(row.cubins)) for row in rows),
        ((threads, 1) for threads in traced.answer["threads"]),
    )
    check_triton_kernels(step, traced, "row_sum")


def compiled(step: Step) -> None:
    """the kernels of torch.compile are tied to ops, and their cubins equal Triton's cache"""
    traced = trace(step, job("compiled"))
    kernels = [one for one in traced.timeline.measured() if one.name.startswith("triton_")]
    least = 2 * traced.answer["steps"]
    step.expect(len(kernels) >= least, f"{len(kernels)} Triton kernels, expected {least} or more")
    step.expect_none(
        "kernels outside any op", (one.name for one in kernels if one.op in (None, "measured"))
    )
    step.notes.append(f"in the ops {sorted({str(one.op) for one in kernels})}")
    check_triton_kernels(step, traced, "triton_")


def replay(step: Step) -> None:
    """index data is read in stream order and spares a graph; Triton launches are nodes"""
    traced = trace(step, job("lookups"), "--replay", allowed=("index_data",))
    problems = [one["message"] for one in traced.summary["problems"] if one["kind"] == "index_data"]
    step.expect_equal("omissions, as for a graph", ["graph" in one for one in problems], [True])

    def rows_of(node: int) -> list[int]:
        files = traced.resources.glob(f"nid_{node}_tid_*.dat")
        return [row for path in files for row in array("q", path.read_bytes())]

    nodes = json.loads(traced.resources.with_name("rank-0.json").read_bytes())["nodes"]
    eager_node = min(node["id"] for node in nodes if node["name"] == "aten::embedding")
    kernels = [one for one in traced.timeline.measured() if one.name.startswith("triton_")]
    step.expect_equal(
        "rows",
        [rows_of(eager_node), *(rows_of(one.args["External id"]) for one in kernels)],
        traced.answer["rows"],
    )
    for one in kernels:
        step.expect_equal("the node of a kernel", one.op, one.name)
        step.expect(
            bool({"cubin", "candidate cubins"} & one.args.keys()), f"{one.name} has no cubin"
        )
        source = traced.resources / one.args.get("kernel_file", "")
        step.expect(
            source.is_file() and f"def {one.name}(" in source.read_text(),
            f"{one.name} has no source",
        )


def torch_graph(step: Step) -> None:
    """each replay of torch's CUDA graph has every node, tied to its range and its captured op"""
    traced = trace(step, job("torch_graph"))
    # Some releases of torch also set the generator's state before each replay.
    additions = [one for one in traced.timeline.measured() if "_add" in one.name]
    step.expect_same(
        "nodes",
        ((one.op, one.call and one.call["name"]) for one in additions),
        [("measured", "cudaGraphLaunch")] * traced.answer["nodes"] * traced.answer["replays"],
    )
    captured = (one.args.get("captured op") for one in additions)
    step.expect_same("captured ops", captured, ["aten::add_"] * len(additions))


def check_negations(step: Step, traced: Traced) -> None:
    ops = (one.op for one in traced.timeline.kernels if "neg_kernel" in one.name)
    step.expect_same("ops of negations", ops, ["aten::neg"] * traced.answer["negations"])


def loader(step: Step) -> None:
    """forked DataLoader workers exit, and their parent is still traced"""
    check_negations(step, trace(step, job("loader")))


def profiler(step: Step) -> None:
    """the job's own torch.profiler sees what it sees untraced, and optap has all around it"""
    control = step.start("untraced", job("profiled"))
    traced = trace(step, job("profiled"), allowed=("no_gpu",))
    check_negations(step, traced)
    judge_sessions(step, traced.answer["profiled"], control.last_answer()["profiled"])


def judge_sessions(step: Step, traced: list[int], untraced: list[int]) -> None:
    """CUPTI can lose a session's first kernels by itself, so the untraced run sets the bar."""
    verdict = f"the profiler's sessions saw {traced} kernels under optap, and {untraced} untraced"
    step.notes.append(verdict)
    is_as_good = all(ours >= max(theirs, 1) for ours, theirs in zip(traced, untraced, strict=True))
    step.expect(is_as_good, f"kernels are missing: {verdict}")


def nvtx(step: Step) -> None:
    """--nvtx records ranges, even if the first comes before CUDA starts"""
    traced = trace(step, job("nvtx_ranges"), "--nvtx")
    check_negations(step, traced)
    ranges = [span for span in traced.timeline.of(OPS) if span["name"] == "negate"]
    step.expect_equal("NVTX ranges", len(ranges), traced.answer["negations"])


def nccl(step: Step) -> None:
    """NCCL's collectives have their kind, sequence number, bytes, dtype and group"""
    traced = trace(step, job("nccl"))
    calls = [span for span in traced.timeline.of(OPS) if "Collective kind" in span["args"]]
    calls.sort(key=lambda span: span["ts"])
    keys = ("Collective kind", "Seq", "Collective bytes", "dtype")
    found = [[span["args"].get(key) for key in keys] for span in calls]
    step.expect_equal("collectives", found, traced.answer["collectives"])
    places = {(span["name"], span["args"].get("Process Group Ranks")) for span in calls}
    step.expect_equal("their ops and groups", places, {("record_param_comms", "[0]")})


def fixtures(step: Step) -> None:
    """raw buffers, names and cubins of a torch and Triton job are saved"""
    probed = start_probe(step, "record", "", job("autotune"), step.fixtures / "torch")
    probed.process.wait()
    probed.figures(step)
    names = "".join(path.read_text() for path in probed.folder.glob("*.names"))
    step.expect("row_sum" in names, "no saved buffer holds the Triton kernel")
    step.expect(any(probed.folder.glob("*.cubin")), "no cubin was saved")

"""The steps that need only the CUDA driver."""

import re
import signal
from collections import Counter
from pathlib import Path

from resources import check_against_driver, kernel_table
from step import Step, job
from tracers import (
    convert,
    find_cupti,
    has_right_graph_ids,
    start_optap,
    start_probe,
    summarise,
    trace,
)

# CUPTI may add a few buffers to its pool.
MOST_MIB_TAKEN = 64


def injection(step: Step) -> None:
    """the driver injects once, and every call into CUPTI succeeds"""
    cupti = find_cupti(step)
    probed = start_probe(step, "record", cupti, job("launches"), step.fixtures / "plain")
    answer = probed.process.last_answer()
    figures = probed.figures(step)
    step.notes.append(f"{cupti}, version {figures['version']}")
    step.notes.append(
        f"MODULE_PROFILED: status {figures['module_profiled_status']}, "
        f"{figures['modules_profiled']} callbacks for {figures['kernels']} kernels"
    )
    launched = sum(not name.startswith("gpu_") for name, *_ in answer["work"])
    step.expect_equal("kernel records", figures["kernels"], launched)
    loaded = Path(answer["cubin"]).read_bytes()
    seen = [path.read_bytes() for path in probed.folder.glob("*.cubin")]
    step.expect(
        loaded in seen,
        f"MODULE_LOADED gave cubins of {[*map(len, seen)]} bytes, not the job's of {len(loaded)}",
    )


def doctor(step: Step) -> None:
    """optap doctor finds the driver and CUPTI"""
    report = start_optap(step, "doctor", command=job("launches")).wait()
    step.notes.append(report.strip())
    step.expect(bool(re.search(r"^GPU\W+traced", report, re.M)), "it says the GPU is not traced")


def launches(step: Step) -> None:
    """a plain program's kernels, copies and memset, with their calls and their cubin"""
    traced = trace(step, job("launches"))
    work = [
        [one.name, one.blocks, one.threads]
        if one.is_kernel
        else [one.event["cat"], one.args["bytes"]]
        for one in traced.timeline.work
    ]
    step.expect_same("work", work, traced.answer["work"])
    step.expect_equal("copies of libcupti", len(traced.answer["cuptis"]), 1)
    step.expect(bool(traced.timeline.devices), "the trace has no deviceProperties")
    loaded = Path(traced.answer["cubin"]).read_bytes()
    step.expect_none(
        "kernels not matched to the job's cubin",
        (
            row.name
            for row in kernel_table(traced.resources)
            if [cubin.read_bytes() for cubin in row.cubins] != [loaded]
        ),
    )


def resources(step: Step) -> None:
    """registers, shared memory and occupancy equal the driver's"""
    check_against_driver(step, kernel_table(trace(step, job("launches")).resources))


def ranges(step: Step) -> None:
    """each launch is tied to the innermost range of its thread"""
    traced = trace(step, job("ranges"))
    count = traced.answer["launches"]
    step.expect_same(
        "launches",
        (f"{one.blocks} blocks in {one.op}" for one in traced.timeline.kernels),
        (f"{blocks} blocks in range {blocks}" for blocks in range(1, count + 1)),
    )
    checked = traced.summary["gpu"]["launches_checked"]
    step.expect(checked >= count, f"the callback saw {checked} of {count} launches")


def graph(step: Step) -> None:
    """each replay of a graph has every node"""
    traced = trace(step, job("graph"))
    nodes, replays = traced.answer["nodes"], traced.answer["replays"]
    kernels = traced.timeline.kernels
    step.expect_same(
        "nodes",
        ((one.blocks, one.call and one.call["name"]) for one in kernels),
        [(node + 1, "cuGraphLaunch") for node in range(nodes)] * replays,
    )
    by_replay = Counter(one.args["correlation"] for one in kernels)
    step.expect_same("nodes a replay", by_replay.values(), [nodes] * replays)


def graph_paused(step: Step) -> None:
    """CUPTI can pause and resume between replays (the probe alone)"""
    probed = start_probe(step, "all", find_cupti(step), job("graph", "pause"), step.folder)
    answer = probed.process.last_answer()
    recorded = probed.figures(step)["graph_kernels"]
    step.expect_equal("records of graph nodes", recorded, answer["nodes"] * answer["replays"])


def attach(step: Step) -> None:
    """a running program's kernels and graph are picked up, twice, and it runs on"""
    running = step.start("running", job("running"))
    answer = running.next_answer()
    for name in ("first", "second"):
        capture = step.folder / name
        start_optap(step, "attach", str(running.popen.pid), "-o", capture).wait()
        summary = summarise(step, capture, () if name == "first" else ("no_gpu",))
        call = "cuGraphLaunch" if name == "first" or has_right_graph_ids(summary) else None
        expected = {(node + 1, call) for node in range(answer["nodes"])}
        expected.add((answer["blocks"], "cuLaunchKernel"))
        timeline = convert(step, capture, step.folder / "export" / name)
        # Kinds of record are turned on and off one by one, so work near an edge may lack its call.
        kernels = sorted(timeline.kernels, key=lambda one: one.event["ts"])
        inner = kernels[len(kernels) // 3 : -len(kernels) // 3]
        found = {(one.blocks, one.call and one.call["name"]) for one in inner}
        step.expect_same(f"kinds of launch in the {name} attach", found, expected)
        step.expect(bool(timeline.devices), f"the {name} attach has no deviceProperties")
    step.expect_equal("copies of libcupti", len(running.last_answer()["cuptis"]), 1)


def soak(step: Step) -> None:
    """past the size of CUPTI's pool, work keeps its times, and memory and cost do not grow"""
    capture, command = step.scratch / "capture", job("soak", str(step.soak_records))
    answer = start_optap(step, "run", "-o", capture, command=command).last_answer()
    summary = summarise(step, capture)
    step.expect_equal("kernels", summary["gpu"]["kernels"], answer["kernels"])
    judge_growth(step, answer["free"], answer["processor"])
    probed = start_probe(step, "all", summary["processes"][0]["cupti"], command, step.folder)
    probed.process.wait()
    step.notes.append(
        f"CUPTI's slowest flush: {probed.figures(step)['slowest_flush_ns'] / 1e6:.1f} ms"
    )


def judge_growth(step: Step, free_bytes: list[int], processor_seconds: list[float]) -> None:
    """Each has a figure for each equal part of the run."""
    taken = (free_bytes[0] - free_bytes[-1]) >> 20
    early, late = min(processor_seconds[:3]), min(processor_seconds[-3:])
    verdict = f"a part took {early:.2f} s of processor time at first, and {late:.2f} s at last"
    step.notes.append(f"free GPU memory fell by {taken} MiB; {verdict}")
    step.expect(taken <= MOST_MIB_TAKEN, f"tracing took {taken} MiB more of the GPU's memory")
    step.expect(late <= 1.5 * early + 0.1, f"the cost grows: {verdict}")


def check_ending(step: Step, ending: str, keeps_all: bool, status: int = 0) -> None:
    allowed = () if keeps_all else ("gpu_lost",)
    traced = trace(step, job("ending", ending), status=status, allowed=allowed)
    each = traced.answer["each"]
    kept = Counter(one.blocks for one in traced.timeline.kernels)
    step.expect_equal("earlier kernels", kept[1], each)
    if keeps_all:
        step.expect_equal("last kernels", kept[2], each)
    else:
        step.notes.append(f"kept {kept[2]} of the last {each} kernels")


def normal_exit(step: Step) -> None:
    """the last kernel survives"""
    check_ending(step, "exit", keeps_all=True)


def sudden_exit(step: Step) -> None:
    """kernels a second old survive _exit"""
    check_ending(step, "_exit", keeps_all=False)


def kill(step: Step) -> None:
    """kernels a second old survive SIGKILL"""
    check_ending(step, "kill", keeps_all=False, status=-signal.SIGKILL)


def fork(step: Step) -> None:
    """a forked child exits, and its parent is still traced"""
    check_ending(step, "fork", keeps_all=True)

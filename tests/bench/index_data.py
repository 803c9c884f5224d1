"""What index data costs on examples/dlrm.py, beside torch's observer saving the same."""

import json
import random
import statistics
import subprocess
from collections import defaultdict
from pathlib import Path

from harness import OPTAP, Worker, scratch_folder, summary

SWITCH = "ENABLE_PYTORCH_EXECUTION_TRACE_SAVE_INTEGRAL_TENSOR"
OBSERVER = "ExecutionTraceObserver, same data"
STEPS, TURNS = 4, 25


def saved_by(trace):
    """The op, tensor and size of each .dat file of an execution trace."""
    names = {str(node["id"]): node["name"] for node in json.loads(trace.read_bytes())["nodes"]}
    files = trace.with_name(f"{trace.stem}_resources").glob("*.dat")
    parts = ((path.stem.split("_"), path.stat().st_size) for path in files)
    return sorted((names[node], tensor, size) for (_, node, _, tensor), size in parts)


def saved_by_optap(scratch):
    """In the first step."""
    worker = Worker(scratch, ["--index-data"])
    worker("recommender_steps", 1)
    worker.leave()
    folder = worker.capture / "et"
    subprocess.run(
        [OPTAP, "convert", worker.capture, "--to", "et", "-o", folder],
        check=True,
        capture_output=True,
    )
    return saved_by(folder / "rank-0.json")


def start_observer(scratch, saved):
    """Without ranges: torch would work them out for every op, which is more than optap does."""
    worker = Worker(scratch)
    ops = ",".join({name for name, _, _ in saved})
    return worker, Path(worker("start_observer", {f"{SWITCH}_DATA": ops}))


def measure(scratch, saved):
    """The untraced step, and the median ratio of each tool's to it."""
    workers = {
        "untraced": Worker(scratch),
        "optap": Worker(scratch, []),
        "optap --index-data": Worker(scratch, ["--index-data"]),
        OBSERVER: start_observer(scratch, saved)[0],
    }
    ratios, untraced = defaultdict(list), []
    for _ in range(TURNS):
        names = random.sample(list(workers), len(workers))
        # The mean, so that waits for the collector and the disk count.
        times = {name: statistics.mean(workers[name]("recommender_steps", STEPS)) for name in names}
        untraced.append(times.pop("untraced"))
        for name, seconds in times.items():
            ratios[name].append(seconds / untraced[-1])
    for worker in workers.values():
        worker.leave()
    summary(workers["optap --index-data"].capture)  # Fails if anything was left out.
    return statistics.median(untraced), {name: statistics.median(ratios[name]) for name in ratios}


def index_data(report, args):
    print("Step time over untraced: the recommender, with new indices at every step")
    with scratch_folder() as scratch:
        saved = saved_by_optap(scratch)
        observer, trace = start_observer(scratch, saved)
        observer("recommender_steps", 1)
        observer("stop_observer")
        observer.leave()
        assert saved
        assert saved_by(trace) == saved, "the two do not save the same tensors"
    results = []
    for _ in range(args.runs):
        with scratch_folder() as scratch:
            results.append(measure(scratch, saved))

    report.row("integer inputs a step", [len(saved)], "{}")
    report.row("untraced step", [step * 1e3 for step, _ in results], "{:.2f} ms")
    for name in results[0][1]:
        report.row(name, [ratios[name] for _, ratios in results], "{:.3f}")
    less = [(ratios[OBSERVER] - 1) / (ratios["optap --index-data"] - 1) for _, ratios in results]
    report.row("times less added by optap --index-data", less, "{:.1f}", at_least=10)

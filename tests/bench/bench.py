"""Measures the figures of docs/reference/performance.md, which also gives the method."""

import argparse
import importlib.util
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

from always_on import always_on
from attach import attach
from gpu import gpu
from harness import BUILD, ENVIRONMENT, OPTAP, Report, Worker, scratch_folder, summary, timed
from imports import imports
from index_data import index_data
from models import models
from perfetto_size import perfetto_size
from ranks import ranks
from sampling import sampling
from serving import serving
from slow_steps import slow_steps
from storing import asked_again, collector, new_shapes, reading, size, size_with_options
from tables import parquet, parquet_ranks
from turns import TURNS, negligible_ratio, ops_per_step, start, take_turns
from windows import flight_recorder, windows

TOOLS = {
    "untraced again": (None, []),
    "floor": (None, [("floor", str(BUILD / "tests/libfloor.so"))]),
    "optap": ([], []),
} | {
    f"optap {options}": (options.split(), [])
    for options in (
        "--no-direct-hooks",
        "--stacks none",
        "--stacks none --no-args",
        "--memory",
        "--python-calls",
        "--stacks native",
        "--stacks all",
    )
}
PEERS = {
    "torch.profiler, stacks": [("start_profiler", False, True)],
    "torch.profiler, shapes and stacks": [("start_profiler", True, True)],
    "ExecutionTraceObserver": [("start_observer",)],
    "profiler with shapes + observer": [("start_profiler", True, False), ("start_observer",)],
}
LONG_RUN_OPS = 20_000_000


def compare(report, results, workload):
    for tool, other, target in (
        ("optap", "floor", {"add": 0.5, "small": 0.75}[workload]),
        ("optap --python-calls", "torch.profiler, stacks", 1 if workload == "small" else None),
    ):
        if other in results[0]:
            added = [(ratios[tool] - 1) / (ratios[other] - 1) for ratios in results]
            name = f"added by {tool} over {other.partition(',')[0]}"
            report.row(name, added, "{:.2f}", at_most=target)


def overhead(report, args):
    tools = {"untraced": (None, [])} | TOOLS
    if not args.no_peers:
        tools |= {name: (None, orders) for name, orders in PEERS.items()}
    runs = defaultdict(list)
    for _ in range(args.runs):
        with scratch_folder() as scratch:
            workers = {name: start(scratch, *how) for name, how in tools.items()}
            for workload in TURNS:
                runs[workload].append(take_turns(workers, workload, PEERS))
            for worker in workers.values():
                worker.leave()
            for name in (name for name, (options, _) in tools.items() if options is not None):
                summary(workers[name].capture)  # Fails if anything was dropped.

    for workload, results in runs.items():
        print(f"Step time over untraced: {workload}")
        report.row("untraced step", [step * 1e3 for step, _ in results], "{:.2f} ms")
        for name in list(tools)[1:]:
            target = negligible_ratio(results) if (workload, name) == ("large", "optap") else None
            report.row(name, [ratios[name] for _, ratios in results], "{:.3f}", at_most=target)
        if workload != "large":
            compare(report, [ratios for _, ratios in results], workload)


def convert(capture, formats="et,kineto"):
    folder = capture / "export"
    figures = timed([OPTAP, "convert", capture, "--to", formats, "-o", folder])
    shutil.rmtree(folder)
    return figures


def export(report, args):
    print("Export of 100 steps of the small transformer, both formats")
    theirs, ours = [], []
    for _ in range(args.runs):
        with scratch_folder() as scratch:
            peer = start(scratch, None, PEERS["profiler with shapes + observer"])
            traced = Worker(scratch, [])
            for worker in (peer, traced):
                worker("steps", "small", 100)
            traced.leave()
            theirs.append(peer("stop_and_export"))
            peer.leave()
            ours.append(convert(traced.capture)[0])
    report.row("torch: stop and export", theirs, "{:.2f} s")
    report.row("optap convert", ours, "{:.2f} s")
    ratios = [slow / fast for slow, fast in zip(theirs, ours, strict=True)]
    report.row("times faster", ratios, "{:.1f}", at_least=5)


def start_up(report, args):
    print("Start-up and exit of a job that only loads libtorch")
    # Loading is when optap does all its work. The rest of `import torch` would only add noise.
    library = Path(importlib.util.find_spec("torch").origin).with_name("lib") / "libtorch.so"
    script = "import ctypes, os, sys, time; ctypes.CDLL(sys.argv[1]); "
    script += "print(time.monotonic(), flush=True); os._exit(0)"
    job = [sys.executable, "-c", script, library]

    def run(command):
        begin = time.monotonic()
        result = subprocess.run(command, capture_output=True, check=True, env=ENVIRONMENT)
        return float(result.stdout) - begin, time.monotonic() - float(result.stdout)

    with scratch_folder() as scratch:
        traced = [OPTAP, "run", "-o", scratch, "--", *job]
        pairs = [(run(job), run(traced)) for _ in range(8 * args.runs)]
        assert summary(scratch)["processes"]
    for index, name in enumerate(("added to start-up", "added to exit")):
        added = [(ours[index] - plain[index]) * 1e3 for plain, ours in pairs]
        report.row(name, added, "{:.0f} ms", at_most=50)


def long_run(report, _args):
    print("20 million ops of the small transformer, beside three other threads")
    with scratch_folder() as scratch:
        plain, traced = Worker(scratch), Worker(scratch, [])
        steps = round(LONG_RUN_OPS / ops_per_step(scratch))

        for worker in (plain, traced):
            worker("start_threads", 3)
        for name, count in (("2", steps // 10), ("20", steps - steps // 10)):
            for worker in (plain, traced):
                worker("steps", "small", count)
            added = (traced("resident_bytes") - plain("resident_bytes")) / 1e6
            report.row(f"memory added after {name} million", [added], "{:.1f} MB", at_most=32)

        report.row("added to exit", [(traced.leave() - plain.leave()) * 1e3], "{:.0f} ms", 50)

        figures = summary(traced.capture)
        ops = figures["ops"]
        report.row("ops", [ops], "{:,}")
        report.row("capture bytes an op", [figures["capture_bytes"] / ops], "{:.2f}", at_most=8)
        report.row("summary", [timed([OPTAP, "summary", traced.capture])[0]], "{:.1f} s")
        if shutil.disk_usage(scratch).free < 1500 * ops:
            report.missed.append("export of the long run, which needs 30 GB of disk")
            return
        for name, formats in (
            ("both exports", "et,kineto"),
            ("Chakra export", "chakra"),
            ("Perfetto export", "perfetto"),
        ):
            seconds, peak = convert(traced.capture, formats)
            report.row(name, [seconds], "{:.0f} s")
            report.row(f"{name}: peak memory", [peak / 1e6], "{:.0f} MB", at_most=512)


PARTS = (
    overhead,
    models,
    serving,
    sampling,
    slow_steps,
    size,
    size_with_options,
    collector,
    new_shapes,
    gpu,
    index_data,
    windows,
    attach,
    flight_recorder,
    always_on,
    start_up,
    export,
    imports,
    perfetto_size,
    reading,
    asked_again,
    ranks,
    parquet,
    parquet_ranks,
    long_run,
)


def main():
    parts = {part.__name__: part for part in PARTS}
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("part", nargs="*", help=f"any of {', '.join(parts)} (default: all)")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--no-peers", action="store_true", help="leave out torch's own tools")
    args = parser.parse_args()
    if unknown := set(args.part) - set(parts):
        parser.error(f"no part is named {', '.join(unknown)}")

    report = Report()
    for name in args.part or parts:
        parts[name](report, args)
    if report.missed:
        sys.exit(f"missed: {'; '.join(report.missed)}")


if __name__ == "__main__":
    main()

"""A real HTTP server: its throughput while it is recorded, and how long a window holds it up."""

import contextlib
import itertools
import os
import statistics
import subprocess
import time
from collections import defaultdict
from pathlib import Path

from harness import COLLECTOR_CORE, ENVIRONMENT, JOB_CORE, OPTAP, scratch_folder, summary
from serving_support import Server
from turns import compare_in_turns

PROFILER = "torch.profiler, shapes and stacks"
BURST = [3, 4, 5, 6]
BESIDE_JOB = ["taskset", "-c", str(COLLECTOR_CORE)]
TURNS = 40
WINDOWS = 10
WINDOW_SECONDS = 0.5
# A turn is held against the median of so many around it, since the contexts grow.
NEIGHBOURS = 25


@contextlib.contextmanager
def warm_server(folder, prefix=()):
    """Its engine has one core, and its HTTP front end and any collector share another."""
    with Server(folder, ENVIRONMENT, [*BESIDE_JOB, *prefix]) as server:
        server.burst(BURST)
        for thread in os.listdir(f"/proc/{server.steps()[0]['pid']}/task"):
            os.sched_setaffinity(int(thread), {JOB_CORE})
        server.burst(BURST)
        yield server


def throughput(scratch, tools):
    """The untraced server's seconds for a burst, and the others' ratios to it."""
    capture = scratch / "recorded"
    with contextlib.ExitStack() as stack:
        servers = {}
        for tool in tools:
            prefix = [OPTAP, "run", "-o", capture, "--"] if tool == "optap" else []
            servers[tool] = stack.enter_context(warm_server(scratch / tool, prefix))
        if PROFILER in servers:
            servers[PROFILER].profile(True)
        result = compare_in_turns(servers, TURNS, lambda server: server.burst(BURST), [PROFILER])
    assert len(summary(capture)["steps"]) == len(servers["optap"].steps())
    return result


def longest_delays(server, windows):
    """Runs each of `windows` under load. Gives for each the milliseconds by which it lengthened
    one turn of the engine at most. Every request in the batch waits for so long."""
    spans = defaultdict(list)
    with server.load([100, 100, 100]):
        for _, (name, window) in itertools.product(range(WINDOWS), windows.items()):
            begin = time.monotonic()
            window()
            spans[name].append((begin, time.monotonic()))
            # The turn that was running as the window closed must not count for the next one.
            ended = len(server.steps())
            while len(server.steps()) < ended + 3:
                time.sleep(0.05)
    # A turn that reads a prompt varies too much, and may follow idle time.
    turns = [
        (before["end"], step["end"], len(step["lengths"]))
        for before, step in itertools.pairwise(server.steps())
        if max(step["lengths"]) == 1
    ]

    def excess(begin, end, batch):
        like = sorted(
            (one for one in turns if one[2] == batch), key=lambda one: abs(one[0] - begin)
        )
        return 1e3 * (end - begin - statistics.median(b - a for a, b, _ in like[:NEIGHBOURS]))

    def longest(each):
        for first, last in each:
            if near := [one for one in turns if one[1] > first and one[0] < last + 0.1]:
                yield max(excess(*one) for one in near)

    return {name: list(longest(each)) for name, each in spans.items()}


def delays(scratch, with_peer):
    def optap(*words):
        command = [OPTAP, *words, "--duration", f"{WINDOW_SECONDS}s"]
        subprocess.run(command, capture_output=True, check=True)

    def profile():
        server.profile(True)
        time.sleep(WINDOW_SECONDS)
        server.profile(False)
        time.sleep(0.2)

    capture = scratch / "windows"
    paused = [OPTAP, "run", "--paused", "-o", capture, "--"]
    with Server(scratch / "paused", ENVIRONMENT, paused) as server:
        server.burst(BURST)
        found = longest_delays(server, {"optap trigger": lambda: optap("trigger", capture)})
    with Server(scratch / "plain", ENVIRONMENT) as server:
        server.burst(BURST)
        attach = ["attach", str(server.process.pid), "--children", "-o", scratch / "attached"]
        windows = {"no window": lambda: time.sleep(WINDOW_SECONDS + 0.2)}
        found |= longest_delays(server, windows | {"optap attach": lambda: optap(*attach)})
    if with_peer:
        with Server(scratch / "profiled", ENVIRONMENT) as server:
            server.burst(BURST)
            found |= longest_delays(server, {PROFILER: profile})
    return found


def serving(report, args):
    tools = ["untraced", "untraced again", "optap"] + ([] if args.no_peers else [PROFILER])
    bursts, held = [], defaultdict(list)
    for _ in range(args.runs):
        with scratch_folder() as scratch:
            bursts.append(throughput(Path(scratch), tools))
            for name, each in delays(Path(scratch), not args.no_peers).items():
                held[name] += each
    print("Throughput over untraced: `transformers serve` with continuous batching")
    report.row("untraced", [sum(BURST) / seconds for seconds, _ in bursts], "{:.1f} tokens/s")
    for tool in tools[1:]:
        shares = [1 / ratios[tool] for _, ratios in bursts]
        report.row(tool, shares, "{:.3f}", at_least=0.98 if tool == "optap" else None)
    print("The longest delay of its requests, as a window opens or closes")
    for name, each in held.items():
        report.row(name, each, "{:.1f} ms", at_most=20 if name.startswith("optap") else None)

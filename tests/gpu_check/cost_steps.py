"""What tracing costs. One live process a tracer takes turns, so that drift hits all alike."""

import statistics
from pathlib import Path

from step import Command, Process, Step, job
from tracers import find_cupti, start_optap, start_probe, summarise
from window_steps import Paused

TURNS = 40
STEP_TURNS = 60
MOST_OF_PROFILER = 0.5
MOST_WHEN_PAUSED = 0.01
CONTROL = "bare again"
NOT_RECORDING = ("paused", "paused, after a window", "after an attach")
PROBE_MODES = {
    "subscribed": "CUPTI, subscribed only",
    "kernels": "CUPTI, kernels only",
    "all": "CUPTI, every kind",
    "paused": "CUPTI, paused",
}


def measure(step: Step, workload: str, others: dict[str, Process]) -> dict[str, float]:
    """Notes a table, and returns the nanoseconds that each tracer adds to a launch."""
    command, capture, cupti = (
        job("launch_cost", workload),
        step.scratch / "capture",
        find_cupti(step),
    )
    idle = step.scratch / "paused"
    probes = {mode: start_probe(step, mode, cupti, command, step.folder) for mode in PROBE_MODES}
    workers = {
        "bare": step.start("bare", command),
        **{PROBE_MODES[mode]: probed.process for mode, probed in probes.items()},
        "optap": start_optap(step, "run", "-o", capture, command=command),
        "optap --paused": start_optap(step, "run", "-o", idle, "--paused", command=command),
        **others,
    }
    for worker in workers.values():
        worker.next_answer()
    turns = [{name: one.ask()["launch_ns"] for name, one in workers.items()} for _ in range(TURNS)]

    added = {}
    step.notes.append(f"{'':<24}{'ns a launch':>12}{'added':>8}{'quartiles':>18}{'RSS growth':>13}")
    for name, worker in workers.items():
        low, added[name], high = statistics.quantiles(turn[name] - turn["bare"] for turn in turns)
        total, end = statistics.median(turn[name] for turn in turns), worker.last_answer()
        step.notes.append(
            f"{name:<24}{total:>12.0f}{added[name]:>8.0f}{f'{low:.0f} to {high:.0f}':>18}"
            f"{end['growth'] / 2**20:>9.1f} MiB"
        )

    # A tracer that lost its records would look cheap.
    launches = workers["optap"].last_answer()["launches"]
    recorded = summarise(step, capture)["gpu"]["kernels"]
    step.expect(recorded >= launches, f"optap recorded {recorded} of {launches} kernels")
    figures = {mode: probed.figures(step) for mode, probed in probes.items()}
    step.expect_equal("kernels recorded while paused", figures["paused"]["kernels"], 0)
    for mode in ("kernels", "all"):
        recorded = figures[mode]["kernels"]
        step.expect(recorded >= launches, f"the probe recorded {recorded} of {launches} kernels")
    step.notes.append(f"slowest flush: {figures['all']['slowest_flush_ns'] / 1e6:.1f} ms")
    return added


def judge_cost(step: Step, ours: float, theirs: float) -> None:
    verdict = f"optap adds {ours:.0f} ns and torch.profiler {theirs:.0f} ns"
    step.notes.append(f"{verdict}; the target is at most {MOST_OF_PROFILER * theirs:.0f} ns")
    step.expect(ours <= MOST_OF_PROFILER * theirs, f"the target is missed: {verdict}")


def judge_step_cost(step: Step, turns: list[dict[str, float]]) -> None:
    """Each turn has the nanoseconds that a step took under each tracer."""
    bare, added = statistics.median(turn["bare"] for turn in turns), {}
    step.notes.append(f"{'':<24}{'ms a step':>12}{'added':>9}{'quartiles':>20}")
    for name in turns[0]:
        low, added[name], high = statistics.quantiles(turn[name] - turn["bare"] for turn in turns)
        step.notes.append(
            f"{name:<24}{(bare + added[name]) / 1e6:>12.3f}{added[name] / bare:>9.2%}"
            f"{f'{low / bare:.2%} to {high / bare:.2%}':>20}"
        )
    if "torch.profiler" in added:
        judge_cost(step, added["optap"], added["torch.profiler"])
    noise = abs(added[CONTROL]) / bare
    step.expect(
        noise <= MOST_WHEN_PAUSED,
        f"the target cannot be judged: two untraced processes differ by {noise:.2%}",
    )
    for name in NOT_RECORDING:
        share = added[name] / bare
        step.expect(
            share <= MOST_WHEN_PAUSED + noise,
            f"the target is missed: {name}, it adds {share:.2%} with a noise of {noise:.2%}",
        )


def time_steps(step: Step, command: Command, others: dict[str, Process]) -> Path:
    """Times the job untraced, in each state in which optap records nothing, and as `others`.

    Returns a window that holds one turn.
    """
    triggered = Paused.start(step, command, step.scratch / "triggered")
    attached, capture = step.start("attached", command), step.scratch / "attach"
    workers = {
        "bare": step.start("bare", command),
        CONTROL: step.start("control", command),
        "paused": Paused.start(step, command, step.scratch / "paused").worker,
        "paused, after a window": triggered.worker,
        "after an attach": attached,
        **others,
    }
    for worker in workers.values():
        worker.next_answer()
    window = triggered.record()
    attach = start_optap(step, "attach", str(attached.popen.pid), "-o", capture, "--duration", "1s")
    while attach.popen.poll() is None:
        attached.ask()
    attach.wait()
    # Each worker takes each place in the order about equally often.
    names = list(workers)
    orders = [names[turn % len(names) :] + names[: turn % len(names)] for turn in range(STEP_TURNS)]
    judge_step_cost(
        step, [{name: workers[name].ask()["step_ns"] for name in one} for one in orders]
    )
    for worker in workers.values():
        worker.wait()
    # A tracer that never started would look cheap.
    for one in (window, capture):
        step.expect(summarise(step, one)["gpu"]["kernels"] > 0, f"{one.name} has no kernels")
    return window


def step_cost(step: Step) -> None:
    """to the transformer's step, optap adds at most half of what torch.profiler does; paused, 1%"""
    command, capture = job("step_cost", "transformer"), step.scratch / "capture"
    recording = {
        "optap": start_optap(step, "run", "-o", capture, command=command),
        "torch.profiler": step.start("profiler", job("step_cost", "profiler")),
    }
    window = time_steps(step, command, recording)
    # A tracer that lost its records would look cheap.
    a_turn, in_all = (summarise(step, one)["gpu"]["kernels"] for one in (window, capture))
    step.expect(
        in_all >= a_turn * STEP_TURNS, f"optap recorded {in_all} kernels, at {a_turn} a turn"
    )


def paused_graph_cost(step: Step) -> None:
    """to the replay of a graph of small kernels, optap adds at most 1% while it records nothing"""
    time_steps(step, job("step_cost", "graph"), {})


def graph_cost(step: Step) -> None:
    """the cost of replaying a graph, with every replay recorded"""
    measure(step, "graph", {})


def plain_cost(step: Step) -> None:
    """the cost of cuLaunchKernel, with every launch recorded"""
    measure(step, "plain", {})


def torch_cost(step: Step) -> None:
    """optap adds no more than half of what torch.profiler adds to an op that launches a kernel"""
    profiled = step.start("profiler", job("launch_cost", "profiler"))
    added = measure(step, "torch", {"torch.profiler": profiled})
    end = profiled.last_answer()
    stopping = 1e9 * end["stop_seconds"] / end["launches"]
    step.notes.append(f"not counted: torch.profiler takes {stopping:.0f} ns a launch to stop")
    judge_cost(step, added["optap"], added["torch.profiler"])

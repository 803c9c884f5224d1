"""Runs a job under optap or under the probe, and checks what must hold for any job."""

import json
import math
import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from step import Command, Failure, Json, Process, Step, job
from timeline import Timeline

# CUPTI interpolates a GPU's clock, so work may seem to start a little before its call.
EARLIEST_START_US = -100


def start_optap(step: Step, *words: str | Path, command: Command = ()) -> Process:
    usual = os.environ.get("LD_LIBRARY_PATH", "")
    # The kit's libraries are for optap alone: its C++ runtime may be too old for the job.
    tail = ["--", "env", f"LD_LIBRARY_PATH={usual}", *command] if command else []
    search = {"LD_LIBRARY_PATH": f"{step.kit / 'lib'}:{usual}".rstrip(":")}
    return step.start(f"optap-{words[0]}", [step.kit / "tools/optap", *words, *tail], search)


def summarise(step: Step, capture: Path, allowed: tuple[str, ...] = ()) -> Json:
    """Fails the step on any loss, and on any warning whose kind is not `allowed`."""
    summary: Json = json.loads(start_optap(step, "summary", capture, "--json").wait())
    for problem in summary["problems"]:
        expected = problem["kind"] in ("stalled", *allowed)
        (step.notes if expected else step.failures).append(
            f"optap warns: {problem['kind']}: {problem['message']}"
        )
    return summary


def has_right_graph_ids(summary: Json) -> bool:
    """Where the ids are wrong after CUPTI's first session, optap ties a graph's work to no call."""
    return all(one["cupti_version"] >= 130101 for one in summary["processes"] if one["cupti"])


def convert(step: Step, capture: Path, export: Path) -> Timeline:
    start_optap(step, "convert", capture, "--to", "et,kineto", "-o", export).wait()
    return Timeline(export / "kineto/rank-0.pt.trace.json")


@dataclass
class Traced:
    answer: Json
    summary: Json
    timeline: Timeline
    resources: Path


def trace(
    step: Step, command: Command, *options: str, status: int = 0, allowed: tuple[str, ...] = ()
) -> Traced:
    capture, export = step.folder / "capture", step.folder / "export"
    answer = start_optap(step, "run", "-o", capture, *options, command=command).last_answer(status)
    summary = summarise(step, capture, allowed)
    timeline = convert(step, capture, export)
    check_times(step, timeline, is_cut="gpu_lost" in allowed)
    gpu = summary["gpu"]
    step.expect(
        gpu["launches_misplaced"] == 0,
        f"by time, {gpu['launches_misplaced']} of {gpu['launches_checked']} launches "
        "fall in another op than the launch callback saw",
    )
    return Traced(answer, summary, timeline, export / "et/rank-0_resources")


def check_times(step: Step, timeline: Timeline, is_cut: bool = False) -> None:
    """A job that `is_cut` may have ended after handing over work, and before its call."""
    step.expect(bool(timeline.kernels), "the trace has no kernels")
    called = [one.args["correlation"] for one in timeline.work if one.call]
    last = max(called, default=math.inf)
    whole = (one for one in timeline.work if not is_cut or one.args["correlation"] <= last)
    step.expect_none("work without its call", (one.name for one in whole if not one.call))
    step.expect_none(
        "kernels without a duration",
        (one.name for one in timeline.kernels if one.event["dur"] <= 0),
    )
    lag = min((one.event["ts"] - one.call["ts"] for one in timeline.work if one.call), default=0)
    step.expect(lag >= EARLIEST_START_US, f"work starts {-lag:.1f} us before its call")


def find_cupti(step: Step) -> str:
    """The library that optap picks for a plain job, or else a name for the loader to look up."""
    run = start_optap(step, "run", "-o", step.scratch / "find-cupti", command=job("launches"))
    try:
        return str(run.last_answer()["cuptis"][0])
    except (Failure, IndexError):
        return "libcupti.so.13"


@dataclass
class Probed:
    process: Process
    folder: Path

    def figures(self, step: Step) -> Counter[str]:
        """The probe's log, once the job has ended. Fails the step on a failed call or a loss."""
        log = self.folder / "probe.log"
        lines = log.read_text().splitlines() if log.exists() else []
        figures: Counter[str] = Counter()
        for name, _, number in (line.rpartition(" ") for line in lines):
            figures[name] += int(number)
            if name.endswith(")"):
                step.expect(number == "0", f"the probe's {name} returned {number}")
        step.expect_equal("calls of InitializeInjection", figures["injections"], 1)
        step.expect_equal("records that the probe found dropped", figures["dropped"], 0)
        step.expect_equal("kernels that the probe found untimed", figures["untimed"], 0)
        return figures


def start_probe(step: Step, mode: str, cupti: str, command: Command, within: Path) -> Probed:
    folder = within / f"probe-{mode}"
    folder.mkdir(parents=True)
    variables = {
        "CUDA_INJECTION64_PATH": str(step.kit / "tests/gpu_check/libgpu_probe.so"),
        "PROBE_MODE": mode,
        "PROBE_CUPTI": cupti,
        "PROBE_FOLDER": str(folder),
    }
    return Probed(step.start(f"probe-{mode}", command, variables), folder)

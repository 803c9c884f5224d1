"""Windows in a CUDA program that is already running."""

import json
import signal
import time
from pathlib import Path

from step import Failure, Process, Step, job
from timeline import Timeline
from tracers import check_times, start_optap, summarise

# In one turn of jobs/launch_cost.py.
LAUNCHES = 2000


def record_one_turn(step: Step, worker: Process, opener: Process, capture: Path) -> None:
    """`opener` is an optap that is about to open a long window."""

    def is_open() -> bool:
        jobs = json.loads(start_optap(step, "ps", capture, "--json").wait())["jobs"]
        return bool(jobs[0]["state"] == "window")

    while not is_open():
        if opener.popen.poll() is not None or time.monotonic() > step.deadline:
            raise Failure("the window did not open")
    worker.ask()
    opener.popen.send_signal(signal.SIGINT)
    window = Path(opener.wait().strip())
    summarise(step, window)
    export = step.scratch / window.name
    start_optap(step, "convert", window, "--to", "kineto", "-o", export).wait()
    timeline = Timeline(export / "rank-0.pt.trace.json")
    check_times(step, timeline)
    step.expect_equal(f"kernels in {window.name}", len(timeline.kernels), LAUNCHES)


def trigger(step: Step) -> None:
    """each window of a paused job holds its own launches, and none from between"""
    capture, command = step.folder / "capture", job("launch_cost", "plain")
    worker = start_optap(step, "run", "-o", capture, "--paused", command=command)
    worker.next_answer()
    for _ in range(2):
        opener = start_optap(step, "trigger", capture, "--duration", "1h")
        record_one_turn(step, worker, opener, capture)
        worker.ask()
    worker.last_answer()

"""Windows in a CUDA program that is already running."""

import json
import signal
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from step import Command, Failure, Json, Process, Step, job
from timeline import Timeline
from tracers import check_times, has_right_graph_ids, start_optap, summarise

# One turn of jobs/launch_cost.py makes so many.
LAUNCHES = 2000


@dataclass
class Paused:
    """A job under `optap run --paused`."""

    step: Step
    worker: Process
    capture: Path

    @classmethod
    def start(cls, step: Step, command: Command, capture: Path) -> "Paused":
        return cls(
            step, start_optap(step, "run", "-o", capture, "--paused", command=command), capture
        )

    def open_window(self) -> Process:
        def is_open() -> bool:
            jobs = json.loads(start_optap(self.step, "ps", self.capture, "--json").wait())["jobs"]
            return bool(jobs[0]["state"] == "window")

        opener = start_optap(self.step, "trigger", self.capture, "--duration", "1h")
        while not is_open():
            if opener.popen.poll() is not None or time.monotonic() > self.step.deadline:
                raise Failure("the window did not open")
        return opener

    def close_window(self, opener: Process) -> None:
        """Returns once the job has had time to see the close, but before the window is saved."""
        opener.popen.send_signal(signal.SIGINT)
        time.sleep(0.3)

    def record(self) -> Path:
        """Returns a window that holds one turn of the job."""
        opener = self.open_window()
        self.worker.ask()
        self.close_window(opener)
        return Path(opener.wait().strip())


def read_window(step: Step, window: Path, allowed: tuple[str, ...] = ()) -> tuple[Json, Timeline]:
    summary, export = summarise(step, window, allowed), step.scratch / window.name
    start_optap(step, "convert", window, "--to", "kineto", "-o", export).wait()
    return summary, Timeline(export / "rank-0.pt.trace.json")


def trigger(step: Step) -> None:
    """each window of a paused job holds its own launches, and none from between"""
    paused = Paused.start(step, job("launch_cost", "plain"), step.folder / "capture")
    paused.worker.next_answer()
    for _ in range(2):
        window = paused.record()
        _, timeline = read_window(step, window)
        check_times(step, timeline)
        step.expect_equal(f"kernels in {window.name}", len(timeline.kernels), LAUNCHES)
        paused.worker.ask()
    paused.worker.last_answer()


def queued_work(step: Step) -> None:
    """windows that close on 0.5 s and 3 s of queued kernels keep them, and the job does not wait"""
    paused = Paused.start(step, job("windowed"), step.folder / "capture")
    queued = paused.worker.next_answer()["queued"]
    for seconds in (0.5, 3):
        opener = paused.open_window()
        paused.worker.ask(f"queue {seconds}")
        closed = time.monotonic()
        paused.close_window(opener)
        # A kernel from after the window would be in it without its call.
        waited = paused.worker.ask("launch")["seconds"]
        window = Path(opener.wait().strip())
        step.notes.append(
            f"{seconds} s queued: saved after {time.monotonic() - closed:.1f} s; "
            f"a launch meanwhile took {waited * 1e3:.1f} ms"
        )
        step.expect(seconds < 1 or waited < seconds / 2, "the job waited for the window's work")
        _, timeline = read_window(step, window)
        check_times(step, timeline)
        lengths = [one.event["dur"] / 1e6 for one in timeline.kernels if one.name == "spin"]
        step.expect_equal(f"kernels of {seconds} s", len(lengths), queued)
        step.expect(
            0.95 < sum(lengths) / seconds < 1.25,
            f"{seconds} s of kernels last {sum(lengths):.3f} s",
        )
    paused.worker.ask("busy")
    opener = paused.open_window()
    closed = time.monotonic()
    paused.close_window(opener)
    opener.wait()
    delay = time.monotonic() - closed
    step.notes.append(f"always 0.2 s queued: saved after {delay:.1f} s")
    step.expect(delay < 10, "a window waits for much more than its own work")
    paused.worker.wait()


def paused_graph(step: Step) -> None:
    """graphs captured while paused have their runs on two threads in a window, and no wrong call"""
    paused = Paused.start(step, job("windowed"), step.folder / "capture")
    answer = paused.worker.next_answer()
    paused.worker.ask("replay")
    nodes, replays = answer["nodes"], answer["replays"]
    for is_first in (True, False):
        opener = paused.open_window()
        paused.worker.ask("replay")
        paused.worker.ask("slow-graph")
        paused.close_window(opener)
        # These runs come back before the window's slow one, and must not take its place.
        paused.worker.ask("replay")
        window = Path(opener.wait().strip())
        summary, timeline = read_window(step, window, () if is_first else ("no_gpu",))
        is_tied = is_first or has_right_graph_ids(summary)
        call = "cuGraphLaunch" if is_tied else None
        step.expect_same(
            f"nodes in the {'first' if is_first else 'second'} window",
            ((one.blocks, one.call and one.call["name"]) for one in timeline.kernels),
            [(node + 1, call) for node in range(nodes)] * replays + [(nodes + 1, call)],
        )
        if is_tied:
            by_replay = Counter(one.args["correlation"] for one in timeline.kernels).values()
            step.expect_same("nodes a replay", by_replay, [nodes] * replays + [1])
    paused.worker.wait()

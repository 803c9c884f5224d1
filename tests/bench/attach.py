"""How long `optap attach` keeps a job from its work, by the job's own clock."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

from harness import COLLECTOR_CORE, OPTAP, Worker, scratch_folder, summary

REPEATS = 5
# They must outlast an attach.
STEPS = 600
MILLISECONDS = {"ns": 1e-6, "us": 1e-3, "ms": 1, "s": 1e3}


def longest_step(worker):
    return max(worker("steps", "small", STEPS)) * 1e3


def attach_during_steps(worker):
    """The worker's longest step, and the pause that optap reports, in milliseconds."""
    command = ["taskset", "-c", str(COLLECTOR_CORE), OPTAP, "attach", str(worker.process.pid)]
    command += ["-o", worker.capture, "--steps", "10"]
    with ThreadPoolExecutor(1) as pool:
        longest = pool.submit(longest_step, worker)
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr
        assert not longest.done(), "the steps ended before the attach did"
    assert summary(worker.capture)["ops"]
    number, unit = re.search(r"paused for ([\d.]+) (\S+)", result.stderr).groups()
    return longest.result(), float(number) * MILLISECONDS[unit]


def attach(report, args):
    print("Attach: the longest step of the small transformer, on the thread that optap borrows")
    alone, first, later = [], [], []
    for _ in range(args.runs):
        with scratch_folder() as scratch:
            worker = Worker(scratch)
            worker("steps", "small", 10)
            alone.append(longest_step(worker))
            first.append(attach_during_steps(worker))
            later += [attach_during_steps(worker) for _ in range(REPEATS)]
            worker.leave()
    report.row("with no attach", alone, "{:.1f} ms")
    for name, results in (("during the first attach", first), ("during a later one", later)):
        report.row(name, [longest for longest, _ in results], "{:.1f} ms")
    worst = max(longest for longest, _ in first + later)
    report.row("worst of all", [worst], "{:.1f} ms", at_most=100)
    report.row("the pause that optap prints", [pause for _, pause in first + later], "{:.2f} ms")

"""What one step of the check works with: a folder, a deadline, processes, and its findings."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

JOBS = Path(__file__).resolve().parent / "jobs"
SHOWN_LINES = 25
SHOWN_DIFFERENCES = 8
# optap lets CUPTI's pool on the GPU hold 6.4 million.
SOAK_RECORDS = 8_000_000

Json = dict[str, Any]
Command = Sequence[str | Path]


class Failure(Exception):
    """The step cannot go on."""


def job(name: str, *arguments: str | Path) -> Command:
    return [sys.executable, JOBS / f"{name}.py", *arguments]


@dataclass
class Process:
    popen: "subprocess.Popen[bytes]"
    output: Path
    log: Path
    deadline: float
    answered: int = 0

    def wait(self, status: int = 0) -> str:
        """Returns its standard output."""
        if self.popen.stdin:
            self.popen.stdin.close()
        try:
            ended = self.popen.wait(max(0, self.deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            raise self.failure("timed out") from None
        if ended != status:
            raise self.failure(f"ended with status {ended}, not {status}")
        return self.output.read_text(errors="replace")

    def answers(self) -> list[Json]:
        lines = self.output.read_text(errors="replace").split("\n")[:-1]
        return [json.loads(line) for line in lines if line.startswith('{"')]

    def last_answer(self, status: int = 0) -> Json:
        self.wait(status)
        if not (answers := self.answers()):
            raise self.failure("gave no answer")
        return answers[-1]

    def next_answer(self) -> Json:
        while len(answers := self.answers()) == self.answered:
            if self.popen.poll() is not None:
                raise self.failure(f"ended early with status {self.popen.returncode}")
            if time.monotonic() > self.deadline:
                raise self.failure("timed out")
            time.sleep(0.01)
        self.answered += 1
        return answers[self.answered - 1]

    def ask(self, request: str = "") -> Json:
        assert self.popen.stdin
        # If it has ended, next_answer says how.
        with contextlib.suppress(BrokenPipeError):
            self.popen.stdin.write(f"{request}\n".encode())
        return self.next_answer()

    def failure(self, what: str) -> Failure:
        command, *lines = self.log.read_text(errors="replace").splitlines()
        return Failure("\n".join([f"{self.log.stem} {what}", command, *lines[-SHOWN_LINES:]]))

    def end(self) -> None:
        if self.popen.poll() is None:
            os.killpg(self.popen.pid, signal.SIGKILL)
            # A process stuck in the GPU's driver does not die at once.
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.popen.wait(2)


@dataclass
class Step:
    kit: Path
    folder: Path
    """This folder is kept among the logs."""
    scratch: Path
    """This one is not."""
    fixtures: Path
    deadline: float
    device: str = "cuda"
    soak_records: int = SOAK_RECORDS
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    processes: list[Process] = field(default_factory=list)

    def start(self, name: str, command: Command, variables: Mapping[str, str] = {}) -> Process:
        variables = {
            "GPU_CHECK_KIT": str(self.kit),
            "GPU_CHECK_DEVICE": self.device,
            "GPU_CHECK_DEADLINE": f"{self.deadline:.0f}",
            "TRITON_CACHE_DIR": str(self.scratch / "triton"),
            "TORCHINDUCTOR_CACHE_DIR": str(self.scratch / "inductor"),
            **variables,
        }
        stem = self.folder / f"{len(self.processes) + 1}-{name}"
        output, log = Path(f"{stem}.out"), Path(f"{stem}.log")
        settings = [f"{variable}={value}" for variable, value in variables.items()]
        log.write_text(f"$ {shlex.join([*settings, *map(str, command)])}\n")
        with output.open("wb") as stdout, log.open("ab") as stderr:
            popen = subprocess.Popen(
                command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=stderr,
                env=os.environ | variables,
                start_new_session=True,
            )
        self.processes.append(Process(popen, output, log, self.deadline))
        return self.processes[-1]

    def expect(self, holds: bool, otherwise: str) -> None:
        """The step goes on after a failure, since a run on a GPU should show every fault."""
        if not holds:
            self.failures.append(otherwise)

    def expect_equal(self, what: str, actual: object, expected: object) -> None:
        self.expect(actual == expected, f"{what}: {actual!r}, expected {expected!r}")

    def expect_none(self, what: str, culprits: Iterable[object]) -> None:
        if found := Counter(map(str, culprits)):
            lines = [f"  {n} x {one}" for one, n in found.most_common(SHOWN_DIFFERENCES)]
            self.failures.append("\n".join([f"{what}: {found.total()}", *lines]))

    def expect_same(self, what: str, actual: Iterable[object], expected: Iterable[object]) -> None:
        """The order does not matter."""
        have, want = Counter(map(str, actual)), Counter(map(str, expected))
        self.expect(bool(want), f"{what}: there is nothing to compare with")
        self.expect_none(f"{what} missing", (want - have).elements())
        self.expect_none(f"{what} not expected", (have - want).elements())

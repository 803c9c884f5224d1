"""Starts jobs without optap, and attaches to them."""

import os
from pathlib import Path

import pytest
from support import wait_until

YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")
needs_ptrace = pytest.mark.skipif(
    YAMA.exists() and int(YAMA.read_text()) > (2 if os.geteuid() == 0 else 0),
    reason="kernel.yama.ptrace_scope forbids attaching",
)


def start_untraced(optap, job, **variables):
    """Returns once the job has printed "ready"."""
    process = optap.spawn(optap.job(job), variables)
    assert process.stdout.readline() == "ready\n", process.stderr.read()
    return process


def attach_command(optap, pid, *options):
    return [optap.command, "attach", str(pid), "-o", optap.capture, *options]


def attach(optap, pid, *options, status=0):
    return optap.execute(attach_command(optap, pid, *options), status)


def thread_names(pid):
    names = []
    for path in Path(f"/proc/{pid}/task").glob("*/comm"):
        try:
            names.append(path.read_text().strip())
        except (FileNotFoundError, ProcessLookupError):
            continue
    return names


def footprint(pid):
    """What a process holds once optap's threads have left: threads, descriptors and rings."""
    wait_until(lambda: not any(name.startswith("optap") for name in thread_names(pid)))
    rings = Path(f"/proc/{pid}/maps").read_text().count("memfd:optap")
    return len(thread_names(pid)), len(os.listdir(f"/proc/{pid}/fd")), rings

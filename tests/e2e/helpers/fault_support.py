"""Cheap jobs with a known number of ops, for the tests of faults."""

import subprocess
import textwrap

import pytest
from support import E2E, wait_until

PRELUDE = f"""
import os, resource, sys, threading
sys.path.insert(0, {str(E2E / "jobs")!r})
from bare_torch import Power
def in_thread(work, *arguments):
    thread = threading.Thread(target=work, args=arguments)
    thread.start(), thread.join()
"""


def bare(source):
    """The source of a job that has libtorch, and `Power` to run ops with."""
    return PRELUDE + textwrap.dedent(source)


def power(calls):
    return pow(3, calls, 2**64)


def counted(summary):
    return summary["ops"] + summary["dropped_ops"] + summary["unstored_ops"]


def losses(summary):
    """The kinds of warning, but for those that a busy test machine causes and `counted` covers."""
    return summary["kinds"] - {"dropped", "arguments"}


def messages(summary, kind):
    return [problem["message"] for problem in summary["problems"] if problem["kind"] == kind]


def closed_summary(optap):
    wait_until(lambda: "incomplete" not in optap.summary()["kinds"])
    return optap.summary()


def with_own_mounts(script, command):
    """A command that runs a shell script in a mount namespace, where "$@" is `command`."""
    unshare = ["unshare", "--user", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "mount", "-t", "tmpfs", "none", "/tmp"], check=False).returncode:
        pytest.skip("this machine allows no mount namespace")
    return [*unshare, "sh", "-c", script, "sh", *command]

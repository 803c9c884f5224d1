"""The first few trials of `./dev faults`, and that its checks can fail."""

import re
import subprocess
import sys

import pytest
from support import ROOT

CANNOT_RUN = 3
# With the default seed, this one overflows a ring and kills nothing.
OVERFLOW = ("--only", "18", "--runs", "1")


def trials(optap, program, *options, status):
    command = [sys.executable, ROOT / "tests/faults/faults.py", "--optap", program, *options]
    variables = optap.environment | {"TMPDIR": str(optap.folder)}
    result = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    if result.returncode == CANNOT_RUN:
        pytest.skip(result.stderr)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout


def test_random_kills_and_stops_break_no_rule(any_optap):
    counts = trials(any_optap, any_optap.command, "--runs", "20", status=0)
    assert int(re.search(r"(\d+)  overflowed a ring", counts)[1]) >= 2


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ('summary["dropped_ops"] -= 1', "counts .* ops, and the job ran"),
        ('summary["ops"] += 1', "counts .* ops, and the job began"),
        ("sys.exit(1)", "does not open"),
    ],
    ids=["lost", "invented", "unreadable"],
)
def test_a_planted_fault_fails_its_trial(any_optap, change, complaint):
    liar = any_optap.folder / "liar"
    edit = f"import json, sys; summary = json.load(sys.stdin); {change}; print(json.dumps(summary))"
    liar.write_text(f"""#!/bin/sh
        [ "$1" = summary ] || exec '{any_optap.command}' "$@"
        '{any_optap.command}' "$@" | '{sys.executable}' -c '{edit}'
    """)
    liar.chmod(0o755)
    assert re.search(complaint, trials(any_optap, liar, *OVERFLOW, status=1))

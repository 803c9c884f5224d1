"""Public models and a real server, against their own counts and timers."""

import json
import statistics
import time

import pytest
from inference_support import forms
from serving_support import Server
from support import E2E

pytestmark = pytest.mark.slow

REQUEST = {
    "decoder": [("prefill", 2, 38, 1), ("decode", 2, 2, 11)],
    "sampling": [("prefill", 2, 38, 1), ("decode", 2, 2, 11)],
    "beam_search": [("prefill", 6, 114, 1), ("decode", 6, 6, 11)],
    "encoder_decoder": [("prefill", 2, 38, 1), ("decode", 2, 2, 11)],
    "whisper": [("prefill", 1, 1500, 1), ("decode", 1, 1, 11)],
}


@pytest.fixture
def optap(any_optap):
    """It leaves the models' cache where it is."""
    del any_optap.environment["XDG_CACHE_HOME"]
    return any_optap


def check_times(steps, own_seconds):
    ratios = {}
    for step, seconds in zip(steps, own_seconds, strict=True):
        ratios.setdefault(step["kind"], []).append(step["duration_ns"] / 1e9 / seconds)
    medians = {kind: statistics.median(all) for kind, all in ratios.items()}
    print(medians)
    assert medians == pytest.approx(dict.fromkeys(ratios, 1), rel=0.05)


@pytest.mark.parametrize("program", [*REQUEST, "classifier"])
def test_steps_equal_the_programs_own(optap, program):
    result = optap.run([optap.python, E2E / "jobs/real_inference.py", program])
    summary = optap.summary()
    assert forms(summary) == (8 * REQUEST.get(program, []) or [("forward", 4, 80, 24)])
    check_times(summary["steps"], [one for times in json.loads(result.stdout) for one in times])


def form_of(step):
    lengths = step["lengths"]
    kind = "decode" if max(lengths) == 1 else "prefill" if min(lengths) > 1 else "mixed"
    return kind, len(lengths), sum(lengths)


def test_the_steps_of_a_server_equal_its_own(optap):
    with Server(optap.folder / "server", optap.environment, optap.traced([])) as server:
        server.burst([3])
        time.sleep(0.5)
        with server.load([5, 7, 9]):
            time.sleep(10)
    own, steps = server.steps(), optap.summary()["steps"]
    assert [(one["kind"], one["batch"], one["tokens"]) for one in steps] == [*map(form_of, own)]
    assert {one["kind"] for one in steps} == {"prefill", "decode", "mixed"}
    check_times(steps, [step["end"] - step["begin"] for step in own])


def test_no_request_fails_while_ten_windows_are_opened_in_a_server(optap):
    with Server(optap.folder / "server", optap.environment) as server:
        expected = {server.ask(number, tokens) for number, tokens in enumerate([5, 7, 9])}
        with server.load([5, 7, 9]) as answers:
            for window in range(10):
                optap.capture = optap.folder / f"window-{window}"
                when = ("--steps", "6") if window % 2 else ("--duration", "2s")
                optap("attach", str(server.process.pid), "--children", *when, "-o", optap.capture)
                summary = optap.summary()
                assert summary["dropped_ops"] == 0
                assert summary["calls"]["aten::mm"] > 0
                # On a busy machine, a timed window may hold no whole step.
                assert len(summary["steps"]) == 6 or window % 2 == 0
    assert set(answers) == expected

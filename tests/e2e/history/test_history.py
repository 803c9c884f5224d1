"""A run keeps every step and its incidents, whether its ops were evicted or never recorded."""

import json
import signal
import statistics
import sys

import pytest
from history_support import incident_at, incidents_of, line_of, numbers_of, planted
from report_support import Report
from support import PATIENCE, Optap, strict_json, wait_until

TROUBLE = {"sleeps": [700, 1400], "collects": [2100], "evaluates": [2500], "crashes": [3000]}


@pytest.fixture(scope="module", params=["--max-size=600K", "--paused"])
def troubled(request, tmp_path_factory):
    optap = Optap(tmp_path_factory.mktemp("troubled"), sys.executable)
    optap.closing = optap.run(planted(optap, 3001, **TROUBLE), request.param, status=1).stderr
    optap.is_paused = request.param == "--paused"
    return optap


def test_every_step_is_there_with_its_parts_and_causes(troubled):
    summary = troubled.summary()
    steps = summary["steps"]
    assert numbers_of(summary) == list(range(3000))
    assert "3,000 steps" in troubled.closing
    assert all(sum(step["host"].values()) == step["duration_ns"] for step in steps)
    assert steps[700]["causes"]["blocked_ns"] == pytest.approx(5e8, rel=0.2)
    assert steps[2100]["causes"]["garbage_collection_ns"] > 0.7 * steps[2100]["duration_ns"]
    assert min(summary["history"]["host"][f"{part}_ns"] for part in ("backward", "optimizer")) > 0
    with_ops = [step["number"] for step in steps if step["has_ops"]]
    spans = summary["history"]["with_ops"]
    assert with_ops == [step for span in spans for step in range(span["first"], span["last"] + 1)]
    assert len(with_ops) < 2000
    history = sum(path.stat().st_size for path in troubled.capture.glob("*/history/*.steps"))
    assert history < 16 * 3000


def test_incidents_have_their_causes_their_lines_and_their_ops(troubled):
    summary = troubled.summary()
    for step, kind, cause, word in [
        (700, "stall", "blocked", "sleeps"),
        (1400, "stall", "blocked", "sleeps"),
        (2100, "stall", "garbage_collection", "collects"),
        (3000, "crash", None, "crashes"),
    ]:
        incident = incident_at(summary, step)
        assert (incident["kind"], incident["cause"]) == (kind, cause)
        assert incident["source"]["line"] == line_of(word)
        assert incident["has_ops"] != troubled.is_paused
    assert incident["exception"] == "RuntimeError"
    assert 2500 not in [one["step"] for one in summary["incidents"]]
    blocked = next(one for one in summary["findings"] if one["kind"] == "blocked")
    assert {700, 1400} <= set(blocked["steps"])
    assert blocked["source"]["line"] == line_of("sleeps")
    assert blocked["per_step_ns"] == pytest.approx(1e9 / 3000, rel=0.3)
    assert "stall in step 1400" in troubled("summary", troubled.capture).stdout
    if not troubled.is_paused:
        export = troubled.export("--steps", "1398:1402")
        assert all(export.spans_named(f"ProfilerStep#{step}") for step in range(1398, 1402))


def test_steps_without_ops_can_be_chosen_and_compared(troubled):
    chosen = troubled.summary("--steps", "1050:1060")
    assert (numbers_of(chosen), chosen["ops"], chosen["incidents"]) == ([*range(1050, 1060)], 0, [])
    same = troubled("diff", troubled.capture, troubled.capture, "--json", "--fail-above", "5")
    comparison = strict_json(same.stdout.encode())
    assert comparison["after"]["compared_steps"] == 2999
    lengths = [step["duration_ns"] for step in troubled.summary()["steps"][1:]]
    assert comparison["mean"]["after_ns"] == pytest.approx(statistics.mean(lengths), rel=0.001)
    assert {part["name"] for part in comparison["causes"]} >= {"blocked", "garbage_collection"}


def test_the_report_charts_the_whole_run_and_lists_its_incidents(troubled, browser):
    report = Report(troubled)
    groups = report.data["step_groups"]
    assert sum(group["count"] for group in groups) == 3000
    assert any(group["has_ops"] for group in groups) != troubled.is_paused
    browser.open(report.path)
    assert any("step #1400" in text for text in browser.texts("#incidents .finding"))
    if not troubled.is_paused:
        browser.click("#incidents button", "Show the step, #1400")
        assert "#1400," in browser.text("#timeline .choice [aria-pressed=true]")
    browser.check_quiet()
    browser.open(Report(troubled, "--steps", "1050:1060").path)
    assert "green band" in browser.text("#steps")
    browser.check_quiet()


def test_a_thinned_history_agrees_with_the_jobs_own_clock(any_optap):
    result = any_optap.run(planted(any_optap, 6000, sleeps=[900]), "--max-size", "64K")
    seconds = json.loads(result.stdout)
    summary = any_optap.summary()
    assert summary["history"]["is_thinned"]
    assert numbers_of(summary) == list(range(6000))
    (stall,) = [step for step in summary["steps"] if step["number"] == 900]
    assert stall["count"] == 1
    assert stall["duration_ns"] == pytest.approx(seconds[900] * 1e9, rel=0.05)
    total = sum(step["duration_ns"] * step["count"] for step in summary["steps"][1:])
    assert total == pytest.approx(sum(seconds[1:]) * 1e9, rel=0.02)
    files = [path for path in any_optap.capture.rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) <= 64 << 10


def test_a_hang_is_stored_with_every_stack_while_it_lasts(any_optap):
    launcher = any_optap.start(planted(any_optap, 50, hangs=[30]), "--keep-last", "1s")
    launcher.stdout.readline()
    (hang,) = wait_until(lambda: incidents_of(any_optap.summary(), "hang"))
    assert (hang["step"], hang["is_over"], hang["source"]["line"]) == (30, False, line_of("hangs"))
    main, *others = hang["threads"]
    assert (main["stack"][-1]["line"], main["state"]) == (line_of("hangs"), "pipe")
    assert [thread["stack"][-1]["function"] for thread in others] == ["wait"]
    launcher.send_signal(signal.SIGTERM)
    launcher.wait(PATIENCE)
    summary = any_optap.summary()
    assert [(one["kind"], one["is_over"]) for one in summary["incidents"][-1:]] == [("hang", False)]


@pytest.mark.slow
def test_a_long_clean_up_is_no_hang(any_optap):
    job = """
        import time, torch
        optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])
        for _ in range(10):
            optimizer.step()
        time.sleep(5)
    """
    any_optap.run(job)
    assert incidents_of(any_optap.summary(), "hang") == []


@pytest.mark.slow
def test_a_flight_recorder_keeps_an_incident_past_its_time(any_optap):
    any_optap.run(planted(any_optap, 1500, sleeps=[100], pace=0.002), "--keep-last", "500ms")
    summary = any_optap.summary()
    assert summary["kinds"] == set()
    has_ops = [step["has_ops"] for step in summary["steps"]]
    assert (has_ops[98:103], has_ops[-1], all(has_ops)) == ([True] * 5, True, False)


@pytest.mark.slow
def test_a_large_run_is_summarised_from_its_ends_and_incidents_with_exact_counts(any_optap):
    job = """
        import random, time, torch
        optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])
        x = torch.ones(8)
        for step in range(16_000):
            for _ in range(150):
                x.fill_(random.random())
            time.sleep(0.5 if step == 13_000 else 0)
            optimizer.step()
    """
    any_optap.run(job, "--max-size", "18M")
    quick, whole = (
        any_optap.summary(),
        any_optap.summary("--step-marker", "Optimizer.step#SGD.step"),
    )
    assert quick["history"]["read_steps"] < len(whole["steps"]) / 2
    assert quick["ops"] + quick["unstored_ops"] == whole["ops"] + whole["unstored_ops"]
    assert quick["ops"] == pytest.approx(whole["ops"], abs=20)
    assert quick["steps"][13_000]["other"]["blocked_ns"] > 4e8

"""What `summary` and `report` say of how a job ended, and of some of its steps."""

from collections import Counter

import pytest
from conftest import PYTHONS
from distributed_support import forked_ranks
from import_support import give, kineto, launches, span
from report_support import Report
from support import E2E, PRELOAD, Optap, wait_until

JOB = E2E / "jobs/fails.py"


def line_of(mark):
    return JOB.read_text().partition(f"  # {mark}\n")[0].count("\n") + 1


def place_of(row):
    assert row["source"]["file"] == str(JOB)
    return row["source"]["line"]


def failure_of(optap, how, *options, status=1):
    optap.run([optap.python, JOB, how], *options, status=status)
    return optap.summary()["failure"]


def without_launcher(optap, how, status):
    variables = [f"LD_PRELOAD={PRELOAD}", f"OPTAP_OUTPUT={optap.capture}"]
    optap.execute(["env", *variables, optap.python, JOB, how], status)
    # A job that is killed cannot wait for its collector.
    return wait_until(lambda: optap.summary()["failure"])


@pytest.fixture(scope="module")
def crashed(tmp_path_factory):
    optap = Optap(tmp_path_factory.mktemp("crashed"), PYTHONS[0])
    failure_of(optap, "op", "--memory")
    return optap


def test_the_op_that_raised_leads_whatever_cleans_up_after_it(crashed, browser):
    (thread,) = crashed.summary()["failure"]["threads"]
    raised = thread["raised"]
    assert (raised["name"], raised["inputs"]) == ("aten::linear", "float[4, 8], float[3, 7]")
    assert (raised["link"], raised["innermost"]["name"]) == ("same", "aten::mm")
    assert place_of(raised) == place_of(thread["exception"]) == line_of("raises")
    assert (thread["exception"]["type"], thread["step"]) == ("RuntimeError", 5)
    assert [op["name"] for op in thread["last_ops"][-3:]] == [
        *("aten::relu", "aten::ones", "aten::linear")
    ]

    sentence = "aten::linear(float[4, 8], float[3, 7]) raised it at "
    lead = crashed("summary", crashed.capture).stdout.partition("\n\n")[0]
    assert lead.startswith("Failed   exit status 1\n")
    assert sentence in lead
    assert f"fails.py:{line_of('raises')} (misfit)" in lead
    browser.open(Report(crashed).path)
    assert browser.each("section", "it.id")[0] == "failure"
    assert sentence in browser.text("#failure")
    assert browser.rows("#failure")[-1][0] == "aten::linear (raised)"
    browser.check_quiet()


@pytest.mark.slow
def test_an_exception_outside_ops_blames_no_op_that_raised_on_its_line_before(any_optap):
    (thread,) = failure_of(any_optap, "python")["threads"]
    assert (thread["exception"]["type"], thread["raised"]) == ("TypeError", None)
    assert place_of(thread["exception"]) == line_of("raises")
    assert thread["last_ops"][-1].items() >= {"name": "aten::ones", "outcome": "ended"}.items()


def test_a_killed_job_was_inside_its_op_even_without_a_launcher(any_optap):
    failure = without_launcher(any_optap, "kill", -9)
    assert "was killed" in failure["message"]
    (thread,) = failure["threads"]
    assert [op["name"] for op in thread["inside"]] == ["training", "test::die"]
    assert place_of(thread["inside"][-1]) == line_of("kill")
    assert thread["facts"][0].startswith("was inside test::die(float[4, 8]) at ")


@pytest.mark.slow
def test_an_exit_has_last_ops_and_no_culprit(any_optap):
    failure = without_launcher(any_optap, "exit", 3)
    assert failure["message"] == "the main process ended with exit status 3"
    (thread,) = failure["threads"]
    assert (thread["exception"], thread["raised"], thread["inside"]) == (None, None, [])
    assert thread["last_ops"][-1]["name"] == "aten::relu"
    assert place_of(thread["last_ops"][-1]) == line_of("forward")
    assert "Last ops before the end" in any_optap("summary", any_optap.capture).stdout


@pytest.mark.slow
def test_an_op_that_raised_in_a_thread_or_a_worker_is_found(any_optap):
    (thread,) = failure_of(any_optap, "thread")["threads"]
    assert thread["tid"] != thread["pid"]
    assert (thread["raised"]["link"], place_of(thread["raised"])) == ("same", line_of("raises"))

    main, killed, worker = failure_of(any_optap, "worker")["threads"]
    assert (killed["main"], killed["inside"][-1]["name"]) == (False, "test::die")
    assert (place_of(main["exception"]), main["raised"]) == (line_of("worker"), None)
    assert (worker["main"], place_of(worker["raised"])) == (False, line_of("raises"))


def test_the_rank_that_failed_first_leads_and_steps_limit_every_rank(any_optap):
    source = """
        def main(rank):
            for step in range(6):
                time.sleep(0.3 if (rank, step) == (1, 1) else 0)
                if (rank, step) == (1, 5):
                    torch.ones(2).view(5)
                dist.all_reduce(torch.ones(8))
                torch.ones(1).sin()
    """
    any_optap.run(forked_ranks(source), "--step-marker", "aten::sin", status=1)
    first, second = any_optap.summary()["failure"]["threads"]
    assert (first["rank"], first["raised"]["name"]) == (1, "aten::view")
    assert (second["rank"], second["raised"]) == (0, None)

    job = any_optap.summary("--steps", "2:4")["job"]
    assert job["matched_collectives"] == 2
    assert [(rank["steps"], rank["ops"] < 30) for rank in job["ranks"]] == [(2, True)] * 2
    assert sorted(any_optap.exports("--steps", "5:")) == [0, 1]


def test_what_follows_the_last_whole_step_is_the_next_step(crashed):
    for steps, whole in (("5:", []), ("5", []), ("4:", [4]), ("3:9", [3, 4])):
        summary = crashed.summary("--steps", steps)
        assert [step["number"] for step in summary["steps"]] == whole
        assert summary["calls"]["aten::relu"] == len(whole) + 1
        assert summary["calls"]["aten::cos"] == 100
        assert len(crashed.export("--steps", steps).spans_named("aten::cos")) == 100
    assert "aten::cos" not in crashed.summary("--steps", "3:5")["calls"]
    assert "it has 0" in crashed("summary", crashed.capture, "--steps", "6:", status=1).stderr
    assert "\nrun      same" in crashed("diff", "cap", "cap", "--steps", "5:").stdout


def test_a_gate_does_not_pass_a_job_that_crashed_before_its_last_step(crashed):
    (crashed.folder / "whole.json").write_bytes(kineto(launches(9)))
    gate = ("diff", "whole.json", "cap", "--fail-above", "1e9")
    assert "the job failed, and it has 4 of" in crashed(*gate, status=1).stderr
    assert "it lacks step 5" in crashed(*gate, "--steps", "1:7", status=1).stderr
    crashed(*gate, "--steps", "1:5")


def test_a_summary_of_some_steps_has_only_their_time_and_all_their_memory(crashed):
    whole, some = crashed.summary(), crashed.summary("--steps", "2:4")
    assert some["steps"] == whole["steps"][2:4]
    assert some["selected_steps"] == {"first": 2, "last": 3}
    exported = Counter(span["name"] for span in crashed.export("--steps", "2:4").spans)
    assert some["ops"] == exported.total() - len(some["steps"])
    # The range around the loop takes up whatever the ops leave of those two steps, and no more.
    length = sum(step["duration_ns"] for step in some["steps"])
    assert sum(op["self_ns"] for op in some["top_ops"]) == pytest.approx(length, abs=100)

    assert whole["memory"][0]["peak_bytes"] > 64 << 20
    (peak,) = some["memory"]
    assert 4 << 20 <= peak["peak_bytes"] < 5 << 20
    assert (peak["lines"][0]["line"], peak["lines"][0]["bytes"]) == (line_of("kept"), 4 << 20)

    report = Report(crashed, "--steps", "2:4")
    assert report.summary["steps"] == some["steps"]
    assert {timeline["step"] for timeline in report.timelines.values()} <= {2, 3}
    assert "aten::cos" not in report.data["host_flame"]["names"]


def test_work_that_an_earlier_step_launched_keeps_the_gpu_busy(any_optap):
    events = launches(4)
    events[4]["dur"] = 980  # Step 1's kernel runs 30 us into step 2.
    give(any_optap, kineto(events))
    whole, some = any_optap.summary(), any_optap.summary("--steps", "2")
    assert whole["failure"] is None
    assert some["steps"] == whole["steps"][2:3]
    assert some["steps"][0]["gpu"]["compute_ns"] > 130_000
    assert (whole["gpu"]["kernels"], some["gpu"]["kernels"]) == (4, 1)


def test_a_bar_that_is_off_the_scale_keeps_its_parts(any_optap, browser):
    events = []
    for step, length in enumerate([100, 100, 100, 100, 10_000]):
        begin = 1000 + 100 * step
        events.append(span(f"ProfilerStep#{step}", begin, length, "user_annotation"))
        events.append(span("aten::mm", begin + 1, length // 10))
    browser.open(Report(give(any_optap, kineto(events))).path)
    box = browser.box_of("#steps .chart")
    column = browser.run(f"""Array.from({{length: 176}}, (_, row) =>
        document.elementsFromPoint({box["x"] + 62 + 80 * 4 + 30}, {box["y"] + 12.5} + row)
            .find(it => it.matches(".mark"))?.classList[1])""")
    heights = Counter(column)
    assert (heights["blue"], heights["grey"]) == pytest.approx((17.6, 158.4), abs=2)
    browser.check_quiet()


def test_spans_whose_sum_would_overflow_are_refused(any_optap):
    days = 99 * 86_400_000_000
    give(any_optap, kineto([span("wait", 1000, days, tid=tid) for tid in range(1100)]))
    assert "292 years" in any_optap("summary", any_optap.capture, status=1).stderr
    give(any_optap, kineto([span("wait", 1000, days, tid=tid) for tid in range(1000)]))
    assert any_optap.summary()["top_ops"][0]["self_ns"] == pytest.approx(days * 1e6)

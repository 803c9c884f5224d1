"""Windows, the history and metrics of a job whose steps are calls."""

import json
import textwrap

import pytest
from inference_support import GENERATOR, forms
from live_support import samples
from support import wait_until
from window_support import Puppet

FIRST = textwrap.dedent(GENERATOR)
REQUEST = "generate(model, prompt(), 5)"


def test_steps_chooses_calls(any_optap):
    job = GENERATOR + f"        for _ in range(3): {REQUEST}"
    any_optap.run(job, "--start-step", "4", "--steps", "3")
    summary = any_optap.summary()
    assert [step["number"] for step in summary["steps"]] == [4, 5, 6]
    assert summary["calls"]["aten::embedding"] == summary["calls"]["aten::argmax"] == 3


def test_steps_waits_for_an_optimizer_that_has_yet_to_step(any_optap):
    any_optap.run(
        GENERATOR
        + """
        torch.set_grad_enabled(True)
        m = mlp()
        optimizer = torch.optim.SGD(m.parameters(), lr=0)
        for step in range(4):
            for _ in range(5):
                with record_function(f"batch of {step}"):
                    m(torch.ones(2, 8)).sum().backward()
            optimizer.step()
        """,
        *("--start-step", "2", "--steps", "1"),
    )
    names = [span["name"] for span in any_optap.export().spans if "batch of" in span["name"]]
    assert names == ["batch of 2"] * 5


@pytest.mark.parametrize("options", [("--paused",), ("--keep-last", "1h")])
def test_each_trigger_gets_its_whole_steps(any_optap, options):
    job = Puppet.start(any_optap, *options, first=FIRST)
    with job.busy(REQUEST):
        for _ in range(3):
            summary = job.trigger("--steps", "7").saved().summary()
            assert sum(step["has_ops"] for step in summary["steps"]) == 7
            assert summary["calls"]["aten::embedding"] == summary["calls"]["aten::argmax"] == 7
    job.end()


def test_a_quiet_server_with_a_thread_for_each_request_loses_none_and_needs_no_more(any_optap):
    job = Puppet.start(any_optap, "--paused", first=FIRST + "m, x = mlp(), torch.ones(4, 8); m(x)")
    trigger = job.trigger("--steps", "3")
    trigger.wait_for_news("waiting for step")
    job("for _ in range(3): t = threading.Thread(target=m, args=[x]); t.start(); t.join()")
    assert forms(trigger.saved().summary()) == [("forward", 4, None, 3)]
    job.end()


def test_idle_time_between_calls_is_no_cause_of_theirs(any_optap):
    job = """
        torch.set_num_threads(1)
        m, x = nn.Linear(512, 512), torch.ones(256, 512)
        for _ in range(150): m(x), time.sleep(0.02)
    """
    any_optap.run(GENERATOR + job, "--watch")
    summary = any_optap.summary()
    blocked = sum(step["causes"]["blocked_ns"] for step in summary["steps"] if step["causes"])
    assert blocked < sum(step["duration_ns"] for step in summary["steps"]) / 10
    assert [(one["kind"], one["steps"]) for one in summary["step_kinds"]] == [("forward", 150)]
    assert summary["between_steps_ns"] is None


def test_the_history_says_that_it_lacks_the_calls_before_an_optimizer(any_optap):
    job = """
        generate(model, prompt(), 30)
        time.sleep(1)
        torch.optim.SGD(model.parameters(), lr=0).step()
    """
    assert "lacks 30 calls" in any_optap.run(GENERATOR + job, "--watch").stderr
    assert "early_calls" in any_optap.summary()["kinds"]


def test_a_window_keeps_the_training_that_follows_calls(any_optap):
    job = Puppet.start(any_optap, "--paused", first=FIRST)
    window = job.record("""
        for _ in range(3): generate(model, prompt(), 5)
        torch.set_grad_enabled(True)
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        for _ in range(6):
            model(prompt(), {}).sum().backward()
            optimizer.step()
    """)
    job.end()
    assert [step["number"] for step in window.summary()["steps"]][-4:] == [2, 3, 4, 5]


def test_a_timed_window_has_no_step_that_it_cut(any_optap):
    job = Puppet.start(any_optap, "--paused", first=FIRST)
    job("model.layers[0].register_forward_hook(lambda *_: time.sleep(0.03)); None")
    with job.busy(REQUEST):
        export = job.trigger("--duration", "500ms").saved().export()
    job.end()
    steps = {node["name"] for node in export.nodes.values() if "ProfilerStep#" in node["name"]}
    assert steps
    for name in ("aten::embedding", "aten::argmax"):
        assert steps <= {one for node in export.nodes_named(name) for one in export.ancestors(node)}


def test_metrics_count_the_calls_of_a_paused_job_by_kind(any_optap):
    path = any_optap.folder / "job.prom"
    job = Puppet.start(any_optap, "--paused", "--metrics", path, first=FIRST)
    job(f"for _ in range(4): {REQUEST}")
    wait_until(lambda: samples(path.read_text()).get('optap_steps_total{rank="none"}') == 20)
    found = samples(path.read_text())
    assert found['optap_call_duration_seconds_count{kind="decode",rank="none"}'] == 16
    assert found['optap_tokens_total{kind="prefill",rank="none"}'] == 32
    assert found['optap_last_step_age_seconds{rank="none"}'] == 0
    job.end()
    assert forms(any_optap.summary())[:2] == [("prefill", None, None, 1), ("decode", None, None, 4)]


def test_watch_notices_a_stalled_token_but_not_a_long_prompt_or_idle_time(any_optap):
    any_optap.run(
        GENERATOR
        + """
        def delay(module, inputs):
            torch.ones(1)
            if inputs[0].shape[1] == 64 or next(calls) == 33: time.sleep(1)
        calls = iter(range(999))
        model.register_forward_pre_hook(delay)
        for request in range(10):
            generate(model, prompt(64 if request == 8 else 8), 10)
            time.sleep(4 if request == 6 else 0)
        """,
        "--watch",
    )
    incidents = [one for one in any_optap.summary()["incidents"] if one["duration_ns"] > 0.9e9]
    assert [(one["kind"], one["step"], one["cause"]) for one in incidents] == [
        ("stall", 33, "blocked")
    ], json.dumps(incidents)


def test_a_call_that_never_returns_is_a_hang(any_optap):
    job = Puppet.start(any_optap, "--watch", first=FIRST)
    job(f"for _ in range(2): {REQUEST}")
    job("model.head.register_forward_hook(lambda *_: sys.stdin.readline() and None); None")
    job.send("generate(model, prompt(), 1)")
    (hang,) = wait_until(
        lambda: [one for one in any_optap.summary()["incidents"] if one["kind"] == "hang"]
    )
    assert hang["step"] == 10
    job.send("")
    job.answer()
    job.end()

"""Steps inferred from real training loops."""

import re
import shlex

import pytest
from conftest import PYTHONS
from support import E2E, EXAMPLE, Export, Optap
from window_support import Puppet

SET_UP = """
import torch
from torch import nn
from torch.profiler import record_function
a = nn.Linear(4, 4)
first = torch.optim.Adam(a.parameters())
"""

LOOPS = [
    *("accumulation", "closure", "two_optimizers", "gan", "gan_from_one_line"),
    *("twins_that_share_a_batch", "new_optimizer_half_way", "new_optimizer_each_turn"),
    *("hooks", "hooks_under_checkpoints", "experts", "one_expert_a_turn", "some_experts_a_turn"),
    *("all_experts", "other_parameters_each_turn", "unlike_experts", "compiled"),
]
MORE_LOOPS = ["skipped_updates", "on_threads", "on_a_thread_each"]
JOB = E2E / "jobs/loops.py"


def steps_around(export, spans):
    """The number of the step that each span is in, or None."""
    names = ([None, *export.ancestors(export.nodes[s["args"]["External id"]])] for s in spans)
    steps = ([name for name in around if "ProfilerStep#" in str(name)] for around in names)
    return [int(step[0].partition("#")[2]) if step else None for step in steps]


@pytest.mark.parametrize("stacks", ["python", pytest.param("none", marks=pytest.mark.slow)])
def test_each_turn_of_the_loop_is_one_step(any_optap, stacks):
    turns = 12
    any_optap.run([any_optap.python, JOB, str(turns), *LOOPS, *MORE_LOOPS], "--stacks", stacks)
    export = any_optap.export()
    for loop in LOOPS + MORE_LOOPS:
        (label,) = export.spans_named(f"loop {loop}")
        own = sorted((s for s in export.spans if s["pid"] == label["pid"]), key=lambda s: s["ts"])

        def steps_of(prefix, own=own):
            return steps_around(export, [s for s in own if s["name"].startswith(prefix)])

        outermost = set(steps_of("aten::mse_loss"))
        assert (loop, outermost) == (loop, set(range(turns)))
        assert (loop, None in steps_of("Optimizer.step#")) == (loop, False)
        inferred = [s for s in own if s["name"].startswith("ProfilerStep#")]
        assert (loop, [s["args"]["inferred"] for s in inferred]) == (loop, [True] * turns)
        assert (loop, set(steps_of("aten::uniform_"))) == (loop, {None})


def test_a_window_of_steps_holds_those_turns_of_any_loop(optap):
    first = f"import sys, threading; sys.path.append({str(JOB.parent)!r}); import loops"
    job = Puppet.start(optap, "--paused", first=first)
    job("loops.sgd(loops.nn.Linear(1, 1))")
    for done, loop in enumerate(LOOPS):
        start = done * 20 + 8
        trigger = job.trigger("--start-step", str(start), "--steps", "5")
        job.wait_for("waiting")
        # On a thread of its own, the loop meets a counter that has learnt nothing from the last.
        job(f"thread = threading.Thread(target=loops.{loop}, args=[20]); thread.start()")
        job("thread.join()")
        summary = trigger.saved().summary()
        steps = [step["number"] for step in summary["steps"]]
        assert (loop, steps) == (loop, list(range(start, start + 5)))
        assert (loop, summary["calls"]["aten::mse_loss"]) == (loop, 5)
        if loop not in {"some_experts_a_turn", "unlike_experts"}:
            assert (loop, summary["calls"]["aten::linear"] % 5) == (loop, 0)
        assert (loop, job.state()["processes"][0]["step"]) == (loop, done * 20 + 20)
    job.end()


@pytest.mark.slow
def test_a_profiler_that_covers_some_steps_hides_none(any_optap):
    any_optap.run([any_optap.python, JOB, "6", "partly_profiled"])
    summary = any_optap.summary()
    assert [step["number"] for step in summary["steps"]] == list(range(6))
    spans = any_optap.export().spans
    names = sorted(span["name"] for span in spans if span["name"].startswith("ProfilerStep#"))
    assert names == ["ProfilerStep#0", "ProfilerStep#1"]


@pytest.mark.slow
def test_a_single_step_starts_with_its_forward_pass(any_optap):
    any_optap.run(f"{SET_UP}a(torch.ones(4)).sum().backward(); first.step()")
    export = any_optap.export()
    assert steps_around(export, export.spans_named("aten::linear")) == [0]
    assert set(steps_around(export, export.spans_named("aten::uniform_"))) == {None}


@pytest.mark.slow
def test_a_step_marker_can_be_given_when_recording_or_reading(any_optap):
    loop = "for _ in range(4):\n  with record_function('infer'): a(torch.ones(4))"
    job = SET_UP + loop
    any_optap.run(job, "--step-marker", "infer")
    assert len(any_optap.summary()["steps"]) == 4
    assert any_optap.summary("--step-marker", "aten::linear")["step_source"] == "marker"
    assert any_optap.summary("--step-marker", "typo")["kinds"] == {"no_marker"}


@pytest.mark.slow
def test_the_loop_of_a_job_without_an_optimizer_is_suggested(any_optap):
    any_optap.run("""
        import torch
        x = torch.ones(2)
        for prompt in range(2):
            x.zero_()
            for token in range(5):
                for layer in range(6):
                    x.mul_(2).relu_()
                x.argmax()
                with torch.profiler.record_function("a token's end"):
                    pass
    """)
    text = any_optap("summary", any_optap.capture).stdout
    (options,) = re.findall(r"loop of 10 iterations. To use them as steps, add: (.*)", text)
    assert shlex.split(options) == ["--step-marker", "a token's end"]
    assert len(any_optap.summary(*shlex.split(options))["steps"]) == 10
    assert any_optap.summary()["step_advice"][-1].endswith(options)


@pytest.mark.slow
def test_the_example_converts_as_it_ends_and_loads_in_holistic_trace_analysis(optap):
    from hta.trace_analysis import TraceAnalysis

    result = optap.run(
        [optap.python, EXAMPLE, "--steps", "6", "--workers", "2"], "--to", "et,kineto"
    )
    assert "6 steps: median" in result.stderr
    assert result.stderr.endswith(f"optap: next: optap summary {optap.capture}\n")
    export = Export(optap.capture)
    assert export.events == optap.export().events
    loader = export.nodes_named("enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__")
    assert export.ancestors(loader[0]) == ["ProfilerStep#0"]

    trace = TraceAnalysis(
        trace_dir=str(optap.capture / "kineto"), include_last_profiler_step=True
    ).t
    assert trace.get_iterations(0) == list(range(6))
    frame, symbols = trace.get_trace(0), trace.symbol_table.get_sym_id_map()
    products = frame[frame["name"] == symbols["aten::addmm"]]
    assert len(products) == len(export.spans_named("aten::addmm")) == 42


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    optap = Optap(tmp_path_factory.mktemp("example"), PYTHONS[0])
    optap.run([optap.python, EXAMPLE, "--steps", "3"])
    return optap


def test_convert_can_keep_some_steps_only(example):
    whole, part = example.export(), example.export("--steps", "1:2")
    wanted = {"ProfilerStep#1"}
    inside = [n for n in whole.main.values() if wanted & {n["name"], *whole.ancestors(n)}]
    assert [node for node in part.main.values() if node["rf_id"]] == inside
    refused = example("convert", "cap", "--to", "et", "-o", "none", "--steps", "7:", status=1)
    assert "it has 0 to 2" in refused.stderr


def test_summary_agrees_with_the_export(example):
    export, summary = example.export(), example.summary()
    lengths = {span["args"]["External id"]: round(span["dur"] * 1000) for span in export.spans}
    self_times = dict(lengths)
    for key, node in export.main.items():
        if node["ctrl_deps"] in lengths:
            self_times[node["ctrl_deps"]] -= lengths[key]
    for op in summary["top_ops"]:
        nodes = export.nodes_named(op["name"])
        # The export keeps the node of an op that re-enters itself, as `sum` does.
        calls = sum(op["name"] not in export.ancestors(node) for node in nodes)
        assert (op["calls"], op["self_ns"]) == (calls, sum(self_times[n["id"]] for n in nodes))
    steps = [lengths[export.nodes_named(f"ProfilerStep#{n}")[0]["id"]] for n in range(3)]
    assert [step["duration_ns"] for step in summary["steps"]] == steps
    assert summary["median_step_ns"] == sorted(steps)[1]
    assert summary["top_ops"][0]["name"] in example("summary", "cap", "--top", "1").stdout

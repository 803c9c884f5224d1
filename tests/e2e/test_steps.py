"""Steps inferred from real training loops."""

import re
import shlex

import pytest
from support import EXAMPLE, Export

SET_UP = """
import torch
from torch import nn
from torch.profiler import record_function
a, b = nn.Linear(4, 4), nn.Linear(4, 4)
first, second = (torch.optim.Adam(m.parameters(), foreach=FOREACH) for m in (a, b))
def backward():
    b(a(torch.randn(2, 4))).sum().backward()
"""

LOOPS = {
    "accumulation": ("for _ in range(3): backward(); backward(); first.step()", 3, 2, 1),
    "two optimizers": ("for _ in range(3): backward(); first.step(); second.step()", 3, 1, 2),
    "alternating": (
        "for _ in range(3): backward(); first.step(); backward(); second.step()",
        3,
        2,
        2,
    ),
    "one step": ("backward(); first.step()", 1, 1, 1),
    "closure": ("for _ in range(3): first.step(backward)", 3, 1, 1),
}


@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize("loop", LOOPS)
def test_each_turn_of_the_loop_is_one_step(any_optap, loop, foreach):
    source, steps, passes, optimizers = LOOPS[loop]
    any_optap.run(f"FOREACH = {foreach}{SET_UP}{source}")
    export = any_optap.export()

    def steps_of(name):
        return [(export.ancestors(node) or [None])[-1] for node in export.nodes_named(name)]

    names = [f"ProfilerStep#{number}" for number in range(steps)]
    assert steps_of("aten::linear") == sorted(names * passes * 2)
    assert steps_of("Optimizer.step#Adam.step") == sorted(names * optimizers)
    assert set(steps_of("aten::uniform_")) == {None}
    assert all(export.spans_named(name)[0]["args"]["inferred"] for name in names)


def test_a_step_marker_can_be_given_when_recording_or_reading(any_optap):
    loop = "for _ in range(4):\n  with record_function('infer'): a(torch.ones(4))"
    job = f"FOREACH = False{SET_UP}{loop}"
    any_optap.run(job, "--step-marker", "infer")
    assert len(any_optap.summary()["steps"]) == 4
    assert any_optap.summary("--step-marker", "aten::linear")["step_source"] == "marker"
    assert any_optap.summary("--step-marker", "typo")["kinds"] == {"no_marker"}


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
    (options,) = re.findall(r"a loop of 10 turns shows with: (.*)", text)
    assert shlex.split(options) == ["--step-marker", "a token's end"]
    assert len(any_optap.summary(*shlex.split(options))["steps"]) == 10
    assert any_optap.summary()["step_advice"][-1].endswith(options)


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


def test_convert_can_keep_some_steps_only(any_optap):
    any_optap.run([any_optap.python, EXAMPLE, "--steps", "5"])
    whole, part = any_optap.export(), any_optap.export("--steps", "1:3")
    wanted = {"ProfilerStep#1", "ProfilerStep#2"}
    inside = [n for n in whole.main.values() if wanted & {n["name"], *whole.ancestors(n)}]
    assert [node for node in part.main.values() if node["rf_id"]] == inside
    refused = any_optap("convert", "cap", "--to", "et", "-o", "none", "--steps", "7:", status=1)
    assert "it has 0 to 4" in refused.stderr


def test_summary_agrees_with_the_export(any_optap):
    any_optap.run([any_optap.python, EXAMPLE, "--steps", "3"])
    export, summary = any_optap.export(), any_optap.summary()
    lengths = {span["args"]["External id"]: round(span["dur"] * 1000) for span in export.spans}
    self_times = dict(lengths)
    for key, node in export.main.items():
        if node["ctrl_deps"] in lengths:
            self_times[node["ctrl_deps"]] -= lengths[key]
    for op in summary["top_ops"]:
        nodes = export.nodes_named(op["name"])
        assert (op["calls"], op["self_ns"]) == (len(nodes), sum(self_times[n["id"]] for n in nodes))
    steps = [lengths[export.nodes_named(f"ProfilerStep#{n}")[0]["id"]] for n in range(3)]
    assert [step["duration_ns"] for step in summary["steps"]] == steps
    assert summary["median_step_ns"] == sorted(steps)[1]
    assert summary["top_ops"][0]["name"] in any_optap("summary", "cap", "--top", "1").stdout

"""Where ops came from, on real torch: lines, modules, backward passes and TorchScript."""

from collections import Counter

import pytest
from support import E2E, Optap, nanoseconds

JOB = E2E / "jobs/origins.py"


def line(comment):
    lines = JOB.read_text().splitlines()
    (number,) = [index + 1 for index, text in enumerate(lines) if text.endswith(f"# {comment}")]
    return number


def place(comment):
    return f"{JOB}:{line(comment)}"


@pytest.fixture(scope="module")
def traced(tmp_path_factory, python):
    tool = Optap(tmp_path_factory.mktemp("origins"), python)
    tool.run(JOB)
    return tool


@pytest.fixture(scope="module")
def export(traced):
    return traced.export()


def origins(export, name):
    keys = ("Model", "Module", "Source")
    return {tuple(span["args"].get(key) for key in keys) for span in export.spans_named(name)}


def test_an_op_names_its_module_by_path_from_the_first_call_on(export):
    assert origins(export, "aten::sin") == {("Model_0", "encoder.layers.0", place("apply"))}
    assert origins(export, "aten::tanh") == {("Model_0", "encoder.layers.1.0", place("apply"))}
    assert origins(export, "aten::addmm") == {("Model_0", "head", place("head"))}
    assert origins(export, "aten::atan") == {("Model_0", "Model_0", place("head"))}


def test_a_part_has_its_path_though_its_model_is_never_called_and_after_a_fork(export):
    for name in ("aten::floor", "aten::trunc"):
        assert origins(export, name) == {("Parts_0", "only", place("apply"))}


def test_a_module_made_for_one_call_has_the_same_name_in_every_step(export):
    assert origins(export, "SumBackward0") == {("Apply_0", "Apply_0", place("apply"))}


def test_a_backward_op_leads_to_its_forward_op_from_another_thread(export):
    for name in ("autograd::engine::evaluate_function: SinBackward0", "SinBackward0", "aten::cos"):
        assert origins(export, name) == origins(export, "aten::sin")
    assert origins(export, "aten::ceil") == {("Model_0", "Model_0", place("twice"))}
    # Half of these run again inside the backward pass.
    assert len(export.spans_named("aten::erf")) == 6
    assert origins(export, "aten::erf") == {("Model_0", "again", place("apply"))}


def test_spans_of_frames_lie_inside_their_parents_and_around_their_ops(export):
    frames = {span["args"]["Python id"]: span for span in export.frames}
    assert len(frames) == len(export.frames)

    def holds(outer, inner):
        (begin, end), (inner_begin, inner_end) = nanoseconds(outer), nanoseconds(inner)
        return outer["tid"] == inner["tid"] and begin - 2 <= inner_begin and inner_end <= end + 2

    for span in export.frames:
        assert span["args"]["inferred"]
        if parent := span["args"]["Python parent id"]:
            assert holds(frames[parent], span)

    def around(op):
        outer = [span for span in export.frames if holds(span, op)]
        return [span["name"].rpartition(": ")[2] for span in sorted(outer, key=nanoseconds)]

    for op in export.spans_named("aten::tanh"):
        modules = [name for name in around(op) if name not in ("forward", "_call_impl")]
        assert modules == ["<module>", "train", "Model_0", "encoder.layers.1", "encoder.layers.1.0"]
    for span in export.spans_named("range"):
        assert around(span)[-1] == "forward"
        assert span["args"]["Source"] == place("range")
    heads = export.of_category("python_function")
    ids = Counter(span["args"].get("Python module id") for span in heads if "head" in span["name"])
    assert list(ids.values()) == [3]


def test_the_flame_graph_holds_all_self_time_and_puts_backward_under_forward(traced):
    lines = traced.folded()
    assert sum(time for _, time in lines) == sum(
        op["self_ns"] for op in traced.summary()["top_ops"]
    )
    stacks = traced.stacks()
    (forward,), (backward,) = stacks["aten::sin"], stacks["aten::cos"]
    assert forward[-1] == f"forward ({place('apply')})"
    assert backward == [
        *forward,
        "autograd::engine::evaluate_function: SinBackward0",
        "SinBackward0",
    ]
    (own,) = stacks["aten::ceil"]
    assert own[-1] == f"backward ({place('own backward')})"
    assert f"forward ({place('twice')})" in own


def test_the_summary_adds_up_by_module_and_by_line(traced, export):
    summary = traced.summary()
    modules = {row["name"]: row for row in summary["top_modules"]}
    inner, outer = modules["encoder.layers.1.0"], modules["encoder.layers.1"]
    forward = sum(span["dur"] for span in export.spans_named("aten::tanh"))
    backward = export.spans_named("autograd::engine::evaluate_function: TanhBackward0")
    assert inner["forward_ns"] == pytest.approx(forward * 1000, abs=10)
    assert inner["backward_ns"] == pytest.approx(sum(s["dur"] for s in backward) * 1000, abs=10)
    assert (outer["forward_ns"], outer["self_forward_ns"]) == (inner["forward_ns"], 0)

    lines = {row["line"]: row for row in summary["top_lines"] if row["file"] == str(JOB)}
    assert lines[line("head")]["backward_ns"] > 0
    assert lines[line("step")]["forward_ns"] > lines[line("step")]["backward_ns"] == 0
    page = traced("summary", traced.capture).stdout
    assert "Model_0: head (Linear)" in page
    assert f"origins.py:{line('head')} (forward)" in page


@pytest.mark.slow
def test_ops_in_torchscript_get_its_lines_and_modules(optap):
    optap.run("""
        import torch
        from torch.jit._script import script
        class Inner(torch.nn.Module):
            def forward(self, x):
                return x.sin()
        class Scripted(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.inner = Inner()
            def forward(self, x):
                return self.inner(x).tanh()
        model = torch.nn.Sequential(script(Scripted()))
        for _ in range(4):
            model(torch.ones(2)).cos()
    """)
    export, job = optap.export(), optap.folder / "job.py"
    assert origins(export, "aten::sin") == {("Sequential_0", "0.inner", f"{job}:6")}
    assert origins(export, "aten::tanh") == {("Sequential_0", "0", f"{job}:12")}
    assert origins(export, "aten::cos") == {(None, None, f"{job}:15")}
    assert optap.summary()["kinds"] == set()


@pytest.mark.slow
def test_stacks_can_be_turned_off(any_optap):
    any_optap.run("import torch; torch.ones(1).neg()", "--stacks", "none")
    assert any_optap.stacks()["aten::neg"] == [[]]
    assert any_optap.export().frames == []


@pytest.mark.slow
def test_torchs_own_profiler_with_stacks_works_beside_python_calls(optap):
    job = """
        import contextlib, json, threading, torch
        def work():
            torch.ones(1).neg()
        @contextlib.contextmanager
        def profiled():  # It starts inside the builtin `next`, and outlasts it.
            # What torch.profiler wraps. That imports Inductor: millions of calls to export.
            with torch.autograd.profiler.profile(with_stack=True, use_kineto=True) as profile:
                yield
            profile.export_chrome_trace("own.json")
        for _ in range(2):
            go = threading.Event()
            waiter = threading.Thread(target=lambda: go.wait() and abs(1))
            waiter.start()
            with profiled():
                go.set()
                waiter.join()
                work()
            events = json.load(open("own.json"))["traceEvents"]
            print(sum(event["name"].endswith(": work") for event in events))
        def later():
            work()
        later()
    """
    assert optap.run(job, "--python-calls").stdout == "1\n1\n"
    timed = [span for span in optap.export().frames if "inferred" not in span["args"]]
    assert sum(span["name"].endswith(": later") for span in timed) == 1


@pytest.mark.slow
def test_every_source_at_once_leaves_threads_forks_and_compiled_code_alone(any_optap):
    job = """
        import os, threading, torch
        # Even untraced, a child hangs if another thread was in a first call of torch's at the fork.
        torch.ones(1).abs()
        running, stop = threading.Event(), threading.Event()
        def spin():
            for turn in range(10**9):
                exec(compile("torch.ones(1).abs()", f"{turn}.py", "exec"))
                running.set()
                if stop.wait(0.001):
                    return
        thread = threading.Thread(target=spin)
        thread.start()
        running.wait()
        for _ in range(10):
            if (child := os.fork()) == 0:
                torch.ones(1).neg()
                os._exit(0)
            print(os.waitpid(child, 0)[1])
        stop.set()
        thread.join()
        graphs = []
        model = torch.nn.Sequential(torch.nn.Tanh())
        compiled = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph)
        print([compiled(torch.zeros(1)).item() for _ in range(3)], len(graphs))
    """
    result = any_optap.run(job, "--stacks", "all", "--memory", "--python-calls")
    assert result.stdout == "0\n" * 10 + "[0.0, 0.0, 0.0] 1\n"
    (frames,) = any_optap.stacks()["aten::neg"]
    assert f"<module> ({any_optap.folder}/job.py:17)" in frames
    assert any(frame.startswith("at::_ops::neg::call(") for frame in frames)

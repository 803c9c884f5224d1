"""Windows at launch and on demand, on real torch."""

import itertools
import os
import signal
import time

import pytest
from chakra_support import Graph, graph_of
from support import Optap, collector_of, nanoseconds, wait_until
from window_support import Puppet, bodies


@pytest.fixture(scope="module")
def paused(tmp_path_factory, python):
    optap = Optap(tmp_path_factory.mktemp("paused"), python)
    job = Puppet.start(optap, "--paused")
    job("train(3)")
    yield job
    job.end()
    optap.end_started()


def steps_of(window):
    return [step["number"] for step in window.summary()["steps"]]


def test_a_paused_job_counts_its_steps_and_stores_nothing(paused):
    def stored():
        return sum(path.stat().st_size for path in paused.optap.capture.rglob("*.segment"))

    before, step = stored(), paused("train(20); answer = step")
    state = paused.state()
    assert (state["state"], state["processes"][0]["step"]) == ("paused", step)
    assert stored() == before


def test_each_window_holds_what_ran_in_it_with_its_own_options(paused):
    paused("x.sin()")
    first = paused.record("x.cos()", "--stacks", "none", "--no-args")
    paused("x.tan()")
    second = paused.record("model(x).exp()", "--memory")
    third = paused.record("x.cos()")

    (bare,) = first.export().spans
    assert (bare["name"], bare["args"].get("Input Dims", [])) == ("aten::cos", [])
    assert "Source" not in bare["args"]
    assert second.export().spans_named("aten::tanh")[0]["args"]["Module"] == "1"
    assert second.summary()["memory"]
    (full,) = third.export().spans
    assert (full["args"]["Input Dims"], full["args"]["Source"]) == ([[2, 3]], "orders.py:1")
    assert not third.summary()["memory"]

    number = first.capture.name.removeprefix("window-")
    assert paused.optap.summary("--window", number)["calls"] == {"aten::cos": 1}
    calls = paused.optap.summary()["calls"]
    assert (calls["aten::cos"], calls["aten::sin"], calls["aten::tan"]) == (2, 0, 0)


def test_a_window_that_closes_on_a_full_ring_counts_what_was_dropped(paused):
    calls = 40_000
    trigger = paused.trigger("--step-marker", "tick", "--start-step", "0", "--steps", "1")
    paused.wait_for("window")
    collector = collector_of(paused.process)
    os.kill(collector, signal.SIGSTOP)
    try:
        paused(f"for _ in range({calls}): x.cos()\nmark('tick')")
    finally:
        os.kill(collector, signal.SIGCONT)
    summary = trigger.saved().summary()
    assert summary["calls"]["aten::cos"] < calls
    of_the_mark = summary["calls"]["aten::cos"] + summary["dropped_ops"] - calls
    assert 0 < of_the_mark < 10
    assert paused.record("x.cos()").summary()["kinds"] == set()


def test_a_node_of_autograds_can_end_steps(paused):
    with paused.busy("model(x).sum(0).sum().backward()"):
        window = paused.trigger("--steps", "2", "--step-marker", "SumBackward1").saved()
    assert window.summary()["calls"]["SumBackward1"] == 2


def test_a_window_of_steps_holds_whole_steps_under_the_jobs_numbers(paused):
    with paused.busy():
        window = paused.trigger("--steps", "3").saved()
    export = window.export()
    first = bodies(export)[0]
    assert bodies(export) == steps_of(window) == [first, first + 1, first + 2]
    assert window.summary()["calls"]["aten::tanh"] == 3
    assert window.summary()["kinds"] == set()
    for step in bodies(export):
        assert export.ancestors(export.nodes_named(f"body {step}")[0]) == [f"ProfilerStep#{step}"]


def test_a_window_can_wait_for_a_step_and_gives_way_meanwhile(paused):
    step = paused("answer = step")
    later = paused.trigger("--start-step", str(step + 4), "--steps", "2")
    paused.wait_for("waiting")
    assert bodies(paused.record("train(1)").export()) == [step]
    paused.wait_for("waiting")
    paused("train(8)")
    assert bodies(later.saved().export()) == [step + 4, step + 5]
    assert "step 1 has passed" in paused.trigger("--start-step", "1").refusal()


def test_a_window_can_have_a_marker_of_its_own(paused):
    with paused.busy("(mark('tick'), x.abs())"):
        window = paused.trigger("--steps", "4", "--step-marker", "tick").saved()
    calls = window.summary()["calls"]
    assert (calls["tick"], calls["aten::neg"], len(steps_of(window))) == (4, 4, 4)


@pytest.mark.slow
def test_a_job_without_steps_is_told_how_to_get_some(any_optap):
    job = Puppet.start(any_optap, "--paused")
    for options, news in (([], "--duration"), (["--step-marker", "typo"], "named 'typo'")):
        waiting = job.trigger("--steps", "1", *options)
        waiting.wait_for_news(news)
        waiting.process.terminate()
        waiting.process.wait()
    assert "--steps N" in job.record("x.neg()").summary()["step_advice"][-1]
    job.record("x.neg()", "--step-marker", "tick")
    job.end()
    assert "read one --window" in any_optap.summary()["step_advice"][1]


def test_a_window_of_time_is_no_shorter_than_asked(paused):
    begin = time.monotonic()
    with paused.busy():
        window = paused.trigger("--delay", "200ms", "--duration", "300ms").saved()
    assert time.monotonic() - begin > 0.5
    ran = bodies(window.export())
    assert ran == list(range(ran[0], ran[-1] + 1))


def test_ops_across_an_edge_are_marked_and_stay_parents(paused):
    paused("both, start, end = map(record_function, ['both', 'start', 'end'])")
    paused("both.__enter__(); start.__enter__()")
    window = paused.record("x.sin(); start.__exit__(*[None] * 3); end.__enter__(); x.cos()")
    paused("end.__exit__(*[None] * 3); both.__exit__(*[None] * 3)")
    export = window.export()
    marks = {span["name"]: span["args"].get("straddles") for span in export.spans}
    assert marks == {name: name for name in ("both", "start", "end")} | dict.fromkeys(
        ("aten::sin", "aten::cos")
    )
    assert export.ancestors(export.nodes_named("aten::sin")[0]) == ["start", "both"]
    assert export.ancestors(export.nodes_named("aten::cos")[0]) == ["end", "both"]
    assert export.nodes_named("end")[0]["straddles"] == "end"
    assert window.summary()["unfinished_ops"] == 0
    graph = graph_of(window)
    assert {node.name: node.attrs.get("straddles") for node in graph.nodes.values()} == marks
    assert graph.named("aten::cos").parent.parent is graph.named("both")


def test_many_windows_on_busy_threads_all_read_whole(paused):
    paused("""
        stop = threading.Event()
        def spin():
            weight = torch.ones(8, 8, requires_grad=True)
            while not stop.wait(0.0005):
                with record_function("spin"):
                    (weight @ weight).sum().backward()
        threads = [threading.Thread(target=spin) for _ in range(3)]
        for thread in threads: thread.start()
    """)
    options = [(), ("--no-args",), ("--memory",), ("--stacks", "all"), ("--python-calls",)]
    with paused.busy("x.abs()"):
        windows = [paused.trigger("--duration", "30ms", *one).saved() for one in options * 2]
    paused("stop.set(); [thread.join() for thread in threads]")
    spans = []
    for window in windows:
        assert window.summary()["kinds"] <= {"stacks", "memory"}  # A short one may see none.
        spans.append([nanoseconds(span) for span in window.export().spans])
    spans = [one for one in spans if one]
    assert len(spans) >= 5
    assert all(max(one)[0] < min(two)[0] for one, two in itertools.pairwise(spans))


def test_two_triggers_at_once_get_a_window_each(paused):
    first, second = paused.open_window(), paused.trigger("--duration", "1h")
    second.wait_for_news("waiting for another window")
    paused("mark('one')")
    one = first.cut_short()
    paused.wait_for("window")
    paused("mark('two')")
    two = second.cut_short()
    assert set(one.summary()["calls"]) == {"one", "aten::neg"}
    assert set(two.summary()["calls"]) == {"two", "aten::neg"}


def test_a_killed_trigger_closes_its_window(paused):
    paused.open_window().process.kill()
    paused.wait_for("paused")


def test_a_window_takes_in_processes_old_and_new(paused):
    paused("""
        def fork(name):
            theirs, ours = os.pipe()
            if (pid := os.fork()) == 0:
                while not select.select([theirs], [], [], 0.01)[0]:
                    mark(name)
                os._exit(0)
            return pid, ours
        children = [fork("old")]
    """)
    trigger = paused.open_window()
    paused("children.append(fork('new')); mark('parent')")
    wait_until(lambda: {"old", "new"} <= set(paused.optap.summary()["calls"]))
    export = trigger.cut_short().export()
    paused("for pid, ours in children: os.write(ours, b'.'); os.waitpid(pid, 0)")
    pids = [{span["pid"] for span in export.spans_named(name)} for name in ("parent", "old", "new")]
    assert [len(one) for one in pids] == [1, 1, 1]
    assert len(set.union(*pids)) == 3


def test_the_jobs_own_profiler_works_across_a_window(paused):
    paused("profiler = torch.profiler.profile(); profiler.start(); x.sin()")
    window = paused.record("x.cos()")
    seen = paused("x.tan(); profiler.stop(); answer = [one.name for one in profiler.events()]")
    assert [name for name in seen if name.startswith("aten::")] == [
        "aten::sin",
        "aten::cos",
        "aten::tan",
    ]
    assert window.summary()["calls"] == {"aten::cos": 1}


@pytest.mark.slow
def test_a_trigger_waits_for_torch_and_ends_with_the_job(any_optap):
    job = Puppet.start(any_optap, "--paused", "--to", "kineto", first="")
    early = job.trigger("--duration", "1h")
    early.wait_for_news("waiting for the job to load PyTorch")
    late = job.trigger()
    late.wait_for_news("waiting for another window")
    job("import torch; torch.ones(2).cos()")
    job.end()
    window = early.saved()
    assert "the job ended before the window did" in window.said
    assert window.summary()["calls"]["aten::cos"] == 1
    assert "the job ended before the window opened" in late.refusal()
    assert "no running job writes to" in job.trigger().refusal()
    assert (any_optap.capture / "kineto/rank-0.pt.trace.json").exists()


def test_steps_at_launch_leave_the_job_as_it_was_and_open_to_triggers(any_optap):
    job = Puppet.start(any_optap, "--start-step", "5", "--steps", "2", "--to", "et,chakra")
    job("train(10)")
    job.wait_for("paused")
    job.record("train(1)")
    job.end()
    assert bodies(any_optap.export("--window", "1")) == [5, 6]
    assert bodies(any_optap.export()) == [5, 6, 10]
    assert bodies(any_optap.export("--steps", "6:7")) == [6]
    assert any_optap.summary()["kinds"] == set()
    assert b"body 5" in (any_optap.capture / "et/rank-0.json").read_bytes()
    assert b"body 10" in (any_optap.capture / "et/window-2/rank-0.json").read_bytes()
    assert Graph(any_optap.capture / "chakra/window-2/trace.0.et").named("body 10")
    graph = graph_of(any_optap)
    assert graph.follows(graph.named("body 10"), graph.named("body 6"))
    missing = any_optap("summary", any_optap.capture, "--window", "3", status=1)
    assert "has no window 3; it has 1, 2" in missing.stderr


@pytest.mark.slow
def test_a_delay_at_launch_and_an_op_as_the_marker(any_optap):
    job = Puppet.start(any_optap, "--delay", "1h", "--step-marker", "aten::neg")
    job("for _ in range(7): x.neg()")
    state = job.state()
    assert (state["state"], state["processes"][0]["step"]) == ("waiting", 7)
    assert "before the window opened" in job.end()
    summary = any_optap.summary()
    assert (summary["ops"], summary["kinds"]) == (0, {"no_window"})


@pytest.mark.slow
def test_a_job_goes_on_when_its_collector_is_killed_in_a_window(any_optap):
    job = Puppet.start(any_optap, "--paused")
    trigger, collector = job.open_window(), collector_of(job.process)
    job("train(2)")
    wait_until(lambda: any_optap.summary()["calls"]["aten::tanh"] == 2)
    os.kill(collector, signal.SIGKILL)
    assert "the collector has died" in trigger.refusal()
    assert job("train(5); answer = step") == 7
    job.end()
    assert any_optap.summary()["calls"]["aten::tanh"] == 2

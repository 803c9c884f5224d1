"""Forked and sandboxed processes live as they do untraced, and windows still reach them."""

import json
import platform
import sys

import pytest
from support import E2E, Optap, wait_until
from window_support import TRAINER, Puppet

WORKERS = E2E / "jobs/sandboxed_workers.py"
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the filters are x86-64's")

FORKS = """
    import os, torch
    def threads():
        return len(os.listdir("/proc/self/task"))
    def forked(work):
        if (pid := os.fork()) == 0:
            os._exit(work())
        # Python 3.12 warns by the count that it finds here.
        return [threads(), os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])]
"""


@pytest.fixture(scope="module")
def paused(tmp_path_factory):
    optap = Optap(tmp_path_factory.mktemp("forks"), sys.executable)
    job = Puppet.start(optap, "--paused", first=FORKS)
    yield job
    job.end()
    optap.end_started()


def test_a_process_has_a_thread_of_optaps_only_between_an_op_and_a_fork(paused):
    assert paused("answer = threads()") == 1
    idle = paused.trigger("--duration", "10ms").saved()
    assert "did not answer" not in idle.said
    assert paused("answer = threads()") == 1

    trigger = paused.open_window()
    assert paused("x = torch.ones(2); answer = threads()") == 2
    assert paused("answer = forked(threads)") == [1, 1]
    assert paused("x.cos(); answer = forked(lambda: int(x.sin().ndim))") == [1, 1]
    window = trigger.cut_short()
    assert "did not answer" not in window.said
    export = window.export()
    assert export.spans_named("aten::ones")[0]["args"]["Concrete Inputs"][0] == "[2]"
    for name in ("aten::cos", "aten::sin"):
        assert [span["args"]["Input Dims"] for span in export.spans_named(name)] == [[[2]]]


def test_optaps_thread_is_gone_when_a_process_changes_its_namespaces(paused):
    source = """
        import ctypes
        answer = []
        for library in (None, "libc.so.6"):
            torch.ones(2), answer.append(threads())
            assert ctypes.CDLL(library).unshare(0x10000) == 0  # CLONE_THREAD takes a lone thread.
    """
    assert paused(source) == [2, 2]


def test_a_child_from_one_window_follows_the_one_that_is_open_at_its_first_op(paused):
    fork = """
        x, (theirs, ours) = torch.ones(2), os.pipe()
        if (pid := os.fork()) == 0:
            os.read(theirs, 1), x.tan(), os._exit(0)
    """
    paused.record(fork, "--no-args")
    window = paused.record("os.write(ours, b'.'); os.waitpid(pid, 0)")
    assert window.summary()["calls"] == {"aten::tan": 1}


@on_x86
def test_windows_reach_a_worker_whose_filter_forbids_a_thread(paused):
    paused(f"""
        import runpy, select
        sandbox = runpy.run_path("{WORKERS}")
        theirs, ours = os.pipe()
        if (pid := os.fork()) == 0:
            sandbox["confine"](sandbox["CLONING"], sandbox["KILL"], sandbox["ALLOW"])
            while not select.select([theirs], [], [], 0.002)[0]:
                sandbox["x"].erf()
            os._exit(threads())
    """)
    trigger = paused.open_window()
    wait_until(lambda: paused.optap.summary()["calls"]["aten::erf"])
    assert "did not answer" not in trigger.cut_short().said
    assert paused("os.write(ours, b'.'); answer = os.waitpid(pid, 0)[1] >> 8") == 1


def test_a_child_does_not_need_the_lock_of_torchs_callbacks_that_its_parent_held(optap):
    # Torch takes that lock for `hasGlobalCallbacks`, as it does at each thread's first op.
    job = Puppet.start(optap, "--paused", first=TRAINER)
    hung = job("""
        import ctypes, signal
        torch_cpu = ctypes.CDLL(os.path.join(torch.__path__[0], "lib/libtorch_cpu.so"))
        libc, stop, answer = ctypes.CDLL(None), threading.Event(), 0
        # As the comparison of a sort, it is called again and again without the GIL.
        def hold_often():
            while not stop.is_set():
                items = ctypes.create_string_buffer(20_000)
                libc.qsort(items, len(items), 1, torch_cpu._ZN2at18hasGlobalCallbacksEv)
        holders = [threading.Thread(target=hold_often) for _ in range(2)]
        for holder in holders: holder.start()
        for _ in range(12):
            if (pid := os.fork()) == 0:
                signal.alarm(60)
                late = threading.Thread(target=x.neg)
                x.neg(), late.start(), late.join(), os._exit(0)
            if answer := os.waitpid(pid, 0)[1]:
                break
        stop.set()
    """)
    assert hung == 0
    job.end()


@on_x86
@pytest.mark.parametrize("options", [(), ("--keep-last", "1h", "--memory", "--stacks", "all")])
def test_a_worker_under_a_seccomp_filter_lives_and_is_traced(any_optap, options):
    ends = json.loads(any_optap.run([sys.executable, WORKERS, "traced"], *options).stdout)
    summary = any_optap.summary()
    assert {op: (end, summary["calls"][f"aten::{op}"]) for op, end in ends.items()} == (
        dict.fromkeys(ends, (0, 20))
    )
    assert summary["kinds"] == ({"stacks"} if options else set())


@on_x86
@pytest.mark.slow
def test_what_a_filter_keeps_from_being_traced_lives_and_is_named(any_optap):
    ends = json.loads(any_optap.run([sys.executable, WORKERS, "untraced"]).stdout)
    assert set(ends.values()) == {0}
    said = [one["message"] for one in any_optap.summary()["problems"] if one["kind"] == "untraced"]
    assert any("seccomp filter" in message for message in said)
    assert any("could not reach the collector" in message for message in said)


@on_x86
@pytest.mark.slow
def test_a_program_that_is_started_under_a_fatal_filter_lives_and_is_named(any_optap):
    job = any_optap.start([sys.executable, WORKERS, "program"], "--paused")
    wait_until(lambda: list(any_optap.capture.rglob("journal")))
    wait_until(lambda: "started under a seccomp filter" in str(any_optap.summary()["problems"]))
    assert job.communicate("\n")[0] == '{"": 0}\n'

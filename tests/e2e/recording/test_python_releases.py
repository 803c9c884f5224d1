"""Stacks, modules and calls on every release of CPython. NVTX marks stand where ops would, and
modules are a stand-in's; test_origins.py has the same on real torch."""

import itertools
import json
import subprocess
import textwrap
from collections import Counter

import pytest
from sampling_support import Samples, start_sampled
from support import E2E, NVIDIA_HEADERS, ROOT, Optap, nanoseconds
from window_support import Puppet

KEPT_FRAMES = 256
PROLOGUE = "import ctypes, sys; library = ctypes.CDLL(sys.argv[1]); mark = library.mark\n"


@pytest.fixture(scope="session")
def marks(tmp_path_factory):
    library = tmp_path_factory.mktemp("marks") / "libmarks.so"
    source = E2E / "programs/marks.cpp"
    command = ["g++", "-shared", "-fPIC", "-isystem", NVIDIA_HEADERS, source, "-o", library]
    subprocess.run(command, check=True)
    return library


class Release(Optap):
    def __init__(self, folder, version, marks):
        super().__init__(folder, ROOT / f".venv/python-{version}/bin/python")
        self.version, self.marks = version, marks
        self.environment["PYTHONPATH"] = str(ROOT / "tests/fakes/modules")

    def job(self, job):
        source = PROLOGUE + textwrap.dedent(job) if isinstance(job, str) else job
        return [*super().job(source), self.marks]

    def traced(self, job, *options):
        return super().traced(job, "--nvtx", *options)

    def modules(self):
        spans = (span for span in self.export().spans if "inferred" not in span["args"])
        return {span["name"]: span["args"].get("Module") for span in spans}

    def calls(self):
        return [span for span in self.export().frames if "inferred" not in span["args"]]


@pytest.fixture(params=["3.10", "3.11", "3.12", "3.13", "3.14"])
def release(request, tmp_path, marks):
    return Release(tmp_path, request.param, marks)


def function_of(span):
    return span["name"].rpartition("): ")[2]


def test_the_layout_table_equals_offsetof_on_the_real_headers(release):
    headers = release.python.parents[1] / f"include/python{release.version}"
    source = E2E / "programs/python_layout_probe.cpp"
    flags = ["-std=c++20", "-w", "-fpermissive", f"-I{ROOT}", "-isystem", headers]
    states = source.with_name("python_state_probe.c")
    release.execute(["gcc", "-c", "-w", "-isystem", headers, f"-I{headers}/internal", states])
    release.execute(["g++", *flags, source, "python_state_probe.o", "-o", "probe"])
    assert release.execute([release.folder / "probe"]).stdout == "checked\n"


def test_stacks_equal_those_of_getframe(release):
    expected = json.loads(release.run(E2E / "jobs/stack_oracle.py").stdout)
    stacks = release.stacks()
    assert len(expected) > 1500
    for name, frames in expected.items():
        cut = ["[outer frames cut]"] if len(frames) > KEPT_FRAMES else []
        assert stacks[name] == [cut + frames[-KEPT_FRAMES:]], name
    assert release.summary()["kinds"] == set()


def test_python_frames_stand_among_the_native_ones_that_run_them(release):
    release.run(
        """
        def inner(_):
            mark(b"here")
        def outer():
            sorted([1], key=inner)
        outer()
        def down(depth):
            return down(depth - 1) if depth else mark(b"deep")
        down(300)
        """,
        *("--stacks", "all"),
    )
    (frames,) = release.stacks()["here"]
    names = [frame.partition(" (")[0] for frame in frames]
    # Which of its functions sorts is the compiler's choice.
    names = ["sort" if "sort" in name else name for name in names]
    order = ["Py_BytesMain", "<module>", "outer", "sort", "inner", "ffi_call", "mark"]
    assert list(dict.fromkeys(name for name in names if name in order)) == order
    (deep,) = release.stacks()["deep"]
    down = [index for index, frame in enumerate(deep) if frame.startswith("down (")]
    assert len(down) == KEPT_FRAMES
    assert all(index < down[0] for index, frame in enumerate(deep) if "Py_BytesMain" in frame)


def test_a_daemon_thread_may_go_on_while_python_shuts_down(release):
    job = """
        import atexit, threading, time
        atexit.register(lambda: mark(b"at exit"))
        def spin(depth):
            return spin(depth - 1) if depth else library.mark_for_ever()
        mark(b"first")
        for _ in range(3):
            threading.Thread(target=spin, args=(200,), daemon=True).start()
        time.sleep(0.02)
    """
    for _ in range(4):
        release.run(job)
    assert release.stacks()["at exit"] == [[f"<lambda> ({release.folder}/job.py:4)"]]


def test_modules_get_their_paths_though_addresses_are_reused(release):
    release.run("""
        from torch.nn.modules.module import Module
        class Leaf(Module):
            pass
        def leaf(name):
            return Leaf(lambda self: mark(name.encode()))
        def call_all(self):
            for child in self._modules.values():
                child()
        for turn in range(30):
            names = [f"part{turn}_{index}" for index in range(3)]
            inner = Module(call_all, **{name: leaf("inner." + name) for name in names})
            Module(call_all, inner=inner)()
            del inner
            leaf(f"alone {turn}")()
    """)
    modules = release.modules()
    assert len(modules) == 120
    assert modules == {name: "Leaf_0" if "alone" in name else name for name in modules}


def test_calls_have_true_times_and_parents_on_every_thread(release):
    job = """
        import threading, time
        def generate():
            yield 1
            yield 2
        def fail():
            int("x".upper())
        def nap():
            time.sleep(0.05)
        def work():
            nap()
            for _ in generate():
                pass
            try:
                fail()
            except ValueError:
                abs(1)
        mark(b"start")
        time.sleep(0)
        work()
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    """
    release.run(job, "--python-calls")
    calls = release.calls()
    by_id = {span["args"]["Python id"]: span for span in calls}
    works = [span for span in calls if function_of(span) == "work"]
    assert len({span["tid"] for span in works}) == 2
    for work in works:
        inside = [span for span in calls if by_id.get(span["args"]["Python parent id"]) is work]
        inside.sort(key=nanoseconds)
        names = ["nap", "generate", "generate", "generate", "fail", "<built-in function abs>"]
        assert [function_of(span) for span in inside] == names
        assert inside[0]["dur"] >= 50_000
    slept = release.summary()["top_functions"]
    (sleep,) = [row for row in slept if row["function"] == "<built-in function sleep>"]
    assert sleep["calls"] >= 2
    assert sleep["self_ns"] >= 100e6


def test_another_profiler_or_debugger_sees_what_it_would_have(release):
    job = """
        import cProfile, pstats, time
        def work():
            mark(b"work")
            return abs(-1)
        def after():
            pass
        work()
        time.sleep(0)
        print(sys.getprofile(), sys.gettrace())
        for install in (sys.setprofile, sys.settrace):
            seen = []
            def watch(frame, event, _):
                seen.append((frame.f_code.co_name, event))
                return watch
            install(watch)
            work()
            install(None)
            print(seen)
        with cProfile.Profile() as profile:
            work()
        print(sorted((key[2], row[0]) for key, row in pstats.Stats(profile).stats.items()))
        time.sleep(0)
        after()
    """
    assert release.run(job, "--python-calls").stdout == release.untraced(job).stdout
    counts = Counter(function_of(span) for span in release.calls())
    shares_hook = release.version in ("3.10", "3.11")
    assert counts["after"] == 1
    assert release.summary()["kinds"] == ({"stacks"} if shares_hook else set())
    assert counts["work"] >= (1 if shares_hook else 3)


def test_samples_collections_and_gil_waits_agree_with_the_jobs_own_view(release):
    path = E2E / "jobs/sampling_oracle.py"
    job = start_sampled(release, PROLOGUE + "import runpy; mark(b'start')")
    truth = job(f"answer = runpy.run_path({str(path)!r})['run'](mark)")
    job.end()

    def is_possible(frames):
        """Each sampled call must be one that the job makes, from the line that it makes it on."""
        start = next((at for at, frame in enumerate(frames) if frame.startswith("churn ")), None)
        return (
            "puppet.py" in frames[0]
            and start is not None
            and all(
                truth["calls"].get(caller.rpartition(":")[2].rstrip(")"))
                == callee.partition(" ")[0]
                for caller, callee in itertools.pairwise(frames[start:])
            )
        )

    churning = {"churn", *truth["calls"].values()}
    busy = [
        (parts[:-1], time)
        for parts, time in release.folded(samples=True)
        if parts[-2].partition(" ")[0] in churning
    ]
    assert sum(time for _, time in busy) > 0.15e9
    assert len(busy) >= 3
    # Walks of such a stack agree on a false one by chance, about once in ten thousand samples.
    assert len([frames for frames, _ in busy if not is_possible(frames)]) <= 1

    samples = Samples(release)
    begin, end = (samples.mark(name) for name in ("collections", "after collections"))
    ours = [one for one in samples.collections if begin < one["ts"] < end]
    assert len(ours) > 20
    for one, (generation, freed, line, seconds) in zip(ours, truth["collections"], strict=True):
        assert list(one["args"].values()) == [generation, freed, f"{path}:{line}"]
        assert one["dur"] >= 0.99e6 * seconds
    assert sum(one["dur"] for one in ours) < end - begin

    waits = [one for one in samples.gil_waits if one["args"].get("holder tid") == truth["holder"]]
    assert {one["tid"] for one in waits} == {samples.lane(truth["waiter"], "stalls")}
    assert 0.8 * truth["least wait"] < sum(one["dur"] for one in waits) / 1e6 < truth["most wait"]
    assert {one["args"].get("holder source") for one in waits} >= {f"{path}:{truth['hold']}"}
    assert samples.total("asleep us", tid=truth["waiter"], name="asleep: GIL") > 0


def test_a_window_may_open_in_a_frame_without_builtins(release):
    job = Puppet.start(release, "--paused", "--nvtx", first=PROLOGUE + "mark(b'start')")
    job("bare = {'__builtins__': {}, 'numbers': range(1_000_000)}")
    with job.busy("eval('[0 for _ in numbers]', bare)"):
        job.trigger("--duration", "100ms").saved()
    job.end()


def test_a_callback_in_a_fresh_gc_module_runs(release):
    job = """
        mark(b"start")
        sys.modules.pop("gc", None)
        import gc
        seen = []
        gc.disable(), gc.callbacks.append(callback := lambda phase, info: seen.append(phase))
        gc.collect(), gc.collect(), gc.callbacks.remove(callback), gc.collect()
        print(seen)
    """
    assert release.run(job).stdout == release.untraced(job).stdout


def test_the_job_cannot_tell_that_collections_are_timed(release):
    job = """
        import gc, os
        mark(b"start")
        seen = []
        def first(phase, info):
            seen.append(("first", phase, sorted(info)))
            if phase == "stop":
                gc.callbacks.remove(first)
        def second(phase, info):
            seen.append(("second", phase, len(gc.callbacks)))
        def failing(phase, info):
            raise KeyError(phase)
        sys.unraisablehook = lambda error: seen.append(repr(error.exc_value))
        gc.disable()
        builtins = [one for one in gc.get_objects() if type(one) is type(len)]
        print(gc.callbacks == [], any("optap_collection" in repr(one) for one in builtins))
        gc.callbacks += [first, second, failing]
        gc.collect(0), gc.collect(0)
        print(seen, sys.getrefcount(second), sys.getrefcount(gc.callbacks), flush=True)
        if os.fork() == 0:
            gc.collect(0)
            print(len(seen), flush=True), os._exit(0)
        os.wait()
        gc.callbacks.clear(), seen.clear(), gc.set_threshold(1), gc.enable()
        def down(kept):
            down([kept, [], []])
        try:
            down([])
        except RecursionError:
            gc.set_threshold(700)
        print(seen)
        gc.callbacks.append(lambda phase, info, write=os.write: write(1, phase.encode()))
        gc.disable()
    """
    assert release.run(job).stdout == release.untraced(job).stdout
    assert release.summary()["kinds"] == set()


@pytest.mark.parametrize(
    ("version", "reason"),
    [("3.14t", "is a free-threaded build"), ("3.15", "is not a release that optap knows")],
)
def test_a_python_that_cannot_be_read_turns_stacks_off(tmp_path, marks, version, reason):
    release = Release(tmp_path, version, marks)
    assert reason in release.run("mark(b'here')", "--python-calls").stderr
    assert release.stacks() == {"here": [[]]}
    assert release.summary()["kinds"] == {"stacks"}


def test_stacks_stay_right_once_a_thread_reuses_its_slots(tmp_path, marks):
    release = Release(tmp_path, "3.12", marks)
    release.run("""
        def down(depth, name):
            return down(depth - 1, name) if depth else mark(name)
        for turn in range(800):
            exec(compile(f"down(200, b'{turn}')", f"{turn}.py", "exec"))
    """)
    stacks = release.stacks()
    assert len(stacks) == 800
    for name, (frames,) in stacks.items():
        assert (frames[1], len(frames)) == (f"<module> ({name}.py:1)", 203)


def test_calls_are_watched_only_inside_their_window(release):
    first = PROLOGUE + "import time\ndef work(name): mark(name)\nwork(b'before')"
    job = Puppet.start(release, "--paused", first=first)
    for turn in ("first", "second"):
        window = job.record(f"time.sleep(0); work(b'{turn}')", "--python-calls")
        job("time.sleep(0); work(b'between')")
        assert Counter(map(function_of, window.calls()))["work"] == 1
        assert window.stacks()[turn][0][-1].startswith("work (")
    plain = job.record("work(b'plain')")
    assert (plain.calls(), list(plain.stacks())) == ([], ["plain"])
    if release.version not in ("3.10", "3.11"):
        assert job("answer = [sys.monitoring.get_tool(tool) for tool in range(6)]") == [None] * 6
    job.end()

"""Whatever goes wrong with CUPTI or with the job, the job is unharmed and the capture says why."""

import re
import signal
from collections import Counter

import pytest
from gpu_support import VERSIONS, build_library, cuda_job, source, standin, trace, use_standin
from support import E2E

both_versions = pytest.mark.parametrize("version", VERSIONS)
both_profilers = pytest.mark.parametrize("subscribes", [True, False], ids=["older", "newer"])

# It starts, meets a timed flush, and hands CUPTI over, so it reaches every call that optap makes.
WHOLE_LIFE = """
    run("early")
    time.sleep(0.13)
    run("late")
    if len(sys.argv) > 1:
        profiler = standin.JobProfiler(int(sys.argv[1]), subscribes=True)
        if profiler.start() == 0:
            run("theirs")
            profiler.stop()
    print("done")
"""


@pytest.mark.parametrize(("version", "hands_over"), [(12, False), (13, True)])
@pytest.mark.slow
def test_each_call_may_fail(any_optap, version, hands_over):
    log = any_optap.folder / "calls"
    job = any_optap.job(cuda_job(WHOLE_LIFE)) + [str(version)] * hands_over
    use_standin(any_optap, version, log=log)
    any_optap.run(job)
    calls = Counter(log.read_text().split())
    ours = [name for name in calls if name.startswith(("cupti", "cuDeviceGet", "cuDeviceTotal"))]
    assert {"cuptiSubscribe", "cuptiActivityFlushAll", "cuDeviceGetName"} <= set(ours)

    for name in ours:
        # 0 fails them all. Of a long series, the first few stand for the rest.
        turns = range(calls[name] + 1 if calls[name] < 10 else 3) if calls[name] > 1 else [0]
        for turn in turns:
            use_standin(any_optap, version, fail=f"{name}:{turn}")
            result = any_optap.run(job)
            assert result.stdout == "done\n", (name, turn)
            summary = any_optap.summary()
            whole = summary["gpu"]["kernels"] == 2 and summary["gpu"]["devices"][0]["name"]
            text = " ".join(problem["message"] for problem in summary["problems"])
            reasons = re.search("failed|lacks|could not read", text)
            assert whole or reasons, (name, turn)


def test_the_last_kernels_survive_exit(any_optap):
    body = """
        run("finished")
        cuda.set(kernel_ns=10**12)
        cuda.launch(cuda.kernel("unfinished"))
        sys.exit(3)
    """
    run = trace(any_optap, body, status=3)
    assert run.names("kernel") == ["finished"]
    assert run.gpu["untimed_records"] == 1


def test_a_job_may_exit_while_its_threads_launch(any_optap):
    body = """
        kernel = cuda.kernel("k")
        def forever():
            cuda.use_device(0)
            while True:
                cuda.launch(kernel)
        for _ in range(2):
            threading.Thread(target=forever, daemon=True).start()
        run("main")
        time.sleep(0.15)
        ctypes.CDLL(None).exit(0)
    """
    assert {"main", "k"} == set(
        trace(any_optap, body, buffer_records=50, kernel_ns=100).names("kernel")
    )


@pytest.mark.parametrize(
    ("ending", "status"),
    [("os._exit(0)", 0), ("os.kill(os.getpid(), 9)", -signal.SIGKILL)],
    ids=["_exit", "SIGKILL"],
)
def test_a_sudden_end_loses_only_what_cupti_still_held(any_optap, ending, status):
    body = f"""
        run("flushed")
        cuda.wait_for_flush()
        cuda.set(kernel_ns=10**12)
        for _ in range(3):
            cuda.launch(cuda.kernel("held"))
        {ending}
    """
    run = trace(any_optap, body, status=status)
    assert run.names("kernel") == ["flushed"]
    assert "the last 3 launches" in run.problems


def test_a_forked_child_leaves_cupti_alone(any_optap):
    body = """
        run("before")
        if os.fork() == 0:
            time.sleep(0.15)
            sys.exit(7)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
        run("after")
    """
    run = trace(any_optap, body)
    assert run.stdout == "7\n"
    assert run.names("kernel") == ["before", "after"]


def test_a_child_forked_before_cuda_starts_is_traced(any_optap):
    run = trace(
        any_optap,
        "run('parent' if child else 'child')",
        before="(child := os.fork()) and os.wait()",
    )
    assert run.names("kernel") == ["child", "parent"]


def test_a_fatal_error_ends_the_gpu_trace_and_nothing_else(any_optap):
    body = """
        run("before")
        cuda.wait_for_flush()
        cuda.fail_fatally()
        time.sleep(0.25)
        run("after")
    """
    run = trace(any_optap, body)
    assert run.names("kernel") == ["before"]
    assert "fatal error" in run.problems


def test_another_subscriber_keeps_cupti(any_optap):
    run = trace(any_optap, "run('k'); time.sleep(0.15)", subscribed=1)
    assert not run.gpu["traced"]
    assert "another tool" in run.gpu["reason"]
    assert "another tool" in run.stderr


def test_another_injection_tool_keeps_its_place(any_optap):
    text = '#include <cstdio>\nextern "C" int InitializeInjection() { return puts("tool") >= 0; }'
    tool = build_library(any_optap, "tool.so", text)
    any_optap.environment["CUDA_INJECTION64_PATH"] = str(tool)
    use_standin(any_optap)
    assert any_optap.run(cuda_job("run('k')")).stdout == "tool\n"
    gpu = any_optap.summary()["gpu"]
    assert not gpu["traced"]
    assert "CUDA_INJECTION64_PATH" in gpu["reason"]


@pytest.mark.parametrize(
    ("version", "release", "subscribes"),
    [
        (12, 22, True),
        (13, 130000, True),
        (13, 130001, False),
        pytest.param(13, 130000, False, marks=pytest.mark.slow),
        pytest.param(13, 130001, True, marks=pytest.mark.slow),
    ],
)
def test_a_jobs_own_profiler_borrows_cupti_for_each_session(
    any_optap, version, release, subscribes
):
    body = f"""
        profiler = standin.JobProfiler({version}, {subscribes})
        for turn in range(2):
            run(f"ours {{turn}}")
            print(profiler.start())
            run("theirs", "theirs")
            time.sleep(0.35)
            run("theirs")
            print(profiler.stop())
            cuda.wait_for(kinds=9)
        run("ours 2")
    """
    run = trace(any_optap, body, version, cupti_version=release)
    assert run.stdout.split() == ["0", "3"] * 2
    assert run.names("kernel") == ["ours 0", "ours 1", "ours 2"]
    for kernel in run.of("kernel"):
        assert 0 < kernel["begin"] - run.call_of(kernel)["begin"] < 10**10
    assert "profiler of its own" in run.problems


def test_cupti_is_not_taken_back_from_a_profiler_that_tears_it_down(any_optap):
    any_optap.environment["TEARDOWN_CUPTI"] = "1"
    body = """
        profiler = standin.JobProfiler(13, False)
        profiler.start(), run("theirs"), print(profiler.stop())
        time.sleep(0.5)
        print(cuda.get("kinds"))
    """
    assert trace(any_optap, body).stdout.split() == ["1", "0"]


@pytest.mark.parametrize("subscribes", [True, False], ids=["subscribing", "not subscribing"])
@pytest.mark.parametrize("when", ["after cuInit", "looked up before", "started before"])
def test_a_client_that_comes_through_ctypes_gets_cupti(any_optap, when, subscribes):
    start = f"""
        assert not ({subscribes} and client.subscribe())
        client.register(), client.enable("kernel")
    """
    load = f"""
        sys.path.append({str(E2E / "helpers")!r})
        from cupti_client import Client, cupti
        client = Client()
        cupti.cuptiSubscribe, cupti.cuptiActivityRegisterCallbacks, cupti.cuptiActivityEnable
    """
    end = """
        run("theirs", "theirs")
        cupti.cuptiActivityFlushAll(0)
        print(*client.kinds)
    """
    parts = (
        [load, start, "run('ours')", end]
        if when == "started before"
        else [load, "run('ours')", start, end]
    )
    early = {"after cuInit": 0, "looked up before": 1, "started before": 2}[when]
    run = trace(any_optap, source(*parts[early:]), before=source(*parts[:early]), ctypes_profiler=1)
    assert run.stdout.split() == ["kernel"] * (3 if when == "started before" else 2)
    assert run.names("kernel") == ["ours"] * (when != "started before")


def test_a_clients_promise_of_zeroed_buffers_is_kept_after_it_has_finished(any_optap):
    body = f"""
        sys.path.append({str(E2E / "helpers")!r})
        from cupti_client import Client
        run("ours")
        Client().set_attribute(5, ctypes.c_uint8(1))
        cuda.wait_for(kinds=9)
        run("ours again")
    """
    assert trace(any_optap, body, ctypes_profiler=1).names("kernel") == ["ours", "ours again"]


@pytest.mark.parametrize("stays_spent", [0, 1])
def test_a_pool_that_runs_out_is_bounded_and_renewed_if_it_can_be(any_optap, stays_spent):
    body = """
        most, stream, kernel = 0, cuda.stream(), cuda.kernel("long run")
        def nodes():
            # The first is slow, so that all of a launch comes back in one flush.
            for length in [300_000_000] + [2000] * 2500:
                cuda.set(kernel_ns=length)
                cuda.launch(kernel, stream=stream)
        graph = cuda.capture(stream, nodes)
        for turn in range(2):
            cuda.launch_graph(graph)
            most = max(most, cuda.get("pool_buffers"))
            cuda.synchronize()
            cuda.wait_for_flush()
            flushes = cuda.get("flushes")
            while cuda.get("flushes") < flushes + 3 and not (turn and cuda.get("pool_stays_spent")):
                time.sleep(0.01)
        cuda.wait_for(kinds=0 if cuda.get("pool_stays_spent") else 9)
        run("last")
        print(most, cuda.get("kinds"))
    """
    run = trace(any_optap, body, pool_records=5, pool_stays_spent=stays_spent)
    assert run.stdout.split() == ["64", "0" if stays_spent else "9"]
    assert ("last" in run.names("kernel")) == (not stays_spent)
    assert ("tracing stopped" if stays_spent else "tracing was restarted") in run.problems


@both_versions
def test_cupti_can_be_handed_over_while_other_threads_launch(any_optap, version):
    body = f"""
        profiler, kernel, busy = standin.JobProfiler({version}, False), cuda.kernel("k"), True
        def launch():
            while busy:
                cuda.launch(kernel)
        threads = [on_a_thread(launch) for _ in range(3)]
        time.sleep(0.05)
        print(profiler.start())
        run("theirs")
        busy = False
        for thread in threads:
            thread.join()
        print(profiler.stop() > 0)
    """
    run = trace(any_optap, body, version, buffer_records=20, kernel_ns=100)
    assert run.stdout.split() == ["0", "True"]


@both_profilers
@pytest.mark.parametrize("call", ["cuptiActivityDisable", "cuptiActivityFlushAll"])
def test_a_profiler_is_refused_a_cupti_that_would_not_stop(any_optap, subscribes, call):
    body = f"run('ours'); print(standin.JobProfiler(13, {subscribes}).start()); run('nobody')"
    run = trace(any_optap, body, fail=f"{call}:0")
    assert run.stdout == "39\n"
    assert "that profiler was refused" in run.problems


@both_profilers
def test_a_profiler_that_came_first_is_left_alone(any_optap, subscribes):
    before = f"print((profiler := standin.JobProfiler(13, {subscribes})).start())"
    run = trace(any_optap, "run('a', 'b'); print(profiler.stop())", before=before)
    assert run.stdout.split() == ["0", "2"]
    assert "the job uses CUPTI itself" in run.gpu["reason"]


def test_a_profiler_may_start_while_the_loaders_lock_is_held(any_optap):
    # The lock is never given back, so whatever needs it is missing from the capture.
    text = """
        #include <unistd.h>
        extern "C" int job_profiler_start(int);
        [[gnu::constructor]] void start() { _exit(job_profiler_start(1)); }
    """
    profiler = standin.BUILT / "13/libjob_profiler.so"
    library = build_library(any_optap, "early.so", text, profiler, f"-Wl,-rpath,{profiler.parent}")
    run = trace(any_optap, f"run('ours'); ctypes.CDLL({str(library)!r}); sys.exit(1)")
    assert run.names("kernel") == ["ours"]
    assert run.file["deviceProperties"]
    assert "profiler of its own" in run.problems


@pytest.mark.parametrize(
    ("version", "count"), [(12, "unreadable_buffers"), (13, "dropped_records")]
)
def test_without_memory_for_a_buffer_records_are_counted_as_lost(any_optap, version, count):
    before = """
        import resource
        cuda.call("cuInit", 0)
        time.sleep(0.25)
        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        limits = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (size + 2**19, limits[1]))
        cuda.library.cuStreamSynchronize(None)
        resource.setrlimit(resource.RLIMIT_AS, limits)
        cuda.wait_for_flush()
    """
    run = trace(any_optap, "run('later')", version, before=before)
    assert run.gpu[count] == 1
    assert run.names("kernel") == ["later"]


def test_a_stopped_collector_costs_counted_records_and_not_the_job(any_optap):
    body = """
        from pathlib import Path
        launcher = os.getppid()
        children = Path(f"/proc/{launcher}/task/{launcher}/children").read_text().split()
        names = {Path(f"/proc/{pid}/comm").read_text().strip(): int(pid) for pid in children}
        collector = names["optap-collector"]
        run("first")
        cuda.wait_for_flush()
        start = cuda.now() - 10**6
        batch = [standin.Activity(kind=10, name=b"k", start=start, end=start + 1)] * 1000
        os.kill(collector, 19)
        for _ in range(300):
            cuda.replay(batch)
        cuda.wait_for_flush()
        os.kill(collector, 18)
        time.sleep(0.3)
        run("last")
    """
    use_standin(any_optap)
    any_optap.run(cuda_job(body))
    gpu = any_optap.summary()["gpu"]
    assert gpu["dropped_records"] > 0
    assert gpu["kernels"] + gpu["dropped_records"] == 300_002
    assert {kernel["name"] for kernel in gpu["top_kernels"]} == {"first", "k", "last"}

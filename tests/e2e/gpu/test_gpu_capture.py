"""What a CUDA job does reaches the trace, however awkwardly CUPTI hands it over."""

import json
from collections import Counter

import pytest
from gpu_support import CALLS, VERSIONS, WORK, cuda_job, source, trace, use_standin

both_versions = pytest.mark.parametrize("version", VERSIONS)

EVERY_KIND = """
    far = cuda.use_device(1)
    near = cuda.use_device(0)
    stream, event = cuda.stream(), cuda.event()
    memory, host = cuda.allocate(4096), ctypes.create_string_buffer(4096)
    kernel = cuda.kernel("_Z5scalePfi", registers=40, static_shared=256, local=16)
    cuda.set(kernel_ns=54321)
    began = time.time_ns()
    with cuda.runtime("cudaMemcpyAsync"):
        cuda.call("cuMemcpyHtoDAsync_v2", memory, host, 4096, stream)
    with cuda.runtime("cudaMemsetAsync"):
        cuda.call("cuMemsetD8Async", memory, 0, 512, stream)
    cuda.launch(kernel, grid=(264, 2, 1), block=(32, 4, 2), shared=1024, stream=stream)
    cuda.call("cuMemcpyPeerAsync", memory, far, memory, near, 64, stream)
    cuda.call("cuEventRecord", event, stream)
    cuda.call("cuStreamWaitEvent", None, event, 0)
    cuda.call("cuEventSynchronize", event)
    cuda.call("cuStreamSynchronize", stream)
    cuda.call("cuMemcpyDtoH_v2", host, memory, 100)
    with cuda.runtime("cudaGetDevice"):
        cuda.make("cuCtxGetCurrent")
    cuda.synchronize()
    print([began, time.time_ns(), os.getpid()])
"""


@both_versions
@pytest.mark.parametrize(
    "settings",
    [{"buffer_records": 1}, {"shuffle": 1, "buffer_records": 4, "worker_only": 1, "unknown": 3}],
    ids=["each record before a guard page", "shuffled, with unknown records"],
)
def test_every_kind_of_activity_is_traced(any_optap, version, settings):
    run = trace(any_optap, EVERY_KIND, version, devices=2, **settings)
    began, ended, pid = json.loads(run.stdout)
    assert not run.summary["kinds"]
    assert [(one["name"], one.get("bytes"), run.call_of(one)["name"]) for one in run.of(*WORK)] == [
        ("Memcpy HtoD (Pageable -> Device)", 4096, "cudaMemcpyAsync"),
        ("Memset (Device)", 512, "cudaMemsetAsync"),
        ("scale(float*, int)", None, "cudaLaunchKernel"),
        ("Memcpy PtoP (Device -> Device)", 64, "cuMemcpyPeerAsync"),
        ("Memcpy DtoH (Device -> Pageable)", 100, "cuMemcpyDtoH_v2"),
    ]
    assert run.names("cuda_sync") == [
        "Stream Wait Event",
        "Event Sync",
        "Stream Sync",
        "Context Sync",
    ]
    assert not {"cuLaunchKernel", "cudaGetDevice", "cuCtxGetCurrent"} & set(run.names(*CALLS))
    assert {(call["pid"], call["tid"]) for call in run.of(*CALLS)} == {(pid, pid)}
    for span in run.of(*WORK, "cuda_sync"):
        assert began < run.call_of(span)["begin"] <= span["begin"] <= span["end"] < ended
        assert (span["pid"], span["tid"], span["device"]) == (0, span["stream"], 0)

    (kernel,) = run.of("kernel")
    assert kernel["end"] - kernel["begin"] == 54321
    assert (kernel["grid"], kernel["block"]) == ([264, 2, 1], [32, 4, 2])
    assert (kernel["registers per thread"], kernel["shared memory"]) == (40, 1280)
    assert (kernel["local memory per thread"], kernel["blocks per SM"]) == (16, 4)
    peer = run.of("gpu_memcpy")[1]
    assert (peer["fromDevice"], peer["toDevice"]) == (0, 1)
    assert [(one["id"], one["name"], one["numSms"]) for one in run.file["deviceProperties"]] == [
        (number, "NVIDIA H100 80GB HBM3", 132) for number in (0, 1)
    ]
    counts = [run.gpu[name] for name in ("kernels", "copies", "memsets", "waits")]
    assert counts == [1, 3, 1, 4]


@both_versions
def test_only_calls_that_launch_wait_or_allocate_are_kept(any_optap, version):
    body = """
        memory, event = cuda.allocate(8), cuda.event()
        cuda.launch(cuda.kernel("k"), runtime=False)
        for name in ("cudaSetDevice", "cudaEventCreateWithFlags", "cudaEventDestroy"):
            with cuda.runtime(name):
                cuda.make("cuDeviceGetCount")
        cuda.call("cuEventDestroy_v2", event)
        cuda.call("cuCtxSynchronize")
        cuda.wait_for_flush()
        time.sleep(0.15)  # optap asks the driver about devices.
    """
    run = trace(any_optap, body, version)
    assert run.file["deviceProperties"]
    assert run.names(*CALLS) == ["cuMemAlloc_v2", "cuLaunchKernel", "cuCtxSynchronize"]


def test_devices_are_described_although_the_driver_starts_slowly(any_optap):
    run = trace(any_optap, "run('k')", init_ms=250)
    assert run.named("k")["theoretical occupancy %"] == 100


@both_versions
def test_a_wait_names_the_latest_record_of_its_event(any_optap, version):
    body = """
        event, other, never = cuda.event(), cuda.event(), cuda.event()
        for stream in (cuda.stream(), cuda.stream()):
            cuda.launch(cuda.kernel("k"), stream=stream)
            with cuda.runtime("cudaEventRecord"):
                cuda.call("cuEventRecord", event, stream)
            cuda.call("cuEventRecord", other, None)
            cuda.call("cuStreamWaitEvent", None, event, 0)
        cuda.call("cuEventSynchronize", never)
        cuda.synchronize()
    """
    run = trace(any_optap, body, version, shuffle=2)
    records = [call["correlation"] for call in run.of("cuda_runtime") if "Event" in call["name"]]
    streams = [kernel["stream"] for kernel in run.of("kernel")]
    assert [
        (wait["wait_on_stream"], wait["wait_on_cuda_event_record_corr_id"])
        for wait in run.of("cuda_sync")[:3]
    ] == [*zip(streams, records, strict=True), (-1, -1)]


def test_each_node_of_a_graph_is_tied_to_each_replay(any_optap):
    body = """
        stream, memory = cuda.stream(), cuda.allocate(8)
        def nodes():
            cuda.call("cuMemsetD8Async", memory, 0, 8, stream)
            for name in ("one", "two"):
                cuda.launch(cuda.kernel(name), stream=stream)
        graph = cuda.capture(stream, nodes)
        for _ in range(20):
            cuda.launch_graph(graph, stream)
        cuda.synchronize()
    """
    run = trace(any_optap, body, shuffle=3, buffer_records=7)
    work = run.of(*WORK)
    assert [one["name"] for one in work] == ["Memset (Device)", "one", "two"] * 20
    replays = [call for call in run.of(*CALLS) if call["name"] == "cudaGraphLaunch"]
    assert [run.call_of(one) for one in work] == [call for call in replays for _ in range(3)]
    assert (
        list(Counter((one["graph id"], one["graph node id"]) for one in work).values()) == [20] * 3
    )
    assert not run.summary["kinds"]


@both_versions
def test_threads_that_come_and_go_keep_their_launches(any_optap, version):
    body = """
        def work():
            kernel, stream = cuda.kernel(f"of {threading.get_native_id()}"), cuda.stream()
            for _ in range(300):
                cuda.launch(kernel, stream=stream)
        for _ in range(3):
            for thread in [on_a_thread(work) for _ in range(4)]:
                thread.join()
        cuda.synchronize()
    """
    run = trace(any_optap, body, version, shuffle=4, buffer_records=100)
    assert list(Counter(run.names("kernel")).values()) == [300] * 12
    assert all(one["name"] == f"of {run.call_of(one)['tid']}" for one in run.of("kernel"))
    assert not run.summary["kinds"]


def test_names_survive_the_reuse_of_their_memory(any_optap):
    # More of them than a thread's table of shapes holds.
    numbers = [*range(17_000), *range(100)]
    body = f"run(*[f'kernel {{number:05}}' for number in {numbers}])"
    names = trace(any_optap, body, buffer_records=999).names("kernel")
    assert names == [f"kernel {number:05}" for number in numbers]


def test_names_that_are_missing_huge_or_not_text_do_no_harm(any_optap):
    body = r"""
        cuda.set(nameless=1)
        run("lost", b"bad \xff\"\n", "_Z", "x" * 300_000, "last")
    """
    names = trace(any_optap, body).names("kernel")
    assert names[:3] + names[4:] == ["(unnamed)", 'bad \ufffd"\n', "_Z", "last"]
    assert names[3].startswith("x" * 4000)


@pytest.mark.parametrize("shuffle", [0, 3])
def test_correlation_ids_stay_unique_and_ordered_past_their_wrap(any_optap, shuffle):
    run = trace(any_optap, "run(*'abcdefgh')", correlation=2**32 - 6, shuffle=shuffle)
    ids = [run.call_of(kernel)["correlation"] for kernel in run.of("kernel")]
    assert ids == list(range(2**32 - 4, 2**32 + 4))


def test_a_kernel_that_outlasts_several_flushes_is_kept(any_optap):
    run = trace(any_optap, "run('short'); cuda.set(kernel_ns=350_000_000); run('long')")
    assert run.names("kernel") == ["short", "long"]
    assert run.call_of(run.named("long"))["name"] == "cudaLaunchKernel"
    assert run.named("long")["dur"] == 350_000


def test_lost_records_are_counted(any_optap):
    body = """
        for _ in range(2):
            cuda.set(drop=1, untimed=1, backwards=1)
            run("lost", "lost", "lost", "kept")
            cuda.wait_for_flush()
    """
    run = trace(any_optap, body)
    assert run.names("kernel") == ["kept", "kept"]
    assert (run.gpu["dropped_records"], run.gpu["untimed_records"]) == (2, 4)
    assert run.summary["kinds"] == {"gpu_lost"}
    assert "2 GPU records" in run.stderr
    assert "4 GPU records" in run.stderr


def test_an_incomplete_record_costs_only_the_rest_of_its_buffer(any_optap):
    body = """
        run("before")
        cuda.set(incomplete=1)
        run("lost")
        cuda.wait_for_flush()
        run("after")
    """
    run = trace(any_optap, body)
    assert run.names("kernel") == ["before", "after"]
    assert run.gpu["unreadable_buffers"] == 1
    assert run.summary["kinds"] == {"gpu_lost"}


@pytest.mark.parametrize("step", [3600 * 10**9, -50 * 10**6])
def test_work_keeps_its_time_when_the_wall_clock_is_set(any_optap, step):
    body = f"""
        def timed(name):
            began = time.time_ns()
            cuda.launch(cuda.kernel(name), stream=(stream := cuda.stream()))
            cuda.call("cuStreamSynchronize", stream)
            print(name, began, time.time_ns())
            cuda.wait_for_flush()
            time.sleep(0.25)
        timed("before")
        cuda.set(clock_step={step})
        time.sleep(0.25)
        timed("after")
    """
    run = trace(any_optap, body)
    for name, began, ended in map(str.split, run.stdout.splitlines()):
        assert int(began) < run.named(name)["begin"] < run.named(name)["end"] < int(ended)
    assert run.summary["kinds"] == {"gpu_clock"}
    assert "set 1 time" in run.problems


TIMED_KERNEL = """
    began = time.time_ns()
    run("timed")
    print([began, time.time_ns()])
"""


def check_timed_kernel(run):
    began, ended = json.loads(run.stdout)
    assert began < run.named("timed")["begin"] < ended


def test_the_clock_may_be_set_before_the_first_flush(any_optap):
    run = trace(any_optap, source(TIMED_KERNEL, "cuda.set(clock_step=3600 * 10**9)"))
    check_timed_kernel(run)
    assert run.summary["kinds"] == {"gpu_clock"}


def test_work_keeps_its_time_while_cuptis_clock_drifts(any_optap):
    # As under WSL, where CUPTI reads the raw monotonic clock. Each buffer brings a reading.
    drift = """
        cuda.wait_for_flush()
        cuda.set(buffer_records=3)
        for turn in range(300):
            cuda.set(clock_step=turn * 20_000)
            run("later")
            time.sleep(0.001)
    """
    check_timed_kernel(trace(any_optap, source(TIMED_KERNEL, drift)))


def test_the_summary_gives_top_kernels_and_busy_and_idle_time(any_optap):
    body = """
        ms, start = 10**6, cuda.now() - 10**9
        cuda.replay([
            standin.Activity(kind=10, name=name, start=start + begin * ms, end=start + end * ms,
                             context=1, stream=stream, correlation=100 + begin, registers=32,
                             grid=(1, 1, 1), block=(128, 1, 1))
            for name, stream, begin, end in [
                (b"small", 7, 50, 52), (b"big", 7, 0, 10), (b"small", 8, 8, 13), (b"big", 8, 20, 30)
            ]
        ])
    """
    gpu = trace(any_optap, body).gpu
    (device,) = gpu["devices"]
    assert (device["busy_ns"], device["idle_ns"]) == (25_000_000, 27_000_000)
    assert [(one["name"], one["launches"], one["total_ns"]) for one in gpu["top_kernels"]] == [
        ("big", 2, 20_000_000),
        ("small", 2, 7_000_000),
    ]
    text = any_optap("summary", any_optap.capture).stdout
    assert "H100" in text
    assert text.index("big") < text.index("small")


def test_two_processes_have_their_own_devices_and_ids(any_optap):
    body = """
        import subprocess
        run(f"of {os.getpid()}")
        if len(sys.argv) == 1:
            subprocess.run([sys.executable, __file__, "child"], check=True)
    """
    run = trace(any_optap, body)
    first, second = run.of("kernel")
    assert first["pid"] != second["pid"]
    assert all(one["name"] == f"of {run.call_of(one)['pid']}" for one in (first, second))


def test_no_gpu_leaves_cupti_alone(any_optap):
    use_standin(any_optap)
    body = "run('k'); print('libcupti' in open('/proc/self/maps').read())"
    assert any_optap.run(cuda_job(body)).stdout == "True\n"
    assert any_optap.run(cuda_job(body), "--no-gpu").stdout == "False\n"
    assert not any_optap.summary()["gpu"]["traced"]

"""The stand-in CUPTI is the oracle of the other GPU tests. These show that it bites."""

import signal

import pytest
from gpu_support import REAL_CUPTI, VERSIONS, build_library, source, standin, use_standin
from support import E2E

START = f"""
    import ctypes, os, sys, threading, time
    sys.path.append({str(E2E / "helpers")!r})
    import standin
    from cupti_client import *
    cuda, client = standin.Cuda(), Client()
    kernel = cuda.kernel("k")
    flush = cupti.cuptiActivityFlushAll
    def run(count=1):
        for _ in range(count):
            cuda.launch(kernel)
        cuda.synchronize()
"""


def client_job(optap, body, version=13, status=0, **settings):
    use_standin(optap, version, **settings)
    return optap.untraced(source(START, body, "os._exit(0)"), status=status)


BROKEN_RULES = [
    ("before cuptiSubscribe", "client.register()"),
    ("another subscriber", "cuda.set(subscribed=1); client.subscribe(); client.register()"),
    ("after cuptiUnsubscribe", "client.start(); cupti.cuptiUnsubscribe(client.handle); flush(0)"),
    ("after a fatal error", "client.start(); cuda.fail_fatally(); flush(0)"),
    (
        "after shutdown",
        "ctypes.CDLL(None)['__cxa_atexit'](flush, None, None); client.start(); sys.exit()",
    ),
    (
        "in a forked child",
        "client.start(); os.fork() or flush(0); os.kill(os.getpid(), os.wait()[1] & 127)",
    ),
    ("out of order", "client.subscribe(); client.enable('kernel')"),
    ("out of order", "client.start(); cupti.cuptiSetThreadIdType(1)"),
    ("out of order", "client.start(); client.set_attribute(5, ctypes.c_uint8(0))"),
    (
        "resets its filter",
        "client.start(); cupti.cuptiActivityEnableRuntimeApi(17, 0); client.enable('runtime')",
    ),
    ("wrong size", "client.subscribe(); client.set_attribute(5, ctypes.c_size_t(1))"),
    ("serializes", "client.start(); cupti.cuptiActivityEnable(3)"),
    ("cuptiFinalize", "client.start(); cupti.cuptiFinalize()"),
    (
        "zero kernel times",
        "client.subscribe(); cupti.cuptiActivityRegisterTimestampCallback(client.callback)",
    ),
    ("misaligned", "client.memory = lambda: Client.memory(client) + 4; client.start(); run()"),
    (
        "still lent",
        "client.memory = (one := client.memory()).__int__; client.start(); "
        "cuda.set(buffer_records=1); run(2)",
    ),
    (
        "not zeroed",
        "client.subscribe(); client.set_attribute(5, ctypes.c_uint8(1)); client.register(); "
        "client.enable('kernel'); run()",
    ),
    ("buffer callback", "client.memory = lambda: flush(0); client.start(); run()"),
    ("buffer callback", "client.on_buffer = lambda *_: flush(0); client.start(); run(); flush(0)"),
    ("under the lock", "client.memory = lambda: client.enable('sync'); client.start(); run()"),
    (
        "resource callback",
        "client.on_callback = lambda *_: flush(0); client.start(); "
        "client.listen(RESOURCE, MODULE_LOADED); cuda.load_bytes(b'x')",
    ),
    ("after a forced flush", "client.start(); flush(FORCED); run()"),
    ("after a forced flush", "client.start(); flush(FORCED); flush(0)"),
    (
        "inside a CUPTI callback",
        "client.on_callback = lambda *_: cuda.make('cuDeviceGetCount'); client.start(); "
        "client.listen(2, 211); run()",
    ),
    ("would go to another", "client.start(); run(); standin.JobProfiler(13, False).start()"),
    (
        "may deadlock",
        "cuda.set(cupti_version=130000); client.start(); cupti.cuptiActivityDisable(10)",
    ),
    (
        "under the job's profiler",
        "client.start(); standin.JobProfiler(13, False).start(); client.enable('sync')",
    ),
    ("replaces the callbacks", "standin.JobProfiler(13, False).start(); client.start()"),
]


@pytest.mark.parametrize(("rule", "body"), BROKEN_RULES, ids=[rule for rule, _ in BROKEN_RULES])
def test_a_broken_rule_aborts_the_client(any_optap, rule, body):
    assert rule in client_job(any_optap, body, status=-signal.SIGABRT).stderr


def test_an_injection_library_is_started_once_and_may_not_call_cuda(any_optap):
    text = """
        extern "C" int cuDriverGetVersion(int*);
        extern "C" int InitializeInjection() { int version; return BODY; }
    """
    polite = build_library(any_optap, "polite.so", text, "-DBODY=1")
    any_optap.environment["CUDA_INJECTION64_PATH"] = str(polite)
    client_job(any_optap, "cuda.start(); assert cuda.get('injections') == 1")

    rude = build_library(
        any_optap, "rude.so", text, "-DBODY=cuDriverGetVersion(&version)", standin.DRIVER
    )
    any_optap.environment["CUDA_INJECTION64_PATH"] = str(rude)
    assert "inside InitializeInjection" in client_job(any_optap, "", status=-signal.SIGABRT).stderr


def test_a_null_buffer_aborts_the_old_release_and_is_a_drop_in_the_new(any_optap):
    body = """
        client.memory = lambda: None
        client.start()
        run(3)
        for expected in (3, 0):
            cupti.cuptiActivityGetNumDroppedRecords(None, 0, byref(dropped := c_size_t()))
            assert dropped.value == expected
    """
    assert "null buffer" in client_job(any_optap, body, 12, -signal.SIGABRT).stderr
    client_job(any_optap, body, 13)


def test_reading_past_the_last_record_crashes(any_optap):
    body = """
        client.on_buffer = lambda *buffer: ctypes.string_at(walk(cupti, *buffer)[0][-1], {})
        client.start()
        run()
        flush(0)
    """
    client_job(any_optap, body.format(208), 12)
    client_job(any_optap, body.format(216), 12, -signal.SIGSEGV)


@pytest.mark.parametrize("version", VERSIONS)
def test_the_real_library_walks_its_buffers_and_has_its_names(any_optap, version):
    body = f"""
        real = ctypes.CDLL({str(REAL_CUPTI[version])!r})
        walks = []
        def on_buffer(*buffer):
            for library in (real, cupti):
                records, status = walk(library, *buffer)
                walks.append((records[:-1], [kind_of(record) for record in records], status))
        client.on_buffer = on_buffer
        client.start(*standin.KINDS)
        cuda.set(unknown=1, devices=2)
        other, memory, event = cuda.use_device(1), cuda.allocate(8), cuda.event()
        cuda.call("cuMemcpyDtoD_v2", memory, memory, 8)
        cuda.call("cuMemcpyPeerAsync", memory, other, memory, other, 8, None)
        cuda.call("cuMemsetD8_v2", memory, 0, 8)
        cuda.call("cuEventRecord", event, None)
        run()
        flush(0)
        assert walks[0] == walks[1]
        assert set(walks[0][1]) == {{*standin.KINDS, "unknown"}} and walks[0][2] == 12

        cuda.synchronize()
        cuda.set(incomplete=1)
        run()
        flush(0)
        assert walks[2][1:] == walks[3][1:] == (["sync", "driver", "runtime"], 21), walks

        def text(function, *key):
            return function(*key, byref(name := ctypes.c_char_p())), name.value
        for number in range(1024):
            for domain in (1, 2, 3):
                ours = text(cupti.cuptiGetCallbackName, domain, number)
                assert ours == text(real.cuptiGetCallbackName, domain, number), ours
        for number in (0, 1, 12, 15, 21, 39, 77, 999):
            ours = text(cupti.cuptiGetResultString, number)
            assert ours == text(real.cuptiGetResultString, number), ours
        assert text(cupti.cuptiGetCallbackName, 2, 211) == (0, b"cudaLaunchKernel_v7000")
        for name, number in standin.RUNTIME_CALLS.items():
            assert text(real.cuptiGetCallbackName, 2, number)[1].startswith(name.encode() + b"_v")
        for name in ("cuptiActivityEnableRuntimeApi", "cuptiActivityEnableDriverApi"):
            assert hasattr(cupti, name) == hasattr(real, name)
    """
    client_job(any_optap, body, version)


SIMULATED = {
    "names and cubins do not outlive their callbacks": """
        cubins = []
        def on_callback(domain, cbid, data):
            size, cubin = read("8xNP", read("16xP", data)[0])
            cubins.extend([cubin, ctypes.string_at(cubin, size)])
        client.on_callback = on_callback
        client.start()
        client.listen(RESOURCE, MODULE_LOADED)
        cuda.load_bytes(b"c" * 64)
        assert cubins[1] == b"c" * 64 and b"c" * 8 not in ctypes.string_at(cubins[0], 64)
        run()
        flush(0)
        assert client.kernels[0].name == b"k" != ctypes.string_at(client.kernels[0].name_address)
    """,
    "a buffer with an unfinished kernel needs a forced flush": """
        client.start()
        run()
        cuda.set(kernel_ns=10**12)
        cuda.launch(kernel)
        flush(0)
        assert not client.kernels
        flush(FORCED)
        assert [kernel.end > 0 for kernel in client.kernels] == [True, False]
    """,
    "a full buffer comes back on another thread": """
        client.start()
        cuda.set(buffer_records=1)
        run(2)
        while not client.kernels:
            time.sleep(0.01)
        assert threading.get_native_id() not in client.completed_on
    """,
    "each thread has a buffer and its pthread id": """
        client.start("runtime")
        thread = threading.Thread(target=lambda: (cuda.use_device(0), run()))
        thread.start()
        thread.join()
        run()
        flush(0)
        assert len(client.buffers) == 2
        assert client.threads == {thread.ident % 2**32, threading.get_ident() % 2**32}
    """,
    "ids wrap and records are shuffled": """
        client.start()
        cuda.set(correlation=2**32 - 4, shuffle=1)
        run(8)
        flush(0)
        ids = [kernel.correlation for kernel in client.kernels]
        in_order = [number % 2**32 for number in range(-4, 4)]
        assert ids != in_order and sorted(ids) == sorted(in_order)
    """,
    "records are untimed, backwards or nameless, and the clock steps": """
        client.start()
        cuda.set(untimed=1, backwards=1, nameless=1, clock_step=10**12)
        run(2)
        flush(0)
        untimed, backwards = client.kernels
        assert untimed[:3] == (None, 0, 0)
        assert backwards.start > backwards.end > time.time_ns() + 10**11
    """,
    "one call fails": """
        client.start()
        cuda.set(fail="cuptiActivityFlushAll:2")
        assert [flush(0) for _ in range(3)] == [0, 999, 0]
    """,
    "work that is unfinished at a disable ends at the next enable": """
        client.start()
        cuda.set(kernel_ns=10**12)
        cuda.launch(kernel)
        cupti.cuptiActivityDisable(standin.KINDS["kernel"])
        cuda.set(clock_step=2 * 10**12)
        flush(0)
        assert not client.kernels
        client.enable("kernel")
        flush(0)
        assert client.kernels[0].end - client.kernels[0].start > 1.5 * 10**12
    """,
    "a graph has wrong ids after the first session, until 13.1 Update 1": """
        stream, errors = cuda.stream(), []
        graph = cuda.capture(stream, lambda: cuda.launch(kernel, stream=stream))
        client.start()
        for version in (130100, 130100, 130101):
            cuda.set(cupti_version=version, correlation=500)
            client.enable("kernel")
            cuda.launch_graph(graph)
            cuda.synchronize()
            cupti.cuptiActivityDisable(standin.KINDS["kernel"])
            flush(0)
        assert [kernel.correlation for kernel in client.kernels] == [500, 499, 500]
    """,
    "the pool runs out": """
        client.subscribe()
        client.set_attribute(2, c_size_t(2))
        client.register()
        client.enable("kernel")
        cuda.set(pool_records=3)
        run(8)
        flush(0)
        assert [kernel.end > 0 for kernel in client.kernels] == [True] * 6 + [False] * 2
    """,
    "a late timestamp callback leaves GPU work on the old clock": """
        client.start()
        cupti.cuptiActivityDisable(standin.KINDS["kernel"])
        profiler = standin.JobProfiler(13, subscribes=False)
        profiler.start()
        run(3)
        assert profiler.stop() == 0
    """,
    "a profiler works after a hand-over": """
        cuda.set(cupti_version=130303)
        client.start()
        run()
        profiler = standin.JobProfiler(13, subscribes=True)
        assert profiler.start() == 39
        cupti.cuptiActivityDisable(standin.KINDS["kernel"])
        flush(FORCED)
        cupti.cuptiUnsubscribe(client.handle)
        assert profiler.start() == 0
        run(3)
        assert (profiler.stop(), len(client.kernels)) == (3, 1)
    """,
}


@pytest.mark.parametrize("behaviour", SIMULATED)
def test_it_simulates(any_optap, behaviour):
    client_job(any_optap, SIMULATED[behaviour])

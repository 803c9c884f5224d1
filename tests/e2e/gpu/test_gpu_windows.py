"""Windows of GPU work, on the stand-in for the driver and CUPTI."""

import signal

import pytest
from attach_support import attach, needs_ptrace, start_untraced
from gpu_support import VERSIONS, GpuRun, cuda_job, source, use_standin
from window_support import Puppet


def read(window):
    return GpuRun(window, window.execute(["true"]))


@pytest.mark.parametrize("version", VERSIONS)
def test_cupti_makes_records_only_inside_a_window(any_optap, version):
    use_standin(any_optap, version)
    job = Puppet.start(any_optap, "--paused", first=cuda_job("cuda.load_bytes(b'a module')"))
    made = "answer = cuda.get('pending') + cuda.get('delivered')"
    assert job(made) == 0
    assert job("answer = cuda.get('pool_limit')") == 64
    for name in ("first", "second"):
        before = job(made)
        assert job("answer = cuda.get('kinds')") == 0
        job("run(*['paused'] * 50)")
        assert job(made) == before
        window = read(job.record(f"run('{name}', '{name}')"))
        assert window.names("kernel") == [name, name]
        assert window.names("cuda_runtime").count("cudaLaunchKernel") == 2
        assert window.file["deviceProperties"][0]["numSms"] == 132
        assert [wait["device"] for wait in window.of("cuda_sync")] == [0]
        assert window.summary["kinds"] == {"cubin"}  # Those bytes are no ELF file.
        assert [path.read_bytes() for path in window.resources.glob("*.cubin")] == [b"a module"]
    assert job.record("run('unseen')", "--no-gpu").summary()["gpu"]["kernels"] == 0
    job.end()


GRAPHS = """
    stream = cuda.stream()
    def graph_of(*names):
        return cuda.capture(
            stream, lambda: [cuda.launch(cuda.kernel(name), stream=stream) for name in names]
        )
    one, two = graph_of("a", "b"), graph_of("c")
    def work(name):
        for graph in (one, two, one):
            cuda.launch(cuda.kernel(name))
            cuda.launch_graph(graph)
"""


def work_named(name):
    return [name, "a", "b", name, "c", name, "a", "b"]


@pytest.mark.parametrize(
    ("release", "seconds"),
    [(130000, 0.4), (130001, 0.4), pytest.param(130101, 3, marks=pytest.mark.slow)],
)
def test_a_window_keeps_its_queued_work_and_no_other(any_optap, release, seconds):
    use_standin(any_optap, cupti_version=release)
    job = Puppet.start(any_optap, "--paused", first=cuda_job(GRAPHS))
    for name, queued in (("first", seconds), ("second", 0.4)):
        job("work('before')")
        trigger = job.open_window()
        job(f"cuda.set(kernel_ns={int(queued * 1e9)}); cuda.launch(cuda.kernel('slow'))")
        job(f"cuda.set(kernel_ns=2000); work('{name}')")
        trigger.process.send_signal(signal.SIGINT)
        job("while cuda.get('kinds') > 5: time.sleep(0.005)\nwork('after')")
        window = read(trigger.saved())
        assert window.names("kernel") == ["slow", *work_named(name)]
        assert window.named("slow")["dur"] == queued * 1e6
        assert "gpu_lost" not in window.summary["kinds"]
    job.end()


def test_a_later_window_keeps_the_graphs_of_each_thread(any_optap):
    use_standin(any_optap, cupti_version=130001)
    slow = "cuda.set(kernel_ns=10**9); slow = graph_of('slow'); cuda.set(kernel_ns=2000)"
    job = Puppet.start(any_optap, "--paused", first=cuda_job(source(GRAPHS, slow)))
    job.record("run('first')")
    trigger = job.open_window()
    job("cuda.launch_graph(two); on_a_thread(lambda: cuda.launch_graph(slow, stream)).join()")
    trigger.process.send_signal(signal.SIGINT)
    # This run comes back before the window's slow one.
    job("while cuda.get('kinds') > 5: time.sleep(0.005)\ncuda.launch_graph(two)")
    assert read(trigger.saved()).names("kernel") == ["c", "slow"]
    job.end()


def test_a_window_is_saved_although_the_job_always_has_work_queued(any_optap):
    use_standin(any_optap, kernel_ns=20_000_000)
    job = Puppet.start(any_optap, "--paused", first=cuda_job("kernel = cuda.kernel('k')"))
    trigger = job.open_window()
    job("""
        start, launched = time.monotonic(), 0
        def refill():
            global launched
            while launched * 0.02 < time.monotonic() - start + 0.4:
                cuda.launch(kernel)
                launched += 1
            time.sleep(0.005)
        refill()
    """)
    job.send("""
        while cuda.get("kinds") > 5: refill()
        at_close = launched
        while cuda.get("kinds") > 0: refill()
        answer = launched - at_close
    """)
    assert read(trigger.cut_short()).names("kernel")
    assert job.answer() < 300  # A buffer has room for 600.
    job.end()


def test_the_wait_for_work_that_never_ends_can_be_cut_short(any_optap):
    use_standin(any_optap)
    job = Puppet.start(any_optap, "--paused", first=cuda_job("cuda.set(kernel_ns=10**13)"))
    job.send("while cuda.get('pending') < 30: cuda.launch(cuda.kernel('hung')); time.sleep(0.001)")
    trigger = job.trigger("--duration", "1s")
    job.answer()
    trigger.wait_for_news("waiting for the GPU work")
    assert "before all of its GPU work had finished" in trigger.cut_short().said
    job.end()


def test_a_graph_with_wrong_ids_is_tied_to_nothing(any_optap):
    use_standin(any_optap)
    ranges = """
        import torch
        def named_work():
            with torch.profiler.record_function("plain"):
                cuda.launch(cuda.kernel("k"))
            with torch.profiler.record_function("replay"):
                cuda.launch_graph(one)
    """
    job = Puppet.start(any_optap, "--paused", first=cuda_job(source(GRAPHS, ranges)))
    for owner in ("replay", None):
        window = read(job.record("named_work(); cuda.synchronize()"))
        ties = [(one["name"], window.op_of(one)) for one in window.of("kernel")]
        assert ties == [("k", "plain"), ("a", owner), ("b", owner)]
        assert (window.named("a")["correlation"] in window.calls) == bool(owner)
        assert window.op_of(window.named("cudaGraphLaunch")) == owner
        assert ("wrong ids" in window.problems) == (not owner)
    job.end()


def test_a_graph_is_never_tied_to_a_call_that_launches_none(any_optap):
    use_standin(any_optap, cupti_version=130101)
    job = Puppet.start(any_optap, "--paused", first=cuda_job(GRAPHS))
    # CUPTI gets the fault after optap has read its version.
    job.record("cuda.set(cupti_version=130001)")
    window = read(job.record("work('plain'); cuda.synchronize()"))
    calls = [window.calls.get(one["correlation"], {}).get("name") for one in window.of("kernel")]
    assert calls == [
        "cudaLaunchKernel" if name == "plain" else None for name in work_named("plain")
    ]
    assert window.names("cuda_runtime").count("cudaGraphLaunch") == 3
    job.end()


@needs_ptrace
@pytest.mark.parametrize("is_running", [False, True], ids=["finished", "running"])
def test_an_attach_leaves_cupti_to_a_profiler_that_came_before(any_optap, is_running):
    use_standin(any_optap)
    body = f"""
        profiler = standin.JobProfiler(13, subscribes=False)
        profiler.start(), run("theirs"), {is_running} or profiler.stop()
        print("ready", flush=True), input()
        {is_running} or (profiler.start(), run("theirs"))
        run("theirs"), print(profiler.stop(), cuda.get("pool_limit"))
    """
    job = start_untraced(any_optap, cuda_job(body))
    for _ in range(2):
        attach(any_optap, job.pid, "--duration", "10ms")
        assert "a profiler of its own" in any_optap.summary()["gpu"]["reason"]
    assert (job.communicate("\n")[0], job.returncode) == ("2 250\n", 0)


def test_a_paused_job_leaves_costly_cubins_alone(any_optap):
    use_standin(any_optap)
    loads = "for one in (b'small', b'.text.ncclDevKernel', bytes(2**21)): cuda.load_bytes(one + {})"
    job = Puppet.start(any_optap, "--paused", first=cuda_job(loads.format(b"paused")))
    window = read(job.record(loads.format(b"open") + "\nrun('k')"))
    assert window.gpu["cubins"] == 4
    kept = [path.read_bytes() for path in window.resources.glob("*.cubin")]
    assert [cubin for cubin in kept if cubin.endswith(b"paused")] == [b"smallpaused"]
    job.end()


def test_a_flight_recorder_keeps_the_device_and_cubins_of_long_ago(any_optap):
    use_standin(any_optap)
    first = cuda_job("cuda.load_bytes(b'a module'); run('early')")
    job = Puppet.start(any_optap, "--keep-last", "256K", first=first)
    job("""
        import random
        kernel = cuda.kernel('filler')
        for turn in range(40_000):
            cuda.launch(kernel, grid=(random.randrange(1, 1 << 30), 1, 1))
        run('late')
    """)
    job.end()
    run = read(any_optap)
    assert set(run.names("kernel")) == {"filler", "late"}
    assert run.named("late")["theoretical occupancy %"] == 100
    assert [path.read_bytes() for path in run.resources.glob("*.cubin")] == [b"a module"]

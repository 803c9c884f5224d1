"""Windows of GPU work, on the stand-in for the driver and CUPTI."""

import pytest
from gpu_support import VERSIONS, GpuRun, cuda_job, use_standin
from window_support import Puppet


def read(window):
    return GpuRun(window, window.execute(["true"]))


@pytest.mark.parametrize("version", VERSIONS)
def test_cupti_makes_records_only_inside_a_window(any_optap, version):
    use_standin(any_optap, version)
    job = Puppet.start(any_optap, "--paused", first=cuda_job("cuda.load_bytes(b'a module')"))
    made = "answer = cuda.get('pending') + cuda.get('delivered')"
    for name in ("first", "second"):
        before = job(made)
        job("run(*['paused'] * 50)")
        assert job(made) == before
        window = read(job.record(f"run('{name}', '{name}')"))
        assert window.names("kernel") == [name, name]
        assert window.names("cuda_runtime").count("cudaLaunchKernel") == 2
        assert window.file["deviceProperties"][0]["numSms"] == 132
        assert window.summary["kinds"] == {"cubin"}  # Those bytes are no ELF file.
        assert [path.read_bytes() for path in window.resources.glob("*.cubin")] == [b"a module"]
    assert job.record("run('unseen')", "--no-gpu").summary()["gpu"]["kernels"] == 0
    job.end()


def test_work_that_outlasts_its_window_is_in_it(any_optap):
    use_standin(any_optap)
    job = Puppet.start(any_optap, "--paused", first=cuda_job(""))
    slow = "cuda.set(kernel_ns=400_000_000); cuda.launch(cuda.kernel('slow'))"
    window = read(job.record(slow))
    assert window.named("slow")["dur"] == 400_000
    assert read(job.record("cuda.set(kernel_ns=2000); run('next')")).names("kernel") == ["next"]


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

"""Cubins, PTX and the kernel table, on kernels that nvcc builds."""

import sys

import pytest
from gpu_support import GpuRun, compile_cubin, cuda_job, standin, trace, use_standin

TUNED = """
    extern "C" __global__ void tuned(float* values) {
      __shared__ float tile[TILE];
      tile[threadIdx.x % TILE] = values[threadIdx.x];
      __syncthreads();
      values[threadIdx.x] = tile[(threadIdx.x + 1) % TILE] * FACTOR;
    }
"""
FILL = """
    template <class T> __global__ void fill(T* values) { values[threadIdx.x] = 1; }
    template __global__ void fill<float>(float*);

    extern "C" __global__ void deep(int* values) {
      volatile int stack[100];
      for (int index = 0; index < 100; ++index) stack[values[index] % 100] = index;
      values[0] = stack[values[1] % 100];
    }
"""


@pytest.fixture(scope="module")
def cubins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cubins")
    return {
        "fill": compile_cubin(folder, "fill", FILL, "-lineinfo"),
        "small": compile_cubin(folder, "small", TUNED, "-DTILE=64", "-DFACTOR=3"),
        "twin": compile_cubin(folder, "twin", TUNED, "-DTILE=64", "-DFACTOR=5"),
        "large": compile_cubin(folder, "large", TUNED, "-DTILE=1000", "-DFACTOR=3"),
    }


def launching(cubins, *pairs):
    return (
        "".join(
            f"cuda.launch(cuda.function(cuda.module({str(cubins[cubin])!r}), {kernel!r}))\n"
            for cubin, kernel in pairs
        )
        + "cuda.synchronize()\n"
    )


def stored(run, name):
    return (run.resources / name).read_bytes()


def test_a_program_without_python_is_traced(any_optap, cubins):
    use_standin(any_optap, 12)
    job = [standin.BUILT / "plain_job", cubins["small"], "tuned"]
    run = GpuRun(any_optap, any_optap.run(job))
    assert run.stdout == any_optap.untraced(job).stdout == "7\n"
    assert not run.summary["kinds"]
    assert run.call_of(run.named("tuned"))["name"] == "cuLaunchKernel"
    assert (run.gpu["memsets"], run.gpu["copies"]) == (1, 1)
    assert stored(run, run.named("tuned")["cubin"]) == cubins["small"].read_bytes()


@pytest.mark.parametrize("lazy", [0, 1])
def test_a_cubin_is_stored_once_with_its_ptx(any_optap, cubins, lazy):
    body = launching(cubins, ("fill", "_Z4fillIfEvPT_"), ("fill", "deep"), ("small", "tuned"))
    body += "import subprocess\nsys.argv[1:] or subprocess.run([sys.executable, __file__, 'child'])"
    run = trace(any_optap, body, lazy=lazy)
    assert run.gpu["cubins"] == len(list(run.resources.glob("*.cubin"))) == 2
    table = {row["name"]: row for row in run.kernel_table()}
    fill = table["void fill<float>(float*)"]
    assert (fill["mangled_name"], fill["launches"], fill["total_ns"]) == ("_Z4fillIfEvPT_", 2, 4000)
    assert stored(run, fill["cubin"]) == cubins["fill"].read_bytes()
    assert (fill["stack_bytes"], table["deep"]["stack_bytes"]) == (0, 400)
    assert table["tuned"]["static_shared_bytes"] == 256

    (ptx,) = run.resources.glob("*.ptx")
    assert ptx.with_suffix(".cubin").name == fill["cubin"]
    assert ".entry _Z4fillIfEvPT_(" in ptx.read_text()


def test_variants_of_a_kernel_are_told_apart_or_called_ambiguous(any_optap, cubins):
    body = launching(cubins, ("small", "tuned"), ("twin", "tuned"), ("large", "tuned"))
    run = trace(any_optap, body + "run('of no module')")
    table = {row["static_shared_bytes"]: row for row in run.kernel_table()}
    assert (table[256]["ambiguous"], table[256]["cubin"]) == (True, None)
    assert {stored(run, name) for name in table[256]["candidate_cubins"]} == {
        cubins[name].read_bytes() for name in ("small", "twin")
    }
    assert not table[4000]["ambiguous"]
    assert stored(run, table[4000]["cubin"]) == cubins["large"].read_bytes()
    assert (table[0]["ambiguous"], table[0]["cubin"], table[0]["stack_bytes"]) == (
        False,
        None,
        None,
    )
    assert [len(one.get("candidate cubins", [])) for one in run.of("kernel")] == [2, 2, 0, 0]


def test_a_damaged_cubin_is_kept_and_reported(any_optap, cubins):
    body = f"cuda.load_bytes(open({str(cubins['fill'])!r}, 'rb').read()[:999])\n"
    run = trace(any_optap, body + launching(cubins, ("small", "tuned")) + "run('perhaps its own')")
    assert run.summary["kinds"] == {"cubin"}
    assert sorted(path.stat().st_size for path in run.resources.glob("*.cubin"))[0] == 999
    assert stored(run, run.named("tuned")["cubin"]) == cubins["small"].read_bytes()


def test_only_cubins_that_a_kernel_matched_are_exported_and_once_for_all_ranks(any_optap, cubins):
    body = f"cuda.module({str(cubins['fill'])!r})\n" + launching(cubins, ("small", "tuned"))
    (any_optap.folder / "rank.py").write_text(cuda_job(body))
    use_standin(any_optap)
    ranks = f"for rank in 0 1; do RANK=$rank WORLD_SIZE=2 {sys.executable} rank.py; done"
    any_optap.run(["sh", "-c", ranks])
    any_optap("convert", any_optap.capture, "--to", "et", "-o", "out")
    first, second = sorted(any_optap.folder.glob("out/rank-*_resources/*.cubin"))
    assert first.read_bytes() == cubins["small"].read_bytes()
    assert first.samefile(second)


def test_a_burst_of_modules_just_before_exit_is_stored(any_optap):
    body = "for number in range(600): cuda.load_bytes(b'%d' % number * 1000)"
    assert trace(any_optap, body).gpu["cubins"] == 600


def test_occupancy_and_its_limit_follow_the_resources(any_optap):
    # An H100 multiprocessor has 64 warps, 32 blocks, 65,536 registers and 228 KiB.
    expected = {
        (32, 1024, 0): (2, 1, ["warps", "registers"]),
        (16, 1024, 0): (2, 1, ["warps"]),
        (128, 256, 0): (2, 0.25, ["registers"]),
        (64, 256, 100_000): (2, 0.25, ["shared memory"]),
        (16, 32, 0): (32, 0.5, ["blocks"]),
    }
    body = f"""
        for registers, threads, shared in {list(expected)}:
            cuda.launch(cuda.kernel("k", registers), block=(threads, 1, 1), shared=shared)
        cuda.synchronize()
    """
    assert {
        (row["registers"], row["block"][0], row["dynamic_shared_bytes"]): (
            row["resident_blocks"],
            row["occupancy"],
            row["limited_by"],
        )
        for row in trace(any_optap, body).kernel_table()
    } == expected


def test_a_device_of_the_future_has_no_occupancy(any_optap):
    before = "cuda.describe(dict(id=0, name='Next', totalGlobalMem=1, computeMajor=42))"
    (row,) = trace(any_optap, "run('k')", before=before).kernel_table()
    assert row["occupancy"] is None

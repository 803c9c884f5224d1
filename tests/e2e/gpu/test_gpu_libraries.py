"""Which CUPTI optap takes, and what happens when there is no usable one."""

import os
import shutil
import sys

import pytest
from gpu_support import (
    REAL_CUPTI,
    VERSIONS,
    GpuRun,
    age_driver,
    build_library,
    cuda_job,
    standin,
    trace,
    use_standin,
)

both_versions = pytest.mark.parametrize("version", VERSIONS)
NUMBERS = {12: 22, 13: 130001}


# Hides the machine's own toolkit from the loader.
AUDITOR = """
    #include <cstring>
    extern "C" unsigned la_version(unsigned version) { return version; }
    extern "C" const char* la_objsearch(const char* path, void*, unsigned) {
      return path[0] == '/' && strstr(path, "libcupti") && !strstr(path, FOLDER) ? nullptr : path;
    }
"""


def search(optap, before=""):
    """Runs a job that does not say where CUPTI is, in an empty Python environment."""
    auditor = build_library(optap, "auditor.so", AUDITOR, f'-DFOLDER="{optap.folder}"')
    optap.execute([optap.python, "-m", "venv", "--without-pip", "env"])
    optap.python = optap.folder / "env/bin/python"
    use_standin(optap)
    del optap.environment["OPTAP_CUPTI"]
    optap.environment |= {"HOME": str(optap.folder), "LD_AUDIT": str(auditor)}
    return GpuRun(optap, optap.run(cuda_job("run('k')", before)))


def install(version, folder):
    folder.mkdir(parents=True)
    return shutil.copy(standin.cupti(version), folder)


def taken(run):
    (process,) = run.summary["processes"]
    return process["cupti"] and os.path.realpath(process["cupti"])


def packages(optap):
    return optap.folder / f"env/lib/python3.{sys.version_info.minor}/site-packages"


@both_versions
def test_the_jobs_packages_come_before_the_toolkit(any_optap, version):
    wheel = {12: "nvidia/cuda_cupti/lib", 13: "nvidia/cu13/lib"}[version]
    expected = install(version, packages(any_optap) / wheel)
    install(13, any_optap.folder / "cuda/extras/CUPTI/lib64")
    any_optap.environment["CUDA_HOME"] = str(any_optap.folder / "cuda")
    run = search(any_optap)
    assert taken(run) == expected
    assert run.summary["processes"][0]["cupti_version"] == NUMBERS[version]
    assert run.names("kernel") == ["k"]


def test_a_loaded_copy_comes_before_the_jobs_packages(any_optap):
    install(13, packages(any_optap) / "nvidia/cu13/lib")
    loaded = install(12, any_optap.folder / "elsewhere")
    assert taken(search(any_optap, f"ctypes.CDLL({loaded!r})")) == loaded


def test_the_toolkit_is_the_last_resort(any_optap):
    expected = install(12, any_optap.folder / "cu[d]a/extras/CUPTI/lib64")
    any_optap.environment["CUDA_HOME"] = str(any_optap.folder / "cu[d]a")
    assert taken(search(any_optap)) == expected


def test_without_cupti_the_capture_says_what_to_install(any_optap):
    run = search(any_optap)
    assert taken(run) is None
    assert "nvidia-cuda-cupti" in run.gpu["reason"]


@pytest.mark.parametrize(
    ("library", "reason"), [("/no/libcupti.so", "cannot be loaded"), ("libm.so.6", "lacks cupti")]
)
def test_an_override_that_is_no_cupti_is_reported(any_optap, library, reason):
    use_standin(any_optap)
    any_optap.environment["OPTAP_CUPTI"] = library
    assert reason in GpuRun(any_optap, any_optap.run(cuda_job("run('k')"))).gpu["reason"]


def test_a_cupti_older_than_cuda_12_is_refused_and_a_newer_one_is_used(any_optap):
    assert "older than" in trace(any_optap, "run('k')", 12, cupti_version=17).gpu["reason"]
    assert trace(any_optap, "run('k')", cupti_version=140000).names("kernel") == ["k"]


def test_a_cupti_newer_than_the_driver_is_never_called(any_optap):
    log = any_optap.folder / "calls"
    use_standin(any_optap, 13, log=log)
    age_driver(any_optap)
    assert "driver is older" in GpuRun(any_optap, any_optap.run(cuda_job("run('k')"))).gpu["reason"]
    assert "cupti" not in log.read_text()

    any_optap.environment["OPTAP_CUPTI"] = str(standin.cupti(12))
    assert GpuRun(any_optap, any_optap.run(cuda_job("run('k')"))).names("kernel") == ["k"]


@both_versions
def test_the_real_cupti_loads_and_its_refusal_is_reported(any_optap, version):
    use_standin(any_optap)
    any_optap.environment["OPTAP_CUPTI"] = str(REAL_CUPTI[version])
    run = GpuRun(any_optap, any_optap.run(cuda_job("run('k'); time.sleep(0.15); print('done')")))
    assert run.stdout == "done\n"
    assert run.summary["processes"][0]["cupti_version"] == NUMBERS[version]
    assert "cuptiSubscribe failed with CUPTI_ERROR_" in run.gpu["reason"]


def test_a_job_that_never_starts_cuda_gets_no_cupti_and_no_thread(any_optap):
    use_standin(any_optap)
    job = """
        import ctypes, os
        ctypes.CDLL("libcuda.so.1")
        print("libcupti" in open("/proc/self/maps").read(), len(os.listdir("/proc/self/task")))
    """
    assert any_optap.run(job).stdout == "False 1\n"

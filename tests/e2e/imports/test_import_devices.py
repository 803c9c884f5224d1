"""An import says of a device only what its trace says."""

import json

import pytest
from chakra_support import graph_of
from import_support import exported, give, kineto, launch, launches, span, warnings
from report_support import Report

A100 = {"id": 0, "name": "NVIDIA A100", "computeMajor": 8, "computeMinor": 0, "numSms": 108}
A100 |= {"maxThreadsPerBlock": 1024, "maxThreadsPerMultiprocessor": 2048, "warpSize": 32}
A100 |= {"regsPerBlock": 65536, "regsPerMultiprocessor": 65536, "sharedMemPerBlock": 49152}
A100 |= {"sharedMemPerMultiprocessor": 167936, "sharedMemPerBlockOptin": 166912}

# Each arg of Kineto's, with a value and the field that has it in the summary.
RESOURCES = {
    "grid": ([2, 1, 1], "grid"),
    "block": ([64, 1, 1], "block"),
    "registers per thread": (32, "registers"),
    "shared memory": (0, "dynamic_shared_bytes"),
}


def with_kernel(optap, told, device=A100):
    args = {key: RESOURCES[key][0] for key in told}
    kernel = span("gemm", 1050, 100, "kernel", 0, 7, correlation=1, **args)
    return give(optap, kineto([kernel, *launch(0)[1:]], deviceProperties=[device]))


@pytest.mark.parametrize("untold", [[], *([key] for key in RESOURCES), list(RESOURCES)], ids=str)
def test_a_resource_that_the_trace_does_not_tell_is_unknown(any_optap, untold):
    (row,) = with_kernel(any_optap, RESOURCES.keys() - untold).summary()["gpu"]["top_kernels"]
    kernel = exported(any_optap).named("gemm")
    for key, (value, field) in RESOURCES.items():
        assert row[field] == kernel.get(key) == (None if key in untold else value)
    assert (row["occupancy"] is None) == bool(untold)
    assert row["local_bytes"] is row["cluster"] is None
    (line,) = [
        one
        for one in any_optap("summary", "trace.json").stdout.splitlines()
        if one.endswith("gemm")
    ]
    assert line.count("?") == len(set(untold) - {"grid"})


def test_nvidias_calculator_is_not_asked_about_a_device_of_amd(any_optap):
    device = A100 | {"name": "AMD Instinct MI250X", "computeMajor": 9, "warpSize": 64}
    (row,) = with_kernel(any_optap, RESOURCES, device).summary()["gpu"]["top_kernels"]
    assert (row["registers"], row["occupancy"]) == (32, None)


def test_a_device_and_a_copy_have_only_the_figures_that_are_told(any_optap):
    device = {"id": 0, "name": "AMD Radeon Graphics", "warpSize": 64}
    copy = span("CopyHostToDevice", 1300, 5, "gpu_memcpy", 0, 7, correlation=9)
    give(any_optap, kineto([*launch(0), copy], deviceProperties=[device]))
    assert exported(any_optap).file["deviceProperties"] == [device]
    assert "tensor_size" not in graph_of(any_optap).named("CopyHostToDevice").attrs


def without_kernels(category):
    """Steps whose kernels are of that category, or are missing."""
    events = [one | {"cat": category} if one["cat"] == "kernel" else one for one in launches(6)]
    return [one for one in events if one["cat"]]


@pytest.mark.parametrize(
    ("category", "words"),
    [
        ("mtia_ccp_events", "does not read the trace's MTIA events"),
        ("xpu_scope_profiler", "does not read the trace's XPU events"),
        ("cuda_profiler_range", "does not read the trace's cuda_profiler_range events"),
        (None, "has launches, but not the work"),
    ],
)
def test_work_that_is_not_read_is_not_called_none(any_optap, category, words):
    gpu = give(any_optap, kineto(without_kernels(category))).summary()["gpu"]
    assert not gpu["traced"]
    assert words in gpu["reason"]
    assert words in any_optap("summary", "trace.json").stdout


def idle_findings(summary):
    return [one for one in summary["findings"] if one["kind"] == "gpu_idle"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (kineto([*launches(6), span("pe_exec", 1200, 5000, "mtia_ccp_events", 0, 7)]), "MTIA"),
        (kineto([*launches(6), span("gemm", 0, 0, "kernel", 0, 7)]), "GPU work without usable"),
        (json.dumps(launches(6)).encode()[:-1], "may lack GPU work"),
    ],
    ids=["unread", "untimed", "cut off"],
)
def test_a_device_whose_work_is_known_in_part_is_not_found_idle(any_optap, content, words):
    assert idle_findings(give(any_optap, kineto(launches(6))).summary())
    summary = give(any_optap, content).summary()
    assert not idle_findings(summary)
    assert words in warnings(summary)


def test_the_report_shows_no_resource_that_is_unknown(any_optap, browser):
    browser.open(Report(with_kernel(any_optap, [])).path)
    browser.click("#kernels .apart + * tbody tr")
    shown = browser.text("#kernels")
    assert "gemm" in shown
    assert not {"Grid", "Block", "Registers", "Shared", "null", "NaN"} & set(shown.split())
    browser.check_quiet()

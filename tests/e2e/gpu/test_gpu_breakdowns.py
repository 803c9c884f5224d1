"""On real traces, a GPU's time is broken down as HolisticTraceAnalysis does it."""

import json

import pytest
from findings_support import check_findings
from gpu_support import CALLS, WORK, Timeline
from support import real_trace

TRACES = [
    *("alexnet", "event-sync", "triton", "nccl", "graph-launches", "rocm"),
    *("two-ranks/rank-0", "two-ranks/rank-1"),
]


def summary_of(optap, name):
    optap.capture = real_trace(f"{name}.json.gz")
    return optap.summary()


def oracle_for(optap):
    """It would leave out the last step, count waits as work, and round to microseconds.

    So it gets only the work and its calls, with nanoseconds in the place of microseconds.
    """
    from hta.trace_analysis import TraceAnalysis

    original = Timeline(optap.capture)
    spans = original.of(*WORK, *CALLS)
    events = [
        {key: span[key] for key in ("ph", "cat", "name", "pid", "tid", "args")}
        | {"ts": span["begin"] - spans[0]["begin"], "dur": span["end"] - span["begin"]}
        for span in spans
    ]
    (optap.folder / "work.json").write_text(json.dumps({"traceEvents": events}, default=float))
    return TraceAnalysis(trace_files={0: "work.json"}, trace_dir=str(optap.folder))


@pytest.mark.parametrize("name", TRACES)
def test_a_real_trace_is_broken_down_alike(any_optap, name):
    summary = summary_of(any_optap, name)
    check_findings(summary)
    (device,) = summary["gpu"]["devices"]
    oracle = oracle_for(any_optap)

    times = oracle.get_temporal_breakdown(visualize=False).iloc[0]
    assert device["idle_ns"] == times["idle_time(us)"]
    assert device["compute_ns"] == times["compute_time(us)"]
    assert device["communication_ns"] + device["memory_ns"] == times["non_compute_time(us)"]
    assert device["busy_ns"] + device["idle_ns"] == times["kernel_time(us)"]

    _, kernels = oracle.get_gpu_kernel_breakdown(
        visualize=False, num_kernels=9999, duration_ratio=1, include_memory_kernels=False
    )
    totals = [kernel["total_ns"] for kernel in summary["gpu"]["top_kernels"]]
    assert sum(totals) == kernels["sum (us)"].sum()

    hidden = device["hidden_communication_ns"]
    communication = hidden + device["communication_ns"]
    assert bool(communication) == ("COMMUNICATION" in set(kernels.kernel_type))
    if communication:
        overlap = oracle.get_comm_comp_overlap(visualize=False)["comp_comm_overlap_pctg"].item()
        assert 100 * hidden / communication == pytest.approx(overlap, abs=0.01)


def test_a_trace_without_times_has_no_findings_and_no_rates(any_optap):
    summary = summary_of(any_optap, "resnet.et")
    assert not summary["findings"]
    (convolution,) = [op for op in summary["top_ops"] if op["name"] == "aten::convolution"]
    assert convolution["flops"] > 0
    assert convolution["flops_per_second"] is None
    assert "Findings" not in any_optap("summary", any_optap.capture).stdout

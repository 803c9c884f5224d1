"""Real traces go through the stand-in, the preload, the collector and the export unchanged."""

import json
from collections import Counter

import pytest
from gpu_support import CALLS, WORK, GpuRun, Timeline, use_standin
from support import E2E, real_trace

TRACES = [
    ("alexnet", 12),
    ("event-sync", 13),
    ("triton", 12),
    ("nccl", 13),
    ("graph-launches", 13),
    ("two-ranks/rank-0", 12),
    ("two-ranks/rank-1", 13),
]
REPLAYED = (*WORK, *CALLS, "cuda_sync")
KEPT = (
    *("correlation", "cat", "name", "tid", "dur", "cbid", "device", "context", "stream", "bytes"),
    *("grid", "block", "registers per thread", "shared memory", "cuda_sync_kind"),
    *("wait_on_stream", "wait_on_cuda_event_record_corr_id", "wait_on_cuda_event_id"),
)


def read_original(path):
    """An older Kineto wrote the stream -1 as unsigned, and could not name call 409."""
    original = Timeline(path)
    for span in original.of("cuda_sync"):
        if span["stream"] == 2**32 - 1:
            span["stream"] = span["args"]["stream"] = -1
    for span in original.of(*CALLS):
        if span["cbid"] == 409:
            span["name"] = "cudaStreamGetCaptureInfo_v2"
    return original


def facts(timeline, shift):
    rows = [(span["begin"] + shift, *map(span.get, KEPT)) for span in timeline.of(*REPLAYED)]
    return sorted(rows, key=lambda row: row[:4])


def write_replayed_part(original, path):
    """With the original's steps, HolisticTraceAnalysis would leave some of its work out."""
    keys = ("ph", "cat", "name", "pid", "tid", "ts", "dur", "args")
    events = [{key: span[key] for key in keys} for span in original.of(*REPLAYED)]
    path.write_text(json.dumps(original.file | {"traceEvents": events}, default=float))
    return path


def breakdowns(path):
    from hta.trace_analysis import TraceAnalysis

    analysis = TraceAnalysis(trace_files={0: path.name}, trace_dir=str(path.parent))
    by_type, by_kernel = analysis.get_gpu_kernel_breakdown(
        visualize=False, num_kernels=9999, duration_ratio=1
    )
    tables = [
        by_type,
        by_kernel,
        analysis.get_temporal_breakdown(visualize=False),
        analysis.get_idle_time_breakdown(visualize=False)[0],
        analysis.get_cuda_kernel_launch_stats(visualize=False)[0],
    ]
    assert not any(table.empty for table in tables[:4])
    return [
        Counter(table.round(3).fillna(0).itertuples(index=False, name=None)) for table in tables
    ]


@pytest.mark.parametrize(("name", "version"), TRACES)
def test_a_real_trace_is_reproduced(any_optap, name, version):
    path = real_trace(f"{name}.json.gz")
    use_standin(any_optap, version, shuffle=1, buffer_records=1000)
    run = GpuRun(any_optap, any_optap.run([any_optap.python, E2E / "jobs/gpu_replay.py", path]))
    original = read_original(path)

    assert not run.summary["kinds"]
    assert facts(run, 0) == facts(original, int(run.stdout))
    for device in original.file.get("deviceProperties", []):
        assert run.file["deviceProperties"][device["id"]].items() >= device.items()
    part = write_replayed_part(original, any_optap.folder / "original.json")
    assert breakdowns(run.path) == breakdowns(part)

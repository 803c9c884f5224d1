"""--memory, against torch's own profiler in the same process."""

import json

import pytest
from support import wait_until
from window_support import Puppet

MEBIBYTE = 1 << 20


def changes(events):
    found = sorted(
        (event for event in events if event["name"] == "[memory]"), key=lambda e: e["ts"]
    )
    return [event["args"] for event in found]


def test_allocations_equal_those_of_torchs_profiler(optap):
    job = """
        import torch
        model = torch.nn.Linear(8, 8)
        with torch.profiler.profile(profile_memory=True) as profile:
            model(torch.ones(4, 8)).relu().sum().backward()
        profile.export_chrome_trace("own.json")
    """
    optap.run(job, "--memory")
    theirs = changes(json.loads((optap.folder / "own.json").read_text())["traceEvents"])
    ours = changes(optap.export().events)
    keys = ("Addr", "Bytes", "Device Type", "Device Id")
    inside = ours[2 : 2 + len(theirs)]
    assert len(theirs) > 10
    assert [[one[key] for key in keys] for one in inside] == [
        [one[key] for key in keys] for one in theirs
    ]
    before = ours[1]["Total Allocated"]
    assert before == (8 * 8 + 8) * 4
    assert [one["Total Allocated"] - before for one in inside] == [
        one["Total Allocated"] for one in theirs
    ]


def test_the_peak_names_the_lines_that_hold_it_on_any_thread(optap):
    job = f"""
        import threading, torch
        def block(size):
            return dict(size=(size * {MEBIBYTE},), dtype=torch.uint8)
        gone = torch.empty(**block(5))
        del gone
        kept = [torch.empty(**block(2))]
        def work():
            kept.append(torch.empty(**block(3)))
            torch.empty(**block(4))
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        kept.clear()
        later = torch.empty(**block(1))
    """
    optap.run(job, "--memory")
    (peak,) = optap.summary()["memory"]
    assert (peak["device"], peak["peak_bytes"]) == ("cpu", 9 * MEBIBYTE)
    assert [(row["line"], row["bytes"] / MEBIBYTE) for row in peak["lines"]] == [
        (10, 4),
        (9, 3),
        (7, 2),
    ]
    assert "at the peak of 9.00 MiB on cpu" in optap("summary", optap.capture).stdout

    export = optap.export()
    (made,) = [one for one in changes(export.events) if one["Bytes"] == 3 * MEBIBYTE]
    assert export.nodes[made["External id"]]["name"] == "aten::empty"
    assert made["Source"].endswith("job.py:9")


@pytest.mark.slow
def test_a_device_allocator_is_seen_with_its_own_totals(optap):
    # No GPU is needed to call the function that CUDA's caching allocator reports through.
    job = """
        import ctypes, torch
        report = ctypes.CDLL(None)._ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE
        report.argtypes = [ctypes.c_int64] * 4 + [ctypes.c_uint16]
        cuda_1 = 0x0101
        report(4096, 512, 1536, 2 << 20, cuda_1)
        report(4096, -512, 1024, 2 << 20, cuda_1)
    """
    optap.run(job, "--memory")
    keys = ("Bytes", "Total Allocated", "Total Reserved", "Device Type", "Device Id")
    assert [[one[key] for key in keys] for one in changes(optap.export().events)] == [
        [512, 1536, 2 << 20, 1, 1],
        [-512, 1024, 2 << 20, 1, 1],
    ]
    assert optap.summary()["memory"][0]["device"] == "cuda:1"


@pytest.mark.slow
def test_nothing_is_recorded_unless_asked(any_optap):
    any_optap.run("import torch; torch.ones(9)")
    assert changes(any_optap.export().events) == any_optap.summary()["memory"] == []


@pytest.mark.slow
def test_a_tensor_that_moves_to_shared_memory_is_still_held(any_optap):
    any_optap.run("import torch; x = torch.ones(1000).share_memory_(); torch.ones(9)", "--memory")
    found = changes(any_optap.export().events)
    assert [one["Total Allocated"] for one in found[:4]] == [4000, 8000, 4000, 4036]


STEPS = f"""
    import torch
    kept, passing = (torch.empty(size * {MEBIBYTE}, dtype=torch.uint8) for size in (64, 16))
    def train(steps):
        for _ in range(steps):
            with torch.profiler.record_function("turn"):
                torch.empty(8 * {MEBIBYTE}, dtype=torch.uint8)
"""


def peak_of(optap, *options):
    """In MiB: the peak, what was allocated before its window, and what each line held."""
    (peak,) = optap.summary(*options)["memory"]
    assert not peak["is_partial"]
    sizes = [peak["peak_bytes"], peak["earlier_bytes"], *(row["bytes"] for row in peak["lines"])]
    return [size / MEBIBYTE for size in sizes]


def test_the_peak_of_a_window_includes_what_was_allocated_before_it(any_optap):
    job = Puppet.start(any_optap, "--paused", first=STEPS)
    assert peak_of(job.record("del passing; train(1)", "--memory")) == [80, 80]
    window = job.record(f"train(2); held = torch.empty({MEBIBYTE}, dtype=torch.uint8)", "--memory")
    assert peak_of(window) == [72, 64, 8]
    assert "64.0 MiB" in window("summary", window.capture).stdout.partition("peak of 72.0 MiB")[2]
    job("del held")
    job.record("train(1); [torch.empty_like(kept), torch.empty_like(kept)]", "--memory")
    job.end()
    assert peak_of(any_optap) == [192, 64, 128]


@pytest.mark.slow
def test_a_flight_recorders_peak_includes_what_it_has_deleted_the_allocation_of(any_optap):
    job = Puppet.start(any_optap, "--memory", "--keep-last", "256K", first=STEPS)
    job("del passing")
    first = wait_until(lambda: min(any_optap.capture.rglob("*.segment"), default=None))
    wait_until(lambda: job("train(2000)") or not first.exists())
    job.end()
    assert peak_of(any_optap) == [72, 64, 8]


def test_an_imported_peak_is_true_for_a_gpu_and_called_partial_for_the_cpu(any_optap):
    def change(time, address, size, total, device):
        args = {"Addr": address, "Bytes": size, "Total Allocated": total, "Device Type": device}
        return {"ph": "i", "name": "[memory]", "pid": 1, "tid": 1, "ts": time, "args": args}

    op = {"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": 1, "tid": 1, "ts": 1, "dur": 9}
    events = [op, change(2, 64, -900, 100, 1), change(3, 128, 50, 150, 1), change(4, 64, 7, 9, 0)]
    any_optap.capture = any_optap.folder / "theirs.json"
    any_optap.capture.write_text(json.dumps({"traceEvents": events}))
    peaks = [(one["peak_bytes"], one["is_partial"]) for one in any_optap.summary()["memory"]]
    assert peaks == [(1000, False), (7, True)]
    assert "peak of at least 7 B" in any_optap("summary", any_optap.capture).stdout

"""Whatever fails, the job runs on and the capture states its loss."""

import os
import resource
import shutil
import signal

import pytest
from fault_support import counted, losses, messages, with_own_mounts
from support import PATIENCE, collector_of, state_of, wait_until

pytestmark = pytest.mark.faults

# Each line of input asks for so many ops.
ON_DEMAND = """
    import sys, torch
    x, one = torch.zeros(1), torch.ones(1)
    with torch.profiler.record_function("all"):
        for line in sys.stdin:
            for _ in range(int(line)):
                x.add_(one)
            print(int(x.item()), flush=True)
"""
MANY = 400_000


def ask(launcher, ops):
    print(ops, file=launcher.stdin, flush=True)
    return int(launcher.stdout.readline())


def finish(launcher):
    errors = launcher.communicate(timeout=PATIENCE)[1]
    assert launcher.returncode == 0
    return errors


def ops_in_whole_run(asks, additions):
    """Set-up is 7 ops with the range, and each item() is 2."""
    return 7 + 2 * asks + additions


def test_a_job_killed_with_its_whole_group_leaves_every_op(any_optap):
    launcher = any_optap.start(ON_DEMAND, start_new_session=True)
    ask(launcher, 5000)
    collector = collector_of(launcher)
    os.killpg(launcher.pid, signal.SIGKILL)
    wait_until(lambda: not state_of(collector))
    export = any_optap.export()
    assert len(export.spans_named("aten::add_")) == 5000
    assert [span["name"] for span in export.spans if span["args"].get("unfinished")] == ["all"]


def test_a_stopped_collector_costs_ops_that_are_all_counted(any_optap):
    launcher = any_optap.start(ON_DEMAND)
    ask(launcher, 10)
    collector = collector_of(launcher)
    os.kill(collector, signal.SIGSTOP)
    assert ask(launcher, 60_000) == 60_010
    os.kill(collector, signal.SIGCONT)
    wait_until(lambda: any_optap.summary()["ops"] > 1000)
    ask(launcher, 10)
    assert "because the collector fell behind" in finish(launcher)

    summary, export = any_optap.summary(), any_optap.export()
    assert summary["kinds"] - {"arguments"} == {"dropped"}
    assert summary["ops"] + summary["dropped_ops"] == ops_in_whole_run(3, 60_020)
    gaps = [
        event["args"]["dropped ops"] for event in export.events if event["name"] == "ops dropped"
    ]
    assert sum(gaps) == summary["dropped_ops"] > 0
    assert export.ancestors(export.nodes_named("aten::item")[-1]) == ["all"]
    first, *_, last = (node["inputs"]["values"][0][0] for node in export.nodes_named("aten::add_"))
    assert first != last  # Nothing shows that it is still the same tensor.


@pytest.mark.slow
def test_a_collector_that_stays_stopped_does_not_hold_up_the_exit(any_optap):
    launcher = any_optap.start(ON_DEMAND)
    os.kill(collector_of(launcher), signal.SIGSTOP)
    ask(launcher, 60_000)
    finish(launcher)
    summary = any_optap.summary()
    assert summary["ops"] + summary["dropped_ops"] == ops_in_whole_run(1, 60_000)


def test_a_killed_collector_leaves_what_it_had_flushed(any_optap):
    launcher = any_optap.start(ON_DEMAND)
    ask(launcher, 1000)
    wait_until(lambda: any_optap.summary()["calls"]["aten::add_"] == 1000)
    os.kill(collector_of(launcher), signal.SIGKILL)
    assert ask(launcher, MANY) == MANY + 1000
    assert "the collector has died" in finish(launcher)
    assert any_optap.summary()["kinds"] == {"incomplete", "unfinished"}
    assert len(any_optap.export().spans_named("aten::add_")) == 1000


def assert_storing_stopped(optap, result, reason):
    assert result.stdout == f"{MANY}\n"
    assert reason in result.stderr
    summary = optap.summary()
    assert any(
        problem["kind"] == "stopped" and reason in problem["message"]
        for problem in summary["problems"]
    )
    assert summary["ops"] + summary["unstored_ops"] + summary["dropped_ops"] == ops_in_whole_run(
        1, MANY
    )
    assert summary["unstored_ops"] > 0
    return summary


@pytest.mark.slow
def test_ops_dropped_after_storing_has_stopped_are_counted(any_optap):
    launcher = any_optap.start(ON_DEMAND, "--min-free", "100000T")
    os.kill(collector_of(launcher), signal.SIGSTOP)
    ask(launcher, 60_000)
    assert "because the collector fell behind" in finish(launcher)
    summary = any_optap.summary()
    assert (summary["ops"], summary["unstored_ops"]) == (0, ops_in_whole_run(1, 60_000))


def assert_both_ends_are_held(optap, result, reason):
    assert result.stdout == f"{MANY}\n"
    assert reason in result.stderr
    summary = optap.summary()
    assert losses(summary) == {"evicted"}
    assert reason in messages(summary, "evicted")[0]
    assert (summary["calls"]["aten::zeros"], summary["calls"]["aten::item"]) == (1, 1)
    assert counted(summary) == ops_in_whole_run(1, MANY)
    return summary


@pytest.mark.slow
def test_the_size_cap_holds(any_optap):
    result = any_optap.run(ON_DEMAND, "--max-size", "100k", input=f"{MANY}\n")
    summary = assert_both_ends_are_held(any_optap, result, "size cap of 100 KiB")
    assert 50 << 10 < summary["capture_bytes"] <= 100 << 10


@pytest.mark.slow
def test_an_export_at_the_end_of_a_run_leaves_the_reserve_free(any_optap):
    result = on_small_disk(
        any_optap, '"$@"', "--min-free", "63M", "--to", "et", size="64m", ops=9999
    )
    assert "no export: the disk is nearly full" in result.stderr
    assert not [path for path in (any_optap.capture / "et").rglob("*") if path.is_file()]
    assert any_optap.summary()["calls"]["aten::add_"] == 9999


@pytest.mark.slow
def test_the_free_space_reserve_holds(any_optap):
    result = any_optap.run(ON_DEMAND, "--min-free", "100000T", input=f"{MANY}\n")
    assert assert_storing_stopped(any_optap, result, "nearly full")["ops"] == 0


@pytest.mark.slow
def test_a_file_size_limit_stops_only_the_storing(any_optap):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200 << 10, 200 << 10))

    result = any_optap.run(ON_DEMAND, input=f"{MANY}\n", preexec_fn=limit)
    assert assert_storing_stopped(any_optap, result, "File too large")["ops"] > 1000


def on_small_disk(optap, script, *options, size="256k", ops=MANY):
    """Runs a shell script with a small file system on cap, and copies that out afterwards."""
    optap.capture.mkdir()
    script = f"mount -t tmpfs -o size={size} none cap && {script} && cp -r cap saved"
    command = with_own_mounts(script, optap.traced(ON_DEMAND, *options))
    result = optap.execute(command, input=f"{ops}\n")
    optap.capture = optap.folder / "saved"
    return result


@pytest.mark.parametrize(("reserve", "reason"), [(0, "disk is full"), (96, "nearly full")])
def test_a_disk_that_fills_up_keeps_the_end_of_the_run(any_optap, reserve, reason):
    result = on_small_disk(any_optap, '"$@"', "--min-free", f"{reserve}K")
    summary = assert_both_ends_are_held(any_optap, result, reason)
    assert summary["capture_bytes"] <= (256 - reserve) << 10


@pytest.mark.slow
def test_a_disk_that_is_full_from_the_start_lets_the_job_run(any_optap):
    result = on_small_disk(any_optap, '{ cat /dev/zero > cap/filler; "$@"; }')
    assert result.stdout == f"{MANY}\n"
    assert "No space left on device; the job runs untraced" in result.stderr


@pytest.mark.parametrize("limit", ["RLIMIT_FSIZE", "RLIMIT_NOFILE"])
@pytest.mark.slow
def test_a_thread_that_gets_no_ring_runs_on_and_the_capture_says_so(any_optap, limit):
    result = any_optap.run(f"""
        import resource, threading, torch
        resource.setrlimit(resource.{limit}, (3, 3))
        thread = threading.Thread(target=lambda: print(torch.ones(2).sum().item()))
        thread.start(), thread.join()
    """)
    assert result.stdout == "2.0\n"
    assert any_optap.summary()["kinds"] == {"untraced"}


@pytest.mark.slow
def test_a_job_that_never_loads_torch_gets_an_explanation(any_optap):
    assert "no process of the job loaded PyTorch" in any_optap.run(["true"], "--to", "et").stderr
    assert "no process of the job loaded PyTorch" in any_optap("summary", "cap").stdout
    refused = any_optap("convert", "cap", "--to", "kineto", "-o", "out", status=1)
    assert "nothing to export: no process of the job loaded PyTorch" in refused.stderr
    assert "loaded PyTorch and ran none" in any_optap.run("import torch").stderr


@pytest.mark.slow
def test_a_damaged_capture_gives_what_is_intact_and_names_the_file(any_optap):
    any_optap.run(ON_DEMAND, "--max-size", "1M", input="20000\n")
    whole = any_optap.summary()["ops"]
    original = any_optap.capture.rename(any_optap.folder / "original")

    def flip(data):
        return data[: len(data) * 3 // 4] + b"\xff\x00" + data[len(data) * 3 // 4 + 2 :]

    for pattern, damage, keeps_all in [
        ("*.segment", lambda data: data[: len(data) * 3 // 4], False),
        ("*.segment", flip, False),
        ("*.segment", lambda data: data + bytes(100), True),
        ("journal", lambda data: data[:20], True),
        ("journal", None, True),
    ]:
        shutil.rmtree(any_optap.capture, ignore_errors=True)
        (path,) = shutil.copytree(original, any_optap.capture).rglob(pattern)
        if damage:
            path.write_bytes(damage(path.read_bytes()))
        else:
            path.unlink()
        summary = any_optap.summary()
        assert summary["problems"][0]["kind"] == "damaged"
        assert path.name in summary["problems"][0]["message"]
        assert summary["ops"] == whole if keeps_all else whole // 4 < summary["ops"] < whole
        assert len(any_optap.export().spans) == summary["ops"]

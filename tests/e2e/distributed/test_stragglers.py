"""What comes of matching collectives: stragglers, hangs and one clock for all hosts."""

import os
import signal
import time
from collections import defaultdict

import pytest
from distributed_support import forked_ranks
from gpu_support import build_library
from report_support import Report
from support import nanoseconds, state_of, wait_until

MS = 1_000_000

# Rank 2 holds up rank 3 in their own group, so both are late for the world's.
SLOW = """
    def main(rank):
        pair = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])][rank // 2]
        for step in range(10):
            time.sleep(0.3 * (rank == 2))
            dist.all_reduce(torch.ones(8), group=pair)
            dist.all_reduce(torch.ones(8))
"""

HUNG = """
    library = torch.library.Library("job", "DEF")
    library.define("load(Tensor tensor) -> Tensor")
    library.impl("load", lambda tensor: time.sleep(1000), "CPU")
    load = torch.ops.job.load
    def next_batch():
        with record_function("input"):
            load(torch.ones(1))
    def main(rank):
        open(f"pid-{rank}", "w").write(str(os.getpid()))
        for step in range(5):
            if step == 3 and rank == 1:
                next_batch()
            if step == 3 and rank == 3:
                torch.ones(1).cos()
                dist.recv(torch.ones(1), 1)
            if step == 3 and rank == 4:
                torch.ones(1).sin()
                time.sleep(1000)
            dist.all_reduce(torch.ones(8))
"""

TIMED_OUT = """
    def main(rank):
        hasty = [dist.new_group(timeout=datetime.timedelta(seconds=1000)) for _ in range(2)]
        for group, seconds in zip(hasty, (3, 0.2)):
            dist.barrier(group)
            dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=seconds), group)
        calls = [lambda: dist.all_reduce(torch.ones(1), group=hasty[0]), lambda: None]
        others = [lambda: dist.broadcast(torch.ones(1), 1, hasty[1]),
                  lambda: dist.reduce(torch.ones(0), 1, group=hasty[1])]
        for call in (calls[rank], others[rank]):
            try:
                call()
            except RuntimeError:
                pass
            dist.barrier()
"""

# The last node meets only the second.
CHAINED = """
    def main(rank):
        groups = [dist.new_group(ranks) for ranks in ([0, 1, 2], [2, 3])]
        for step in range(20):
            time.sleep(0.2 * (rank == 2))
            for group, is_member in zip(groups, (rank < 3, rank >= 2)):
                if is_member:
                    dist.all_reduce(torch.ones(8), group=group)
"""

SKEWED_CLOCK = """
    #include <cerrno>
    #include <cstdlib>
    #include <cstring>
    #include <ctime>
    #include <sys/syscall.h>
    #include <unistd.h>
    extern "C" int clock_gettime(clockid_t clock, timespec* time) {
      const long result = syscall(SYS_clock_gettime, clock, time);
      if (clock == CLOCK_REALTIME && strncmp(program_invocation_short_name, "optap", 5) == 0)
        time->tv_sec += atoi(getenv("SKEW"));
      return result;
    }
"""


def reductions(exports):
    """For each group and sequence number, when each rank's work began and ended."""
    times = defaultdict(dict)
    for rank, export in exports.items():
        for span in export.spans_named("gloo:all_reduce"):
            times[span["args"]["Process Group Name"], span["args"]["Seq"]][rank] = nanoseconds(span)
    return times


def test_the_straggler_is_named_and_not_the_rank_that_it_holds_up(any_optap, request):
    any_optap.run(forked_ranks(SLOW, 4))
    job = any_optap.summary()["job"]
    assert job["straggler"]["rank"] == 2
    assert job["straggler"]["others_waited_ns"] > 10 * 300 * MS * 0.7
    assert (job["matched_collectives"], job["hangs"]) == (30, [])
    assert job["clocks"] == [
        {"host": os.uname().nodename, "ranks": [0, 1, 2, 3], "shift_ns": 0, "error_ns": 0}
    ]
    waited = defaultdict(int)
    for times in reductions(any_optap.exports()).values():
        for rank, (begin, _) in times.items():
            waited[rank] += max(times.values())[0] - begin
    for row in job["waits"]:
        assert row["waited_ns"] == pytest.approx(waited[row["rank"]], abs=1000)
    others = (sum(waited.values()) - waited[2]) / 3
    assert job["straggler"]["others_waited_ns"] == pytest.approx(others, abs=1000)
    assert job["waits"][2]["longest_delay_in"]["kind"] == "all_reduce"
    text = any_optap("summary", any_optap.capture).stdout
    assert "the straggler is rank 2, the last" in text
    assert "for rank 2 in all_reduce #" in text

    browser = request.getfixturevalue("browser")
    browser.open(Report(any_optap, "--rank", "1").path)
    assert sorted(row[0] for row in browser.rows("#ranks")) == ["0", "1", "2", "3"]
    assert "Rank 2 was the last" in browser.text("#ranks .warning")
    assert "rank 1 of 4" in browser.text("header")
    assert browser.text("#timeline .choice").startswith("Whole run")
    browser.check_quiet()


def check_hang(optap):
    job = optap.summary()["job"]
    keys = ("kind", "group", "sequence", "entered", "absent", "unknown")
    assert sorted([hang[key] for key in keys] for hang in job["hangs"]) == [
        ["all_reduce", "0", 4, [0, 2], [1, 3, 4], []],
        ["recv", "0", 1, [3], [1], []],
    ]
    loading, receiving, sleeping = job["absent_ranks"]
    lines = (optap.folder / "job.py").read_text().splitlines()

    def frame(function, code):
        number = 1 + next(index for index, line in enumerate(lines) if line.strip() == code)
        return f"{function} ({optap.folder}/job.py:{number})"

    assert (loading["op"], loading["in_op"]) == ("job::load", True)
    assert "input" in loading["inside"]
    assert frame("next_batch", "load(torch.ones(1))") in loading["stack"]
    assert frame("main", "dist.recv(torch.ones(1), 1)") in receiving["stack"]
    assert (sleeping["op"], sleeping["in_op"]) == ("aten::sin", False)
    assert sleeping["stack"][0] == frame("main", "torch.ones(1).sin()")
    text = optap("summary", optap.capture).stdout
    assert "in all_reduce #4 of group 0, which ranks 1,3-4 have not entered" in text
    assert "rank 1, last seen in job::load" in text
    assert frame("next_batch", "load(torch.ones(1))") in text


def test_a_hang_is_explained_while_it_lasts_and_after_a_kill(any_optap, request):
    launcher = any_optap.start(forked_ranks(HUNG, 5), start_new_session=True)

    def has_settled():
        # There is a segment for each rank and for their parent, once the collector has flushed.
        if sum(path.stat().st_size > 0 for path in any_optap.capture.glob("*/*.segment")) < 6:
            return False
        time.sleep(0.3)
        job = any_optap.summary().get("job") or {"hangs": [], "absent_ranks": []}
        ranks = sorted(len(hang["entered"] + hang["absent"]) for hang in job["hangs"])
        return ranks == [2, 5] and job["absent_ranks"][0]["op"] == "job::load"

    try:
        wait_until(has_settled)
        check_hang(any_optap)
        pids = [int(path.read_text()) for path in any_optap.folder.glob("pid-*")]
        # So that no rank lives to see another's end.
        os.killpg(launcher.pid, signal.SIGSTOP)
        wait_until(lambda: all(state_of(pid) == "T" for pid in pids))
    finally:
        os.killpg(launcher.pid, signal.SIGKILL)
    wait_until(lambda: "incomplete" not in any_optap.summary()["kinds"])
    check_hang(any_optap)

    browser = request.getfixturevalue("browser")
    browser.open(Report(any_optap).path)
    assert ["all_reduce #4 of group 0", "0, 2", "1, 3-4"] in [
        row[:3] for row in browser.rows("#ranks")
    ]
    assert "Hang" in browser.texts("header .warning b")
    browser.click("#ranks tr.opens", "1in job::load")
    assert "next_batch (" in browser.text("#ranks pre")
    browser.check_quiet()


@pytest.mark.slow
def test_a_wait_that_timed_out_and_calls_that_differ_are_reported(any_optap):
    any_optap.run(forked_ranks(TIMED_OUT))
    job = any_optap.summary()["job"]
    (hang,) = job["hangs"]
    assert [hang[key] for key in ("group", "sequence", "entered", "absent")] == ["1", 2, [0], [1]]
    assert hang["waited_ns"] >= 3000 * MS
    assert job["mismatch"] == {
        "group": "2",
        "sequence": 2,
        "ranks": {"broadcast": [0], "reduce": [1]},
    }


@pytest.mark.slow
def test_skewed_clocks_are_aligned_to_within_the_stated_error(any_optap):
    library = build_library(any_optap, "skew.so", SKEWED_CLOCK)
    nodes = {0: [0, 1], 7: [2], -90: [3]}
    launchers = []
    for skew, ranks in nodes.items():
        script = any_optap.folder / f"node{skew}.py"
        script.write_text(forked_ranks(CHAINED, 4, ranks, any_optap.folder / "meeting"))
        variables = {"LD_PRELOAD": str(library), "SKEW": str(skew)}
        launchers.append(any_optap.spawn(any_optap.traced(script), variables))
    for launcher in launchers:
        assert launcher.wait() == 0

    job = any_optap.summary()["job"]
    assert job["straggler"]["rank"] == 2
    assert [clock["ranks"] for clock in job["clocks"]] == list(nodes.values())
    for skew, clock in zip(nodes, job["clocks"], strict=True):
        # Each collector reads its two clocks a moment apart.
        assert abs(clock["shift_ns"] + skew * 1000 * MS) <= clock["error_ns"] + 100_000
        assert clock["error_ns"] < 500 * MS
    assert "clocks agree with rank 0's to within" in any_optap("summary", any_optap.capture).stdout

    exports = any_optap.exports()
    for clock in job["clocks"]:
        for rank in clock["ranks"]:
            stated = {key: clock[key] for key in ("shift_ns", "error_ns")}
            assert exports[rank].kineto["optap_clock"] == stated
    for times in reductions(exports).values():
        begins, ends = zip(*times.values(), strict=True)
        assert max(begins) < min(ends) + 2 * job["clocks"][2]["error_ns"]
    for rank in range(4):
        name = f"rank-{rank}.pt.trace.json"
        any_optap("convert", any_optap.capture, "--to", "kineto", "--rank", str(rank), "-o", "one")
        alone = (any_optap.folder / "one" / name).read_bytes()
        assert alone == (any_optap.folder / "out/kineto" / name).read_bytes()

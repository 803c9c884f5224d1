"""Windows of distributed jobs: on several nodes, in a flight recorder, and by an attach."""

import copy
import re
import sys
from pathlib import Path

import pytest
from attach_support import attach, start_untraced
from distributed_support import IMPORTS, UNSHARE, forked_ranks, needs_hosts
from support import E2E, PATIENCE, Optap, strict_json, wait_until
from window_support import Puppet, bodies

# Where the collectors' sockets cannot be reached, as from another machine.
ELSEWHERE = [*UNSHARE, "--net"]

NODE = """
dist.init_process_group("gloo", f"file://{os.getcwd()}/meeting", rank=RANK, world_size=2)
step = 0
def train(steps):
    global step
    for _ in range(steps):
        with record_function("step"), record_function(f"body {step}"):
            dist.all_reduce(torch.ones(1))
        step += 1
"""


class Nodes:
    """Two collectors with a rank each, which take steps when they are told to."""

    def __init__(self, optap):
        self.optap = optap
        options = ("--step-marker", "step", "--start-step", "2", "--steps", "2")
        self.ranks = [
            Puppet(optap, optap.start(E2E / "jobs/puppet.py", *options)) for _ in range(2)
        ]
        for rank, node in enumerate(self.ranks):
            node.send(f"{IMPORTS}RANK = {rank}{NODE}")
        for node in self.ranks:
            node.answer()
        self.train(5)
        self.wait_for("paused")

    def train(self, steps):
        """Returns how many have ended."""
        for node in self.ranks:
            node.send(f"train({steps}); answer = step")
        return min(node.answer() for node in self.ranks)

    def wait_for(self, state):
        def states():
            jobs = strict_json(self.optap("ps", self.optap.capture, "--json").stdout.encode())
            return [job["state"] for job in jobs["jobs"]]

        wait_until(lambda: states() == [state, state])

    def trigger(self, *options, place=()):
        return self.optap.spawn([*place, self.optap.command, "trigger", "cap", *options])

    def saved(self, trigger):
        """What it said, and each rank's export of the window that it names."""
        output, said = trigger.communicate(timeout=PATIENCE)
        assert trigger.returncode == 0, said
        number = said.rpartition("next: optap summary cap --window ")[2].strip()
        folders = [Path(line) for line in output.splitlines()]
        assert len({folder.parent for folder in folders if folder.is_dir()}) == 2
        assert self.optap.summary("--window", number)["job"]["missing_ranks"] == []
        return said, self.optap.exports("--window", number)


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    optap = Optap(tmp_path_factory.mktemp("nodes"), sys.executable)
    try:
        yield Nodes(optap)
    finally:
        optap.end_started()


def test_start_step_gives_every_node_the_same_steps_and_the_groups_from_before(nodes):
    exports = nodes.optap.exports("--window", "1")
    assert [bodies(export) for export in exports.values()] == [[2, 3], [2, 3]]
    for rank, export in exports.items():
        info = export.kineto["distributedInfo"]
        assert (info["rank"], info["pg_config"][0]["ranks"]) == (rank, [0, 1])


@pytest.mark.parametrize("place", [(), pytest.param(ELSEWHERE, marks=needs_hosts)])
def test_a_trigger_on_the_capture_gives_every_node_the_same_steps(nodes, place):
    first = nodes.train(1) + 2
    trigger = nodes.trigger("--steps", "3", place=place)
    nodes.wait_for("waiting")
    nodes.train(7)
    said, exports = nodes.saved(trigger)
    assert f"2 nodes will record 3 steps, from step {first}" in said
    assert [bodies(export) for export in exports.values()] == 2 * [[first, first + 1, first + 2]]
    assert not list(nodes.optap.capture.glob("*/requests/*"))


def test_a_duration_becomes_the_same_whole_steps_on_every_node(nodes):
    def is_saved():
        trigger = nodes.trigger("--duration", "300ms")
        wait_until(lambda: nodes.train(1) and trigger.poll() is not None)
        # On a starved machine the job may seem to stand still, or a node may hear too late.
        if trigger.returncode != 0:
            return None
        said, exports = nodes.saved(trigger)
        return (agreed := re.search(r"record (\d+) steps?, from step (\d+)", said)) and (
            [int(number) for number in agreed.groups()],
            exports,
        )

    (count, first), exports = wait_until(is_saved)
    assert [bodies(export) for export in exports.values()] == 2 * [[*range(first, first + count)]]


def test_a_job_that_stands_still_gets_a_window_by_time_with_one_number_on_all_nodes(nodes):
    alone = max(nodes.optap.capture.glob("2*"))
    nodes.optap("trigger", alone, "--duration", "1ms")
    config = nodes.optap.folder / "kineto.conf"
    config.write_text("ACTIVITIES_DURATION_MSECS=1\nACTIVITIES_LOG_FILE=logs/trace.json\n")
    said, exports = nodes.saved(nodes.trigger("--config", config))
    assert "will record" not in said
    assert list(exports) == [0, 1]
    logs = {
        path.name.rpartition("_")[2]: strict_json(path.read_bytes())["distributedInfo"]["rank"]
        for path in nodes.optap.folder.glob("logs/*")
    }
    assert logs == {"rank-0.json": 0, "rank-1.json": 1}
    assert "exists" in nodes.optap("trigger", "cap", "--config", config, status=1).stderr


@needs_hosts
def test_a_trigger_from_elsewhere_can_be_cut_short_or_refused(nodes):
    trigger = nodes.trigger("--start-step", "0", place=ELSEWHERE)
    assert trigger.communicate(timeout=PATIENCE)[1].count("step 0 has passed") == 2
    assert trigger.returncode == 1

    first = nodes.train(0) + 1
    trigger = nodes.trigger("--start-step", str(first), "--steps", "99", place=ELSEWHERE)
    nodes.wait_for("waiting")
    nodes.train(3)
    nodes.wait_for("window")
    trigger.terminate()
    said, exports = nodes.saved(trigger)
    assert "cut short" in said
    assert [bodies(export) for export in exports.values()] == 2 * [[first, first + 1]]


LOOP = """
    def main(rank):
        dist.barrier(dist.new_group([0, 1], group_desc="pair"))
        os.write(1, b"ready\\n" if rank == 0 else b"")
        while not os.path.exists("stop"):
            with record_function(f"rank {rank}"):
                time.sleep(0.01)
"""


def check_both_ranks(optap):
    exports = optap.exports()
    assert list(exports) == [0, 1]
    for rank, export in exports.items():
        assert {span["name"] for span in export.spans if "rank" in span["name"]} == {f"rank {rank}"}
        groups = export.kineto["distributedInfo"]["pg_config"]
        assert [group["pg_desc"] for group in groups] == ["default_pg", "pair"]
    assert optap.summary()["kinds"] == set()


@pytest.mark.slow
def test_a_flight_recorder_keeps_the_ranks_after_it_has_forgotten_their_start(any_optap):
    job = any_optap.start(forked_ranks(LOOP), "--keep-last", "1s")
    try:
        assert job.stdout.readline() == "ready\n"
        window = copy.copy(any_optap)

        def has_forgotten():
            window.capture = Path(any_optap("trigger", any_optap.capture).stdout.strip())
            return not any(window.summary("--rank", n)["calls"]["c10d::barrier"] for n in "01")

        wait_until(has_forgotten)
        check_both_ranks(window)
    finally:
        (any_optap.folder / "stop").touch()
    assert "died" not in job.communicate(timeout=PATIENCE)[1]


@pytest.mark.slow
def test_an_attach_finds_the_ranks_and_groups_that_were_made_before_it(any_optap):
    job = start_untraced(any_optap, forked_ranks(LOOP))
    try:
        attach(any_optap, job.pid, "--children", "--step-marker", "rank 0", "--steps", "20")
        check_both_ranks(any_optap)
    finally:
        (any_optap.folder / "stop").touch()
    assert job.wait(PATIENCE) == 0

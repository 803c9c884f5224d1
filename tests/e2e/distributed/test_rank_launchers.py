"""Real torchrun, mp.spawn and mpirun."""

import copy
import shutil
import sys

import pytest
from distributed_support import LOOPBACK, free_port, needs_hosts, on_host, torchrun
from support import E2E, PATIENCE, Optap, exports_in

JOB = E2E / "jobs/one_rank.py"
BY_MARKER = ("--step-marker", "step")


def marks(exports):
    return {
        rank: {span["name"] for span in export.spans if span["name"].startswith(("rank ", "task "))}
        for rank, export in exports.items()
    }


def lives(ranks, life=0):
    return {rank: {f"rank {rank}, life {life}"} for rank in ranks}


@pytest.mark.slow
def test_mp_spawn_sets_no_variable_and_torch_tells_the_ranks(any_optap):
    any_optap.environment |= LOOPBACK
    any_optap.run([any_optap.python, JOB, "spawn"], *BY_MARKER)
    assert marks(any_optap.exports()) == lives([0, 1])
    summary = any_optap.summary()
    assert summary["kinds"] == set()
    assert [row["steps"] for row in summary["job"]["ranks"]] == [3, 3]


@pytest.mark.slow
def test_each_start_of_an_elastic_job_is_an_attempt_of_its_own(any_optap):
    options = ["--nproc-per-node=2", "--max-restarts=1", f"--master-port={free_port()}"]
    any_optap.run(torchrun(any_optap, *options, JOB, "fails-once"), *BY_MARKER)
    assert marks(any_optap.exports()) == lives([0, 1], life=1)
    assert marks(any_optap.exports("--attempt", "0")) == lives([0, 1], life=0)
    last, first = any_optap.summary(), any_optap.summary("--attempt", "0")
    assert (last["job"]["attempt"], last["job"]["attempts"], last["kinds"]) == (1, 2, set())
    (death,) = (one["message"] for one in first["problems"] if one["kind"] == "dead_rank")
    # Torchrun kills rank 0 unless that has finished.
    assert death.startswith(("rank 1 died", "ranks 0-1 died"))
    refusal = any_optap("summary", any_optap.capture, "--attempt", "2", status=1).stderr
    assert "no attempt 2; it has 0 to 1" in refusal


@pytest.mark.skipif(not shutil.which("mpirun.openmpi"), reason="takes Open MPI")
@pytest.mark.slow
def test_under_mpirun_each_task_has_a_collector_and_its_rank_is_the_launchers(any_optap):
    mpirun = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    task = any_optap.traced([any_optap.python, JOB, "no-group"], "--to", "et,kineto")
    # The second task fails, and mpirun would end the first for it.
    lenient = ["sh", "-c", '"$@"; exit 0', "sh"]
    any_optap.execute([*mpirun, "--mca", "oob_tcp_if_include", "lo", "-n", "2", *lenient, *task])
    expected = {rank: {f"task {rank}"} for rank in (0, 1)}
    assert marks(exports_in(any_optap.capture)) == marks(any_optap.exports()) == expected
    assert any_optap.export().kineto["distributedInfo"] == {"rank": 0, "world_size": 2}
    summary = any_optap.summary()
    assert len({row["run"] for row in summary["job"]["ranks"]}) == 2
    death = {"kind": "dead_rank", "severity": "notice", "message": "rank 1 died or failed"}
    assert death in summary["problems"]


@pytest.fixture(scope="module")
def two_nodes(tmp_path_factory):
    """Ranks 0 and 1 on node-a and rank 2 on node-b, in one capture."""
    optap = Optap(tmp_path_factory.mktemp("nodes"), sys.executable)
    options = ["--nnodes=2", f"--master-port={free_port()}"]
    for node, (host, ranks) in enumerate({"node-a": 2, "node-b": 1}.items()):
        own = [f"--node-rank={node}", f"--nproc-per-node={ranks}"]
        agent = torchrun(optap, *options, *own, JOB, "plain")
        optap.spawn(on_host(optap, host, optap.traced(agent, *BY_MARKER)))
    try:
        said = [node.communicate(timeout=PATIENCE) for node in optap.started]
        assert [node.returncode for node in optap.started] == [0, 0], said
    finally:
        optap.end_started()
    assert said[1][0] == "2 0 3.0\n2 1 9.0\n2 2 27.0\n"
    return optap


def with_runs(optap, folder, *runs):
    other = copy.copy(optap)
    other.folder, other.capture = folder, folder / "cap"
    for run in runs:
        shutil.copytree(run, other.capture / run.name)
    return other


@needs_hosts
@pytest.mark.slow
def test_two_nodes_write_one_capture_though_their_pids_are_equal(two_nodes):
    exports = two_nodes.exports()
    assert marks(exports) == lives([0, 1, 2])
    assert [export.kineto["host_name"] for export in exports.values()] == [
        "node-a",
        "node-a",
        "node-b",
    ]
    first, second = (two_nodes.summary("--rank", rank) for rank in "02")
    assert first["processes"][0]["pid"] == second["processes"][0]["pid"]
    assert first["kinds"] == set()
    assert "3 ranks on 2 hosts" in two_nodes("summary", two_nodes.capture).stdout


@needs_hosts
def test_a_missing_node_is_reported_until_its_folder_is_copied_in(two_nodes, tmp_path):
    (first,), (second,) = (two_nodes.capture.glob(f"*.node-{name}") for name in "ab")
    optap = with_runs(two_nodes, tmp_path, second)
    said = optap("convert", optap.capture, "--to", "et,kineto", "-o", "alone").stderr
    assert "the capture lacks ranks 0-1 of 3" in said
    assert marks(exports_in(tmp_path / "alone")) == lives([2])
    summary = optap.summary()
    assert (summary["job"]["missing_ranks"], summary["kinds"]) == ([0, 1], {"missing_rank"})

    with_runs(two_nodes, tmp_path, first)
    assert optap.summary() == two_nodes.summary()


@needs_hosts
def test_a_runs_own_folder_gives_the_ranks_of_that_node(two_nodes):
    node = copy.copy(two_nodes)
    (node.capture,) = two_nodes.capture.glob("*.node-a")
    assert marks(node.exports()) == lives([0, 1])
    assert node.summary()["kinds"] == set()

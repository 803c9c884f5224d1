"""Ranks, their groups and their files, on jobs whose ranks are forks."""

import json
import shutil

import pytest
from distributed_support import forked_ranks
from support import Optap, exports_in, read_nodes

GROUPS_NODE = "## process_group:init ##"

# Torch's own tools say what they make of the same groups, once optap has had its steps.
TRAINING = """
    import torch._dynamo
    from torch.profiler import ExecutionTraceObserver, profile
    def main(rank):
        ends = dist.new_group([0, 2], group_desc="ends")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        data = torch.utils.data.DataLoader(torch.ones(8, 4), 2, num_workers=rank % 2)
        for batch in data:
            with record_function(f"rank {rank}"):
                model(batch).sum().backward()
            optimizer.step()
        observer = ExecutionTraceObserver().register_callback(f"observer-{rank}.json")
        with profile(execution_trace_observer=observer) as profiler:
            torch.ones(1)
        profiler.export_chrome_trace(f"profiler-{rank}.json")
        open(f"pid-{rank}", "w").write(str(os.getpid()))
        dist.barrier()
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory, python):
    optap = Optap(tmp_path_factory.mktemp("ranks"), python)
    optap.said = optap.run(forked_ranks(TRAINING, 3), "--to", "et,kineto").stderr
    optap.by_rank = exports_in(optap.capture)
    return optap


def pid_of(optap, rank):
    return int((optap.folder / f"pid-{rank}").read_text())


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_each_rank_has_files_of_its_own_with_its_workers_in_them(trained):
    assert "ranks 0-2 of 3" in trained.said
    assert list(trained.by_rank) == [0, 1, 2]
    for rank, export in trained.by_rank.items():
        marks = [span for span in export.spans if span["name"].startswith("rank ")]
        assert [(span["name"], span["pid"]) for span in marks] == 4 * [
            (f"rank {rank}", pid_of(trained, rank))
        ]
        assert len({span["pid"] for span in export.spans_named("aten::stack")}) == 1
        assert (export.spans_named("aten::stack")[0]["pid"] == marks[0]["pid"]) == (rank != 1)
    assert len({export.kineto["baseTimeNanoseconds"] for export in trained.by_rank.values()}) == 1


def test_the_groups_are_those_that_torchs_own_tools_write(trained):
    def members(group, size_key):
        # Torch's empty list stands for all ranks. It also counts groups that the rank is not in.
        rest = {key: value for key, value in group.items() if key != "group_count"}
        return rest | {"ranks": group["ranks"] or list(range(group[size_key]))}

    for rank, export in trained.by_rank.items():
        theirs = json.loads((trained.folder / f"profiler-{rank}.json").read_text())
        expected, ours = theirs["distributedInfo"], export.kineto["distributedInfo"]
        for key in ("backend", "rank", "world_size"):
            assert ours[key] == expected[key]
        assert ours["pg_config"] == [members(one, "pg_size") for one in expected["pg_config"]]
        assert ours["pg_count"] == (1 if rank == 1 else 2)

        observed = read_nodes(trained.folder / f"observer-{rank}.json").values()
        expected = next(node for node in observed if node["name"] == GROUPS_NODE)
        ours = export.nodes_named(GROUPS_NODE)[0]
        assert ours["id"] == 2
        assert (ours["inputs"]["types"], ours["scope"]) == (["String"], expected["scope"])
        ours, expected = (json.loads(node["inputs"]["values"][0]) for node in (ours, expected))
        assert [members(one, "group_size") for one in ours] == [
            members(one, "group_size") for one in expected
        ]


def test_holistic_trace_analysis_sees_each_rank(trained):
    from hta.trace_analysis import TraceAnalysis

    trace = TraceAnalysis(trace_dir=str(trained.capture / "kineto")).t
    assert trace.get_ranks() == [0, 1, 2]
    symbols = trace.symbol_table.get_sym_id_map()
    for rank in range(3):
        names = set(trace.get_trace(rank)["name"])
        assert [symbols[f"rank {one}"] in names for one in range(3)] == [
            one == rank for one in range(3)
        ]


def test_the_summary_has_a_row_for_each_rank_and_one_rank_in_full(trained):
    summary = trained.summary("--rank", "2")
    assert (summary["rank"], summary["kinds"]) == (2, set())
    assert (summary["calls"]["rank 2"], summary["calls"]["rank 0"]) == (4, 0)
    job = summary["job"]
    assert (job["world_size"], job["missing_ranks"], job["attempts"]) == (3, [], 1)
    assert [(row["rank"], row["pid"], row["processes"], row["steps"]) for row in job["ranks"]] == [
        (rank, pid_of(trained, rank), 1 + rank % 2, 4) for rank in range(3)
    ]
    assert job["ranks"][2]["ops"] == summary["ops"]
    assert "3 ranks on 1 host" in trained("summary", trained.capture).stdout


def test_ranks_convert_one_at_a_time_into_one_folder(trained):
    convert = ["convert", trained.capture, "--to", "kineto,folded", "-o"]
    trained(*convert, "whole")
    for rank in "201":
        trained(*convert, "parts", "--rank", rank)
    whole, parts = (
        {path.name: path.read_bytes() for path in (trained.folder / name).glob("*/*")}
        for name in ("whole", "parts")
    )
    assert len(whole) == 6
    assert parts == whole
    assert (
        "rank-1.pt.trace.json exists" in trained(*convert, "parts", "--rank", "1", status=1).stderr
    )
    assert "no rank 3; it has ranks 0-2" in trained(*convert, "x", "--rank", "3", status=1).stderr
    assert "--rank" in trained(*convert, "x", "--rank", "-1", status=2).stderr


def test_the_files_of_a_larger_job_do_not_outlive_a_forced_export(trained):
    folder = trained.folder / "reused"
    folder.mkdir()
    for name in ("rank-7.pt.trace.json", "notes-7.txt"):
        (folder / name).touch()
    convert = ["convert", trained.capture, "--to", "kineto", "-o", folder]
    assert "rank-7.pt.trace.json exists" in trained(*convert, status=1).stderr
    trained(*convert, "--force")
    assert names_in(folder) == ["notes-7.txt", *(f"rank-{n}.pt.trace.json" for n in range(3))]


def test_a_rank_whose_files_are_ruined_stops_no_other(trained, tmp_path):
    optap = Optap(tmp_path, trained.python)
    shutil.copytree(
        next(trained.capture.glob("2*")), run := optap.capture / "20260101-000000-000000.x"
    )
    for segment in run.glob("*.segment"):
        content = segment.read_bytes()
        segment.write_bytes(content[:10])
        ruined = [row["rank"] for row in optap.summary()["job"]["ranks"] if row["ops"] == 0]
        if ruined == [2]:
            break
        segment.write_bytes(content)
    assert list(optap.exports()) == [0, 1]
    problems = optap.summary()["problems"]
    assert any(
        one["kind"] == "damaged" and one["message"].startswith("rank 2:") for one in problems
    )


def test_a_killed_rank_is_reported_and_all_convert(any_optap):
    job = """
        def main(rank):
            dist.barrier()
            with record_function(f"rank {rank}"):
                if rank == 1:
                    os.kill(os.getpid(), 9)
    """
    said = any_optap.run(forked_ranks(job), status=1).stderr
    problems = {one["kind"]: one["message"] for one in any_optap.summary()["problems"]}
    assert problems["dead_rank"].startswith("rank 1 died")
    assert problems["dead_rank"] in said
    assert problems["unfinished"].startswith("rank 1: ")
    exports = any_optap.exports()
    assert [exports[n].spans_named(f"rank {n}")[0]["args"].get("unfinished") for n in (0, 1)] == [
        None,
        True,
    ]
    assert problems["dead_rank"] in exports[0].kineto["optap_problems"]

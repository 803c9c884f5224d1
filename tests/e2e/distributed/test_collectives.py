"""Gloo's collectives in both exports, on real ranks."""

from collections import defaultdict

import pytest
from distributed_support import forked_ranks
from support import Optap, nanoseconds

CALLS = """
    from torch.distributed.fsdp import FullyShardedDataParallel

    def train(label, model):
        with record_function(label):
            for _ in range(2):
                model(torch.ones(2, 6)).sum().backward()

    def main(rank):
        ends = dist.new_group([0, 2], group_desc='the "ends"')
        def many(size, dtype=torch.float):
            return [torch.ones(size, dtype=dtype) for _ in range(3)]
        with record_function("kinds"):
            dist.all_reduce(torch.ones(2, 5))
            dist.broadcast(torch.ones(3, dtype=torch.long), 1)
            dist.reduce(torch.ones(4, dtype=torch.double), 2)
            dist.all_gather(many(5, torch.bfloat16), torch.ones(5, dtype=torch.bfloat16))
            dist.all_gather_into_tensor(torch.ones(18), torch.ones(6))
            dist.gather(torch.ones(7), many(7) if rank == 1 else None, 1)
            dist.scatter(torch.ones(8), many(8) if rank == 2 else None, 2)
            dist.reduce_scatter_tensor(torch.ones(9), torch.ones(27))
            dist.all_to_all_single(
                torch.ones(3 * rank + 3), torch.ones(6), [rank + 1] * 3, [1, 2, 3])
            dist.barrier()
        with record_function("messages"):
            for size, tag in [(1, 0), (2, 7), (3, 0)]:
                if rank == 0:
                    dist.send(torch.ones(size), 1, tag=tag)
                if rank == 1:
                    dist.irecv(torch.ones(size), 0, tag=tag).wait()
            dist.all_reduce(torch.ones(1))
        if rank != 1:
            with record_function("subgroup"):
                dist.broadcast(torch.ones(2), 2, ends)
                (dist.recv if rank else dist.send)(torch.ones(3), 2 - rank, ends)
        with record_function("refused"):
            try:
                dist.all_gather(many(2), torch.ones(3))
            except (RuntimeError, ValueError):
                dist.barrier()
        with record_function("overlapping"):
            works = [dist.all_reduce(torch.ones(1 + i % 3), async_op=True) for i in range(30)]
            for work in works:
                work.wait()
        train("ddp", torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(6, 3)))
        cpu = torch.device("cpu")
        train("fsdp", FullyShardedDataParallel(torch.nn.Linear(6, 3), device_id=cpu))
        dist.barrier()
        dist.destroy_process_group()
        dist.init_process_group("gloo", init_method=f"file://{meeting}2", rank=rank, world_size=3)
        with record_function("again"):
            dist.all_reduce(torch.ones(1))
"""

# Rank 0 has sent what no other rank has, so torch's own sequence numbers differ.
STEPS = """
    def main(rank):
        for step in range(8):
            with record_function("step"):
                if rank == 0:
                    for peer in (1, 2):
                        dist.send(torch.ones(1), peer)
                else:
                    dist.recv(torch.ones(1), 0)
                dist.all_reduce(torch.ones(step + 1))
            time.sleep(0.1)
"""


@pytest.fixture(scope="module")
def job(tmp_path_factory, python):
    optap = Optap(tmp_path_factory.mktemp("collectives"), python)
    optap.run(forked_ranks(CALLS, 3))
    optap.by_rank = optap.exports()
    return optap


def parts(export):
    return [span for span in export.spans if "Collective name" in span["args"]]


def calls(export, label=None):
    """The args of each collective's call, in order."""
    found = [
        span["args"]
        for span in parts(export)
        if span["args"]["External id"] == span["args"]["Collective call id"]
    ]
    return sorted(
        (
            args
            for args in found
            if not label or label in export.ancestors(export.nodes[args["External id"]])
        ),
        key=lambda args: args["External id"],
    )


def rows(export, label, *keys):
    return [tuple(args.get(key) for key in keys) for args in calls(export, label)]


def test_each_kind_has_its_bytes_dtype_and_root(job):
    for rank, export in job.by_rank.items():
        assert rows(
            export, "kinds", "Collective kind", "Collective bytes", "dtype", "Root Rank"
        ) == [
            ("all_reduce", 40, "Float", None),
            ("broadcast", 24, "Long", 1),
            ("reduce", 32, "Double", 2),
            ("all_gather", 10, "BFloat16", None),
            ("all_gather", 24, "Float", None),
            ("gather", 28, "Float", 1),
            ("scatter", 32, "Float", 2),
            ("reduce_scatter", 108, "Float", None),
            ("all_to_all", 24, "Float", None),
            ("barrier", 0, "Byte", None),
        ]
        exchange = calls(export, "kinds")[8]
        assert exchange["In split size"] == "[1, 2, 3]"
        assert exchange["Out split size"] == str([rank + 1] * 3)
        assert (exchange["In msg nelems"], exchange["Out msg nelems"]) == (6, 3 * rank + 3)


def test_ranks_agree_on_every_sequence_number(job):
    keys = ("Seq", "Collective kind", "Collective bytes")
    first, *others = (
        [
            [args[key] for key in keys]
            for args in calls(export)
            if args["Process Group Name"] == "0" and "Tag" not in args
        ]
        for export in job.by_rank.values()
    )
    assert others == [first, first]
    *numbers, again = (row[0] for row in first)
    assert numbers == sorted(set(numbers))
    assert (numbers[0], again) == (1, 1)
    summary = job.summary()["job"]
    assert summary["matched_collectives"] == len(first) + 3 + 2
    assert (summary["hangs"], summary["mismatch"]) == ([], None)


def test_a_message_has_its_peer_tag_and_number(job):
    keys = ("Collective kind", "Collective bytes", "Tag", "Seq")
    expected = [(4, 0, 1), (8, 7, 1), (12, 0, 2)]
    sent = rows(job.by_rank[0], "messages", *keys, "Dst Rank")
    assert sent[:3] == [("send", *row, 1) for row in expected]
    received = rows(job.by_rank[1], "messages", *keys, "Src Rank")
    assert received[:3] == [("recv", *row, 0) for row in expected]


def test_a_subgroup_has_its_own_name_ranks_and_numbers(job):
    keys = ("Process Group Name", "Process Group Description", "Process Group Ranks", "Group size")
    for rank, peer_key, peer in [(0, "Dst Rank", 1), (2, "Src Rank", 0)]:
        export = job.by_rank[rank]
        assert rows(export, "subgroup", *keys, "Seq") == [("1", 'the "ends"', "[0, 2]", 2, 1)] * 2
        assert rows(export, "subgroup", "Root Rank", peer_key) == [(1, None), (None, peer)]


def test_a_call_that_torch_refuses_is_no_collective(job):
    assert rows(job.by_rank[0], "refused", "Collective kind") == [("barrier",)]


def test_ddp_and_fsdp_show_what_they_exchange(job):
    for export in job.by_rank.values():
        keys = ("Collective kind", "Collective bytes")
        assert rows(export, "ddp", *keys).count(("all_reduce", 21 * 4)) == 2
        exchanges = rows(export, "fsdp", *keys)
        assert set(exchanges) == {("all_gather", 7 * 4), ("reduce_scatter", 21 * 4)}
        assert exchanges.count(("reduce_scatter", 21 * 4)) == 2


def test_all_of_gloos_work_leads_back_to_its_call(job):
    for export in job.by_rank.values():
        work = defaultdict(list)
        for span in export.spans:
            if span["name"].startswith("gloo:"):
                work[span["args"]["Collective call id"]].append(span)
        assert sorted(work) == [args["External id"] for args in calls(export)]
        for args in calls(export, "overlapping"):
            (span,) = work[args["External id"]]
            assert span["args"]["Input Dims"] == [[args["In msg nelems"]]]


def test_matched_work_overlaps_on_all_ranks(job):
    spans = defaultdict(list)
    for export in job.by_rank.values():
        ids = {args["External id"] for args in calls(export, "overlapping")}
        for span in export.spans_named("gloo:all_reduce"):
            if span["args"]["Collective call id"] in ids:
                spans[span["args"]["Seq"]].append(nanoseconds(span))
    assert len(spans) == 30
    for times in spans.values():
        assert max(begin for begin, _ in times) < min(end for _, end in times)


def test_the_execution_trace_says_the_same(job):
    names = {
        "collective_name": "Collective name",
        "collective_kind": "Collective kind",
        "collective_bytes": "Collective bytes",
        "collective_seq": "Seq",
        "collective_call_id": "Collective call id",
        "dtype": "dtype",
        "in_msg_nelems": "In msg nelems",
        "out_msg_nelems": "Out msg nelems",
        "in_split_size": "In split size",
        "pg_name": "Process Group Name",
        "pg_desc": "Process Group Description",
        "pg_size": "Group size",
        "root_rank": "Root Rank",
        "dst_rank": "Dst Rank",
        "src_rank": "Src Rank",
        "tag": "Tag",
    }
    for export in job.by_rank.values():
        for span in parts(export):
            node, args = export.nodes[span["args"]["External id"]], span["args"]
            assert [node.get(name) for name in names] == [args.get(key) for key in names.values()]
            stride = 2 if node["pg_name"] == "1" else 1
            assert (node["global_rank_start"], node["global_rank_stride"]) == (0, stride)


@pytest.mark.slow
def test_a_window_in_the_middle_of_a_job_has_the_jobs_numbers(optap):
    optap.run(forked_ranks(STEPS, 3), "--step-marker", "step", "--start-step", "4", "--steps", "2")
    for export in optap.exports().values():
        found = calls(export)
        reductions = [args for args in found if args["Collective kind"] == "all_reduce"]
        assert [(args["Seq"], args["In msg nelems"]) for args in reductions] == [(5, 5), (6, 6)]
        assert {args["Process Group Ranks"] for args in found} == {"[0, 1, 2]"}
        # Nothing says how many messages came before the window.
        assert {args.get("Seq") for args in found if "Tag" in args} == {None}
    summary = optap.summary()["job"]
    assert (summary["matched_collectives"], summary["hangs"]) == (2, [])

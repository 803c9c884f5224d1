"""The communication nodes of the Chakra export, from a real job on Gloo."""

import json

import pytest
from chakra_support import Graph, micros, operands, schema
from distributed_support import forked_ranks
from gpu_support import Timeline
from support import Optap

RANKS = range(3)
JOB = """
    def main(rank):
        pair = dist.new_group([1, 2])
        def floats(count):
            return torch.ones(count)

        with record_function("kinds"):
            dist.all_reduce(floats(1))
            dist.broadcast(floats(2), src=1)
            dist.reduce(floats(3), dst=2)
            gathered = [floats(4) for _ in RANKS]
            dist.all_gather(gathered, floats(4))
            gathered[2].tanh()
            dist.gather(floats(5), [floats(5) for _ in RANKS] if rank == 0 else None)
            dist.scatter(floats(6), [floats(6) for _ in RANKS] if rank == 0 else None)
            dist.all_to_all_single(floats(9), floats(9))
            dist.reduce_scatter_tensor(floats(4), floats(12))
            dist.barrier()

        with record_function("pair"):
            if rank > 0:
                dist.all_reduce(torch.ones(7, dtype=torch.float64), group=pair)
                message = floats(8)
                if rank == 1:
                    dist.send(message, dst=2, group=pair, tag=5)
                    message.neg_()
                else:
                    dist.recv(message, src=1, group=pair, tag=5)
                    message.neg_()

        with record_function("overlap"):
            # Rank 0's work cannot end before the others have seen its next op.
            total, other = torch.arange(10.0), floats(1)
            while rank > 0 and not os.path.exists("overlapped"):
                time.sleep(0.01)
            work = dist.all_reduce(total, async_op=True)
            other.erf()
            open("overlapped", "w").close()
            work.wait()
            total.sqrt()

        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(10, 3, bias=False))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(3):
            with record_function("training"):
                model(floats(10)).sum().backward()
                optimizer.step()
                optimizer.zero_grad()
"""


@pytest.fixture(scope="module")
def job(tmp_path_factory, python):
    optap = Optap(tmp_path_factory.mktemp("chakra"), python)
    optap.run(forked_ranks(JOB, len(RANKS)), "--to", "chakra,kineto")
    optap.graphs = [Graph(optap.capture / f"chakra/trace.{rank}.et") for rank in RANKS]
    return optap


def transfers(graph, within=None):
    def lies_within(node):
        return node is not None and (node.name == within or lies_within(node.parent))

    nodes = graph.where(lambda node: node.type.startswith("COMM_"))
    return [node for node in nodes if within is None or lies_within(node)]


def kind_of(node):
    return schema.CollectiveCommType.Name(node.attrs["comm_type"])


def test_each_collective_is_one_node_with_its_kind_and_bytes(job):
    for graph in job.graphs:
        nodes = transfers(graph, "kinds")
        assert [(kind_of(n), n.attrs["comm_size"], n.attrs.get("comm_root")) for n in nodes] == [
            ("ALL_REDUCE", 4, None),
            ("BROADCAST", 8, 1),
            ("REDUCE", 12, 2),
            ("ALL_GATHER", 16, None),
            ("GATHER", 20, 0),
            ("SCATTER", 24, 0),
            ("ALL_TO_ALL", 36, None),
            ("REDUCE_SCATTER", 48, None),
            ("BARRIER", 0, None),
        ]
        for node in nodes:
            assert node.type == "COMM_COLL_NODE"
            assert (node.attrs["is_cpu_op"], node.attrs["pg_name"]) == (False, "0")
            assert node.parent.name.startswith("c10d::")
            assert graph.follows(node, node.parent)
        assert not graph.where(lambda n: n.name.startswith("gloo:") and n.type == "COMP_NODE")
        assert graph.follows(graph.named("aten::tanh"), nodes[3])


def test_a_node_has_the_times_of_its_work(job):
    for rank, graph in enumerate(job.graphs):
        timeline = Timeline(job.capture / f"kineto/rank-{rank}.pt.trace.json")
        spans = {span["External id"]: span for span in timeline.of("cpu_op", "user_annotation")}
        for node in transfers(graph):
            span = spans[node.id]
            assert (node.name, node.begin) == (span["name"], micros(span["begin"]))
            assert node.end - node.begin >= micros(span["end"] - span["begin"])
            if node.attrs.get("comm_type") != schema.REDUCE_SCATTER:
                assert node.end - node.begin == micros(span["end"] - span["begin"])


def test_all_ranks_list_the_same_collectives(job):
    def facts(graph):
        nodes = (node for node in transfers(graph) if node.attrs["pg_name"] == "0")
        return sorted((n.attrs["comm_sequence"], kind_of(n), n.attrs["comm_size"]) for n in nodes)

    assert facts(job.graphs[0]) == facts(job.graphs[1]) == facts(job.graphs[2])


def test_a_subgroup_is_described_and_its_messages_name_global_ranks(job):
    assert not transfers(job.graphs[0], "pair")
    for graph, kind in zip(job.graphs[1:], ("COMM_SEND_NODE", "COMM_RECV_NODE"), strict=True):
        reduction, message = transfers(graph, "pair")
        assert reduction.attrs["comm_size"] == 56
        assert message.type == kind
        keys = ("comm_src", "comm_dst", "comm_tag", "comm_size")
        assert [message.attrs[key] for key in keys] == [1, 2, 5, 32]
        assert message.id in graph.named("aten::neg_").needs

        (described,) = graph.where(lambda node: node.type == "METADATA_NODE")
        # ASTRA-sim cuts the text so, and does not read it as Python.
        groups = json.loads(described.message.inputs.values[2:-2])
        assert groups == json.loads(operands(described.message.inputs)["values"][0])
        ranks = {group["pg_name"]: group["ranks"] for group in groups}
        assert ranks[reduction.attrs["pg_name"]] == ranks[message.attrs["pg_name"]] == [1, 2]


def test_only_what_uses_an_asynchronous_result_waits_for_it(job):
    graph = job.graphs[0]
    (node,) = transfers(graph, "overlap")
    assert "aten::arange" in node.needs.values()
    assert not graph.follows(graph.named("aten::erf"), node)
    assert node.id in graph.named("aten::sqrt").needs


def test_ddp_reduces_between_the_backward_pass_and_the_optimizer(job):
    for graph in job.graphs:
        nodes = [node for node in transfers(graph, "training") if kind_of(node) == "ALL_REDUCE"]
        assert [node.attrs["comm_size"] for node in nodes] == [120] * 3
        gradients = graph.all_named("torch::autograd::AccumulateGrad")
        updates = graph.where(
            lambda n: n.name == "aten::add_" and n.parent and "SGD" in n.parent.name
        )
        for gradient, node, update in zip(gradients, nodes, updates, strict=True):
            assert graph.follows(node, gradient)
            assert graph.follows(update, node)

"""Ids follow the objects themselves, and not the addresses that an allocator hands out again."""

import pytest
from chakra_support import graph_of
from support import E2E, Optap


@pytest.fixture(scope="module")
def traced(tmp_path_factory, python):
    optap = Optap(tmp_path_factory.mktemp("identity"), python)
    optap.run(E2E / "jobs/reused_addresses.py")
    return optap.export(), graph_of(optap)


def ids(node, side="inputs", position=0):
    """Of a tensor and of its storage."""
    return node[side]["values"][position][:2]


def are_all_new(tensors):
    return len({number for pair in tensors for number in pair}) == 2 * len(tensors) > 0


def test_a_tensor_made_without_an_op_at_a_dead_ones_address_is_new(traced):
    export, graph = traced
    assert are_all_new([ids(node) for node in export.nodes_named("aten::sin_")])
    assert are_all_new([ids(node, position=1) for node in export.nodes_named("aten::mul")])
    lists = [node["inputs"]["values"][0] for node in export.nodes_named("aten::_foreach_neg_")]
    assert are_all_new([tensor[:2] for tensors in lists for tensor in tensors])
    assert all("aten::sin_" not in node.needs.values() for node in graph.all_named("aten::sin_"))


def test_a_living_tensor_keeps_its_ids(traced):
    export, graph = traced
    for maker, user in (("aten::cos", "aten::tan"), ("aten::exp", "aten::log")):
        (made,), (used,) = export.nodes_named(maker), export.nodes_named(user)
        assert ids(made, "outputs") == ids(used)
        assert maker in graph.named(user).needs.values()
    (both,) = export.nodes_named("aten::atan2")
    assert ids(both) == ids(both, position=1)


def test_an_op_that_returns_older_data_is_not_taken_for_its_writer(traced):
    export, graph = traced
    (made,), (used,) = export.nodes_named("aten::erf"), export.nodes_named("aten::sinh")
    assert ids(made, "outputs")[1] == ids(used)[1]
    assert "aten::erf" in graph.named("aten::sinh").needs.values()
    assert set(graph.named("aten::cosh").needs.values()) == {"aten::erf", "aten::sinh"}

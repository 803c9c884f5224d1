"""Each program in jobs/ prints what it does untraced, and gives the trace its docstring states."""

from collections import Counter

import pytest
from support import E2E


def run(optap, name):
    result = optap.run(E2E / f"jobs/{name}.py")
    assert result.stdout == (E2E / f"jobs/{name}.expected").read_text()


def test_children_that_die_mid_op_leave_every_op(optap):
    run(optap, "dies_mid_op")
    export = optap.export()
    sines = Counter(span["pid"] for span in export.spans_named("aten::sin"))
    assert list(sines.values()) == [50] * 4
    stuck = export.spans_named("StuckBackward")
    assert {span["pid"] for span in stuck if span["args"]["unfinished"]} == set(sines)
    assert [node["unfinished"] for node in export.nodes_named("StuckBackward")] == [True] * 4
    assert optap.summary()["kinds"] == {"unfinished"}


@pytest.mark.slow
def test_many_ops_leave_the_memory_of_the_job_flat(optap):
    run(optap, "flat_memory")
    summary = optap.summary()
    assert summary["calls"]["aten::addcmul_"] == 300_000
    assert not summary["kinds"]


@pytest.mark.slow
def test_children_forked_beside_a_busy_thread_hold_only_their_own_ops(optap):
    run(optap, "fork_while_busy")
    export = optap.export()
    (parent,) = {span["pid"] for span in export.spans_named("aten::sin")}
    children = [span for span in export.spans if span["pid"] != parent]
    assert [span["name"] for span in children] == ["aten::cos"] * 20
    assert len({span["pid"] for span in children}) == 20


@pytest.mark.slow
def test_hostile_scalars_stay_strict_json(optap):
    run(optap, "hostile_text")
    export = optap.export()
    frames = [frames[-1] for frames in optap.stacks()["aten::neg"]]
    assert sorted(frame.rpartition(":")[0] for frame in frames) == [
        "back\\slash (C:\\new\\table.py",
        "bell\\x07 (ctl\\x01\\x0a\\x09.py",
        "n" * 8192 + "... (" + "d/" * 3000 + "long.py",
        'quote"d (say "hi".py',
        "\u8bad\u7ec3\U0001f525 (lone\\xff.py",
    ]
    assert len(export.spans_named("aten::neg")) == 5
    names = {span["name"].rpartition("): ")[2] for span in export.frames}
    assert {'quote"d', "back\\slash", "bell\x07", "\u8bad\u7ec3\U0001f525"} <= names
    fills = [node["inputs"]["values"][2] for node in export.nodes_named("aten::masked_fill")]
    assert fills == ["nan", "inf", "-inf"]
    assert export.nodes_named("aten::full")[0]["inputs"]["values"][1] == -(2**63)
    (message,) = export.nodes_named("aten::_assert_async")
    assert message["inputs"]["values"][1] == 'a "string" \\ argument\n'


def test_what_an_odd_tensor_lacks_is_marked_absent(optap):
    run(optap, "odd_tensors")
    export = optap.export()

    def inputs(name, which=0):
        node = export.nodes_named(name)[which]
        return node["inputs"]["shapes"][0], node["inputs"]["strides"][0], node.get("absent", "")

    assert inputs("aten::to_dense") == ([3, 3], [], "input 0: strides, storage")
    assert inputs("aten::matmul") == ([3, 3], [], "input 0: strides, storage")
    assert inputs("aten::to_padded_tensor") == ([], [], "input 0: sizes, strides")
    assert "storage" in inputs("aten::relu")[2]
    assert inputs("aten::neg", -1) == ([1] * 40, [1] * 40, "")
    assert (
        export.spans_named("aten::to_padded_tensor")[0]["args"]["absent"]
        == "input 0: sizes, strides"
    )
    assert export.nodes_named("aten::dequantize")[0]["inputs"]["types"] == ["Tensor(c10::qint8)"]
    assert "meta" in {node["inputs"]["values"][0][5] for node in export.nodes_named("aten::index")}
    assert [[3, 3]] * 5000 in [
        node["inputs"]["shapes"][0] for node in export.nodes_named("aten::cat")
    ]
    assert not optap.summary()["kinds"]


def test_every_thread_and_worker_is_traced(optap):
    run(optap, "threads_and_workers")
    export = optap.export()
    sines, cosines, tangents = (
        Counter((span["pid"], span["tid"]) for span in export.spans_named(f"aten::{name}"))
        for name in ("sin", "cos", "tanh")
    )
    assert [list(counts.values()) for counts in (sines, cosines, tangents)] == [[7], [11], [4, 4]]
    ((main, first),), ((_, second),) = sines, cosines
    assert len({main, first, second}) == 3
    assert len({main} | {pid for pid, _ in tangents}) == 3
    assert "aten::tanh" not in {node["name"] for node in export.main.values()}
    named = {
        (event["pid"], event["tid"]) for event in export.events if event["name"] == "thread_name"
    }
    assert named >= {*sines, *cosines, *tangents}

"""An op of a torch.profiler trace gets the values of its own node, or the pair is refused."""

import json

import pytest
from import_support import give, kineto, refusal, span
from support import read_nodes

NOON = 1_700_049_600_000_000  # 2023-11-15 12:00:00 UTC, in microseconds.


def relus(*sizes):
    return [("aten::relu", size) for size in sizes]


def spans(ops, first=1, tid=10, shapes=True, key="External id"):
    events = []
    for at, (name, size) in enumerate(ops):
        inputs = {"Input Dims": [[size]], "Input type": ["float"]} if shapes and size else {}
        events.append(span(name, NOON + 10 * at, 5, tid=tid, **{key: first + at}, **inputs))
    return events


def nodes(ops, first=1, tid=1):
    """The schema tells which node an op has got."""
    return [
        {"name": name, "id": first + at + 2, "rf_id": first + at, "parent": 2, "tid": tid}
        | {"op_schema": f"of {size}", "inputs": [[1, 1, 0, size, 4, "cpu"]] if size else []}
        | {"input_shapes": [[size]], "input_types": ["Tensor(float)"]}
        for at, (name, size) in enumerate(ops)
    ]


def pair(optap, events, observed, **header):
    start = {"schema": "1.0.1", "pid": 10, "time": "2023-11-15 17:30:00", "start_ts": 0} | header
    give(optap, kineto(events), "k.json")
    give(optap, json.dumps(start | {"nodes": observed, "finish_ts": 900}).encode(), "e.json")
    optap.capture = "k.json,e.json"
    return optap


def paired(optap):
    """The size of each relu, with that of the node that it has got."""
    optap("convert", optap.capture, "--to", "et", "-o", "et")
    ops = [
        one for one in read_nodes(optap.folder / "et/rank-0.json").values() if "relu" in one["name"]
    ]
    return [(one["inputs"]["shapes"][0][0], one["op_schema"]) for one in ops]


STEP = [("ProfilerStep#1", None)]
THREE = relus(10, 20, 30)
NEW = {"key": "Record function id"}

TRUE_PAIRS = {
    "ids that agree": (spans(THREE), nodes(THREE)),
    "the profiler began first": (spans(STEP + THREE), nodes(THREE)),
    "the observer began first": (spans(THREE), nodes(relus(5) + THREE)),
    "ids far apart": (spans(THREE, 513), nodes(THREE)),
    "no shapes": (spans(STEP + THREE, shapes=False), nodes(THREE)),
    "two threads": (
        [*spans(THREE[:2]), spans(THREE, 511, tid=11)[2]],
        nodes(THREE[:2]) + nodes(THREE[2:], 3, tid=2),
    ),
    "a range that the observer never saw end": (
        spans(THREE[:1] + STEP + THREE[1:]),
        nodes(THREE[:1]) + nodes(THREE[1:], 3),
    ),
    "record function ids": (spans(THREE, 7, **NEW), nodes(relus(10, 10) + THREE, 5)),
}


@pytest.mark.parametrize("case", TRUE_PAIRS)
def test_a_true_pair_is_paired(any_optap, case):
    assert paired(pair(any_optap, *TRUE_PAIRS[case])) == [(n, f"of {n}") for n in (10, 20, 30)]


def test_an_op_that_the_observer_missed_keeps_the_profilers_shapes(any_optap):
    pair(any_optap, spans(relus(5) + THREE), nodes(THREE))
    assert paired(any_optap) == [(5, ""), (10, "of 10"), (20, "of 20"), (30, "of 30")]


FALSE_PAIRS = {
    "other shapes": (spans(THREE), nodes(relus(10, 20, 31)), {}, "other names or shapes"),
    "other shapes under the same ids": (
        spans(THREE, **NEW),
        nodes(relus(11, 21, 31)),
        {},
        "other names or shapes",
    ),
    "another step": (
        spans(STEP + THREE, shapes=False),
        nodes([("ProfilerStep#2", None), *THREE]),
        {},
        "other names or shapes",
    ),
    "several places": (spans(relus(5) + THREE, shapes=False), nodes(THREE), {}, "several places"),
    "another process": (spans(THREE, **NEW), nodes(THREE), {"pid": 11}, "different processes"),
    "another run with the same pid": (
        spans(THREE, shapes=False, **NEW),
        nodes(THREE),
        {"time": "2023-11-15 17:35:00"},
        "different times",
    ),
}


@pytest.mark.parametrize("case", FALSE_PAIRS)
def test_a_false_pair_is_refused(any_optap, case):
    events, observed, header, words = FALSE_PAIRS[case]
    assert words in refusal(pair(any_optap, events, observed, **header))

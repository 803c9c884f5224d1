"""A capture from any released format version opens whole. Never record one of these again."""

from array import array

import pytest
from support import E2E


@pytest.mark.parametrize(
    ("version", "steps", "line"), [(2, [2460848, 375997], 15), (3, [5160647, 673482], 16)]
)
def test_a_stored_capture_opens_whole(any_optap, version, steps, line):
    any_optap.capture = E2E / f"captures/version-{version}"
    summary, export = any_optap.summary(), any_optap.export()
    assert summary["command"] == ["python", "job.py"]
    assert summary["kinds"] == {"unfinished"}
    assert [step["duration_ns"] for step in summary["steps"]] == steps
    assert summary["ops"] == 202

    first, second = export.nodes_named("aten::cat")
    assert first["inputs"]["strides"] == [[[3, 1], [3, 1]], []]
    assert first["inputs"]["values"][0][0] == second["inputs"]["values"][0][0]
    assert export.nodes_named("aten::slice")[0]["outputs"]["values"][0][2:] == [1, 8, 4, "cpu"]
    assert export.spans_named("aten::add_")[0]["args"]["Concrete Inputs"][2] == "-0.25"
    assert export.nodes_named("aten::mul")[0]["absent"].startswith("input 0: strides, storage")
    assert "End thread id" in export.spans_named("handed over")[0]["args"]
    assert export.spans_named("never ends")[0]["args"]["unfinished"]
    tanh = export.spans_named("aten::tanh")[0]["args"]
    assert (tanh["Model"], tanh["Module"], tanh["Source"][-9:]) == (
        "Sequential_0",
        "0",
        f"job.py:{line}",
    )
    (peak,) = summary["memory"]
    assert (peak["lines"][0]["line"], peak["lines"][0]["bytes"]) == (line, 8000)


@pytest.mark.parametrize("version", [2, 3])
def test_a_stored_capture_of_gpu_work_and_calls_opens_whole(any_optap, version):
    any_optap.capture = E2E / f"captures/version-{version}-gpu"
    summary, export = any_optap.summary(), any_optap.export()
    gpu = summary["gpu"]
    assert summary["kinds"] == {"gpu_lost", "cubin"}
    assert (gpu["kernels"], gpu["memsets"], gpu["waits"], gpu["untimed_records"]) == (1, 2, 1, 1)
    assert (gpu["top_kernels"][0]["name"], gpu["top_kernels"][0]["occupancy"]) == (
        "add(float*)",
        0.75,
    )
    (kernel,) = export.of_category("kernel")
    assert (kernel["dur"], kernel["args"]["grid"]) == (2, [8, 1, 1])
    assert export.nodes[kernel["args"]["External id"]]["name"] == "range"
    (cubin,) = any_optap.folder.glob("out/et/rank-0_resources/*.cubin")
    assert cubin.read_bytes() == b"the bytes of a module"
    assert [row["calls"] for row in summary["top_functions"] if row["function"] == "work"] == [2]
    assert any(span["name"] == "Py_BytesMain" for span in export.frames)
    mark = export.spans_named("mark")[0]["args"]
    typed = {key: value for key, value in mark.items() if key.startswith("NVTX")}
    assert typed == ({"NVTX category": 7, "NVTX payload": 0.5} if version > 2 else {})


def test_a_stored_run_whose_middle_was_evicted_keeps_both_ends(any_optap):
    any_optap.capture = E2E / "captures/version-3-evicted"
    summary = any_optap.summary()
    assert (summary["kinds"], summary["ops"], summary["unstored_ops"]) == ({"evicted"}, 78, 126)
    assert [step["number"] for step in summary["steps"]] == [*range(9), *range(74, 100)]
    epochs = any_optap.export().spans_named("epoch")
    assert [span["args"]["straddles"] for span in epochs] == ["end", "start"]


@pytest.mark.parametrize(
    ("version", "ops", "steps"), [(2, 90, [4646037, 1620832]), (3, 89, [14313252, 18248867])]
)
def test_a_stored_window_of_two_ranks_opens_whole(any_optap, version, ops, steps):
    any_optap.capture = E2E / f"captures/version-{version}"
    run = ("--run", min(any_optap.capture.iterdir()).name)
    summary = any_optap.summary(*run)
    assert (summary["kinds"], summary["windows"], summary["ops"]) == (set(), [1], ops)
    assert [(step["number"], step["duration_ns"]) for step in summary["steps"]] == [
        (1, steps[0]),
        (2, steps[1]),
    ]
    assert (summary["job"]["world_size"], summary["job"]["matched_collectives"]) == (2, 2)
    for rank, export in any_optap.exports(*run).items():
        assert export.spans_named("epoch")[0]["args"]["straddles"] == "both"
        reduced = [span["args"] for span in export.spans_named("gloo:all_reduce")]
        assert [(args["Seq"], args["Collective bytes"]) for args in reduced] == [(2, 120), (3, 120)]
        node = export.nodes_named("aten::embedding")[1]["id"]
        (values,) = any_optap.folder.glob(f"out/et/rank-{rank}_resources/nid_{node}_tid_1.dat")
        assert array("q", values.read_bytes()).tolist() == [2, 7]

"""examples/replay.py runs an exported step again, from the export alone."""

import json
import shutil
from pathlib import Path

import pytest
from replay_support import copy_of, outermost_ops, replay, set_aside
from support import E2E, EXAMPLE, ROOT
from test_generated import sources_in
from test_index_data import SWITCH, values_of


def test_a_transformer_step_replays_and_each_tampered_output_fails(any_optap):
    optap = any_optap
    optap.run([optap.python, EXAMPLE, "--steps", "3"])
    ops = outermost_ops(set_aside(optap, "true").main, 1)
    path = copy_of(optap, "true", "tampered").with_name("rank-0.json")
    trace = json.loads(path.read_bytes())
    by_id = {node["id"]: node for node in trace["nodes"]}

    def first(name):
        return by_id[next(node["id"] for node in ops if node["name"] == name)]

    first("aten::embedding")["outputs"]["shapes"][0] = [8, 31, 64]
    first("aten::relu")["outputs"]["strides"][0] = [1, 8, 256]
    first("aten::flatten")["outputs"]["values"][0][1] += 10**9
    first("aten::sqrt")["attrs"].append({"name": "op_schema", "value": "gone::op(Tensor x) -> ()"})
    path.write_text(json.dumps(trace))

    true, tampered = replay(optap, "true", "tampered", options="--step 1")
    assert (true.failed, true.ops, true.kernels) == ([], len(ops), 0)
    assert true.checked > 400
    reasons = dict(tampered.failed)
    assert reasons.pop("aten::embedding").endswith("[8, 32, 64], but the trace has [8, 31, 64]")
    assert reasons.pop("aten::relu").startswith("an output has strides [8192, 256, 1]")
    assert "does not share its storage" in reasons.pop("aten::flatten")
    assert "gone" in reasons.pop("aten::sqrt")
    assert not reasons


@pytest.mark.slow
def test_a_recommender_replays_only_with_its_index_data(any_optap):
    optap = any_optap
    job = [optap.python, ROOT / "examples/dlrm.py", "--steps", "2", "--batch", "16"]
    optap.run(job, "--index-data")
    ops = outermost_ops(set_aside(optap, "with").main, 1)
    optap.run(job)
    set_aside(optap, "without")

    with_data, without = replay(optap, "with", "without")
    assert (with_data.failed, with_data.ops) == ([], len(ops))
    assert [name for name, _ in without.failed] == ["aten::embedding_bag"] * 8
    assert all(reason.startswith("offsets[0] has to be 0") for _, reason in without.failed)


@pytest.mark.slow
def test_shapes_that_follow_from_values_are_right_only_with_those_values(any_optap):
    job = """
        import torch
        table = torch.randn(50, 4)
        ids = torch.tensor([[9, 0, 7, 0, 7, 0, 3], [0, 0, 0, 0, 0, 0, 0]], dtype=torch.int32)
        for _ in range(2):
            spread = ids[:1, 2::2].expand(3, 3)
            torch.embedding(table, spread)
            spread.unique()
            torch.bincount(ids[0, 2::2])
            with torch.profiler.record_function("done"):
                pass
    """
    any_optap.run(job, "--index-data", "--step-marker", "done")
    set_aside(any_optap, "values")
    for file in copy_of(any_optap, "values", "ranges").glob("*.dat"):
        file.unlink()
    copy_of(any_optap, "values", "empty").with_name("rank-0.json").write_text('{"nodes": []}')

    values, ranges, empty = replay(any_optap, "values", "ranges", "empty")
    assert (empty.status, empty.text) == (2, "cannot replay empty/rank-0.json: it has no steps\n")
    assert (values.status, values.failed) == (0, [])
    # The range that is left gives the largest value, but not how many differ.
    assert ranges.failed == [("aten::_unique2", "an output has shape [3], but the trace has [2]")]


def storages(node):
    """Those of its inputs, without Python's numbers, which become tensors outside any op."""
    inputs = zip(node["inputs"]["values"], node["inputs"]["types"], strict=True)
    return [value[1] for value, kind in inputs if kind == "Tensor(float)"]


def check_defaults(export, kept, cached, calls):
    """Every source and no kernel node. A buffer is a new one, though it lies where another lay."""
    kernels = {name for name, text in cached.items() if name.endswith(".cpp") and "_ptr0" in text}
    assert kept.items() <= cached.items()
    assert len(kernels) == 2
    assert kernels <= kept.keys()
    assert sum("def call(" in text for text in kept.values()) == 3

    nodes = export.main
    assert not any(node["kernel_backend"] or node["tensor_range"] for node in nodes.values())
    products = [
        storages(node)
        for node in nodes.values()
        if node["op_schema"].startswith("aten::mm.out")
        and nodes[node["ctrl_deps"]]["name"].startswith("Torch-Compiled Region")
    ]
    assert [len(set(ids)) for ids in zip(*products[:calls], strict=True)] == [1, 1, calls]


def check_kernel_nodes(export, kept, resources):
    nodes = [node for node in export.main.values() if node["kernel_backend"]]
    spans = [span for span in export.spans if "kernel_file" in span["args"]]
    assert [node["kernel_backend"] for node in nodes] == ["cpp"] * 4
    for node, span in zip(nodes, spans, strict=True):
        assert any(f"\n{node['name']} = async_compile.cpp" in text for text in kept.values())
        assert span["args"]["kernel_file"] == node["kernel_file"]
        assert list(values_of(resources, node).values()) == [[row * 7 % 256 for row in range(256)]]
        assert sorted(node["inputs"]["shapes"])[:2] == [[256], [256, 256]]
        assert sorted(node["inputs"]["strides"])[:2] == [[1], [256, 1]]
    assert ["tanh(" in kept[node["kernel_file"]] for node in nodes] == [True, False] * 2

    steps = [outermost_ops(export.main, step) for step in (1, 2)]
    first, second = ({storage for op in ops for storage in storages(op)} for ops in steps)
    assert not first & second


# One test, since compiling is what takes the time.
@pytest.mark.slow
def test_a_compiled_model_has_its_sources_and_kernels_and_replays_to_the_same_number(optap):
    cache = Path(optap.environment["TORCHINDUCTOR_CACHE_DIR"])
    optap.environment |= {
        # Torch from conda-forge finds OpenMP by this.
        "CONDA_PREFIX": str(Path(optap.python).parents[1]),
        # Precompiling takes longer than the two kernels.
        "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS": "0",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "TORCHINDUCTOR_FX_GRAPH_CACHE": "1",
        "MALLOC_MMAP_THRESHOLD_": "65536",
    }
    job = [optap.python, E2E / "jobs/compiled_flow.py"]
    cold = optap.run(job, "--step-marker", "done").stdout.splitlines()
    assert cold[-1] == "graphs from the cache 0"
    export = set_aside(optap, "cold")
    kept = sources_in(optap.folder / "cold")
    check_defaults(export, kept, sources_in(cache), calls=int(cold[0]))

    # No graph is compiled again for the nodes' sake. The cache is gone before the window opens.
    optap.environment[f"{SWITCH}_EXTRAS"] = "1"
    when = ["--step-marker", "done", "--start-step", "1", "--steps", "2"]
    warm = optap.run([*job, cache], *when).stdout.splitlines()
    assert (warm[1:-1], warm[-1]) == (cold[1:-1], "graphs from the cache 3")
    assert optap.summary()["kinds"] == set()
    export = set_aside(optap, "warm")
    assert sources_in(optap.folder / "warm") == kept
    check_kernel_nodes(export, kept, optap.folder / "warm/rank-0_resources")

    ops = outermost_ops(export.main, 2)
    kernel = next(op for op in ops if op["kernel_backend"])
    (copy_of(optap, "warm", "lacking") / kernel["kernel_file"]).unlink()
    shutil.rmtree(cache, ignore_errors=True)
    refused, whole, lacking = replay(optap, "cold", "warm", "lacking")
    assert refused.status == 2
    assert refused.text.endswith("trace the job with --replay\n")
    assert (whole.failed, whole.kernels, whole.ops) == ([], 2, len(ops) - 2)
    assert whole.last_item == pytest.approx(float(warm[-2]), rel=1e-5)
    ((name, reason),) = lacking.failed
    assert name == kernel["name"]
    assert "No such file" in reason

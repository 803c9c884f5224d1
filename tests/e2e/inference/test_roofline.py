"""Bytes, the roofline and FLOP utilisation. The ops are real; a stand-in H100 has the kernels."""

import json

import pytest
from gpu_support import Timeline, source, trace
from report_support import Report
from support import real_trace

H100_FLOPS, H100_BYTES = 495e12, 3350e9

# A product on this device, which Python implements, launches a kernel as on a GPU.
PRODUCTS = """
    import torch
    torch.utils.backend_registration._setup_privateuseone_for_python_backend()
    library, stream = torch.library.Library("aten", "IMPL"), cuda.stream()
    def empty(*shape):
        return torch._C._acc.create_empty_tensor(shape, torch.float32)
    def product(left, right):
        cuda.launch(cuda.kernel("sgemm"), stream=stream)
        return empty(len(left), right.shape[1])
    library.impl("mm", product, "PrivateUse1")
    class Linear(torch.nn.Module):
        def __init__(self, width):
            super().__init__()
            self.weight = empty(4096, width)
        def forward(self, x):
            return torch.mm(x, self.weight)
    x, model = empty(4096, 4096), torch.nn.Sequential(Linear(4096), Linear(8))
"""


def products(summary):
    return {row["inputs"]: row for row in summary["top_shapes"] if row["name"] == "aten::mm"}


def test_products_are_held_against_the_roof_that_bounds_them(any_optap, browser):
    run = trace(any_optap, source(PRODUCTS, "for _ in range(6): model(x); cuda.synchronize()"))
    square, thin = (
        products(run.summary)[f"float[4096, 4096], float[4096, {n}]"] for n in (4096, 8)
    )
    assert (square["flops"], square["bytes"]) == (6 * 2 * 4096**3, 6 * 3 * 4 * 4096**2)
    assert (square["bound"], square["roof_flops_per_second"]) == ("compute", H100_FLOPS)
    assert thin["bound"] == "memory"
    assert thin["roof_flops_per_second"] == pytest.approx(thin["flops_per_byte"] * H100_BYTES)
    seconds = sum(step["duration_ns"] for step in run.summary["steps"][1:]) / 1e9
    flops = 5 * 2 * 4096 * 4096 * (4096 + 8)
    assert run.gpu["mfu"] == pytest.approx(flops / seconds / H100_FLOPS)
    browser.open(Report(any_optap).path)
    assert "bound by memory" in browser.text("body")
    browser.check_quiet()


def test_utilisation_is_of_all_the_gpus_that_ran_products(any_optap):
    job = """
        streams = [stream, (cuda.use_device(1), cuda.stream())[1]]
        for _ in range(6):
            for device, stream in enumerate(streams):
                cuda.use_device(device)
                model(x)
                cuda.synchronize()
    """
    run = trace(any_optap, source(PRODUCTS, job), devices=2)
    (kind,) = run.summary["step_kinds"]
    assert run.gpu["mfu"] == pytest.approx(kind["flops_per_second"] / H100_FLOPS / 2)


def test_a_graphs_work_is_charged_to_the_ops_that_were_captured(any_optap):
    job = """
        graph = cuda.capture(stream, lambda: model(x))
        for _ in range(5):
            with torch.profiler.record_function("replay"):
                cuda.launch_graph(graph)
                cuda.synchronize()
    """
    run = trace(any_optap, source(PRODUCTS, job), kernel_ns=1000)
    kernels = run.of("kernel")
    assert [(run.op_of(one), one["captured op"]) for one in kernels] == [
        ("replay", "aten::mm")
    ] * 10
    square = products(run.summary)["float[4096, 4096], float[4096, 4096]"]
    assert square["flops"] == 5 * 2 * 4096**3
    assert square["gpu_ns"] == pytest.approx(5000, rel=0.01)
    layers = {row["name"]: row["gpu_ns"] for row in run.summary["top_module_classes"]}
    assert layers["Linear"] == pytest.approx(10000, rel=0.01)
    rows = any_optap.query(
        "select ops.name, count(*) n from kernels join ops on captured_op_id = ops.op_id group by 1"
    )
    assert rows == [{"name": "aten::mm", "n": 10}]


def test_the_arithmetic_holds_on_a_real_a100_and_hidden_products_leave_no_utilisation(any_optap):
    path = real_trace("graph-launches.json.gz")
    summary = json.loads(any_optap("summary", path, "--json", "--top", "1000").stdout)
    theirs = Timeline(path)
    rows = products(summary)
    assert len(rows) == 3
    for op in (one for one in theirs.of("cpu_op") if one["name"] == "aten::mm"):
        (m, k), (_, n) = op["Input Dims"]
        row = rows[f"float[{m}, {k}], float[{k}, {n}]"]
        assert row["bytes"] == row["calls"] * 4 * (m * k + k * n + m * n)
        assert row["flops"] == row["calls"] * 2 * m * k * n
        assert row["roof_flops_per_second"] == pytest.approx(row["flops"] / row["bytes"] * 2039e9)
        assert 0 < row["flops_per_second"] < row["roof_flops_per_second"]
    # Nearly all of its products run in graphs, whose capture the trace lacks.
    assert summary["gpu"]["mfu"] is None

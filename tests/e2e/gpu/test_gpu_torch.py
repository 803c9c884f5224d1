"""GPU work is tied to the torch op that launched it. The ops are real; their kernels are not."""

import importlib.util
import json
import os
from pathlib import Path

import pytest
from gpu_support import PRELUDE, GpuRun, Timeline, age_driver, source, trace, use_standin

# Each of these ops launches a kernel of its own name.
OPS = """
    import warnings, torch
    from torch.profiler import record_function
    warnings.simplefilter("ignore")
    library, stream = torch.library.Library("aten", "IMPL"), cuda.stream()
    def launching(name, function):
        def compute(tensor):
            result = torch.empty_like(tensor)
            cuda.launch(cuda.kernel(name), stream=stream)
            return function(tensor, out=result)
        library.impl(name, compute, "CPU")
    for name in ("sin", "cos", "exp"):
        launching(f"aten::{name}", getattr(torch, name))
"""
TRAINING = """
    weight = torch.ones(4, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=0.1)
    graph = cuda.capture(stream, lambda: torch.ones(1).exp().exp())
    cuda.launch(cuda.kernel("in no op"))
    for _ in range(4):
        with record_function("forward"):
            loss = weight.sin().sum()
            with record_function("replay"):
                cuda.launch_graph(graph)
                cuda.synchronize()
        on_a_thread(loss.backward).join()
        optimizer.step()
    cuda.synchronize()
"""


def check_ties(run):
    owners = {"aten::exp": "replay", "in no op": None}
    assert run.names("kernel") == [
        "in no op",
        *["aten::sin", "aten::exp", "aten::exp", "aten::cos"] * 4,
    ]
    for kernel in run.of("kernel"):
        assert run.op_of(kernel) == owners.get(kernel["name"], kernel["name"])
    for kernel in run.of("kernel")[1:]:
        call, op = run.call_of(kernel), run.ops[kernel["External id"]]
        assert op["begin"] < call["begin"] < call["end"] < op["end"]
        assert call["tid"] == op["tid"]
        assert (call["tid"] != call["pid"]) == (kernel["name"] == "aten::cos")
    assert [run.op_of(wait) for wait in run.of("cuda_sync")] == ["replay"] * 4 + [None]


def test_work_is_tied_to_its_op_range_and_step(any_optap):
    # Kernels that take no time run in the order of their launches, whatever their streams.
    after = "standin.JobProfiler(13, subscribes=False).start(); torch.ones(1).neg()"
    run = trace(any_optap, source(OPS, TRAINING, after), shuffle=1, buffer_records=16, kernel_ns=1)
    check_ties(run)
    assert run.summary["kinds"] == {"no_gpu"}
    assert run.names("cpu_op")[-1] == "aten::neg"
    assert run.gpu["launches_checked"] >= 12
    assert run.gpu["launches_misplaced"] == 0

    def reach(spans):
        return [(span["tid"], span["begin"], span["end"]) for span in spans]

    def on_gpu(name):
        return reach(span for span in run.of("gpu_user_annotation") if span["name"] == name)

    sin, first, second, cos = (reach(run.of("kernel")[start::4]) for start in range(1, 5))
    replays = [(*one[:2], other[2]) for one, other in zip(first, second, strict=True)]
    assert on_gpu("replay") == replays
    assert set(on_gpu("forward")) == {*sin, *replays}
    assert on_gpu("ProfilerStep#2") == [sin[2], replays[2]]

    any_optap("convert", any_optap.capture, "--to", "kineto", "--steps", "2:3", "-o", "part")
    part = Timeline(any_optap.folder / "part/rank-0.pt.trace.json")
    assert reach(part.of("kernel")) == [sin[2], first[2], second[2], cos[2]]


@pytest.mark.slow
def test_without_callbacks_times_give_the_same_ties(any_optap):
    run = trace(
        any_optap,
        source(OPS, TRAINING),
        12,
        before="import torch",
        fail="cuptiEnableCallback:0",
        kernel_ns=1,
    )
    check_ties(run)
    assert run.gpu["launches_checked"] == 0


@pytest.mark.parametrize(
    "order",
    [
        pytest.param("import torch; cuda.start()", marks=pytest.mark.slow),
        "cuda.start(); import torch",
    ],
    ids=["after", "before"],
)
@pytest.mark.slow
def test_cuda_may_start_on_either_side_of_the_cuda_wheels_import(any_optap, order):
    packages = Path(importlib.util.find_spec("torch").origin).parents[1]
    copies = [os.path.realpath(path) for path in packages.glob("nvidia/*/lib/libcupti.so.*")]
    if not copies:
        pytest.skip("this torch is no CUDA wheel")
    use_standin(any_optap)
    # The real CUPTI 13.2 crashes on any driver but a real one, so it must not be called.
    age_driver(any_optap)
    del any_optap.environment["OPTAP_CUPTI"]
    body = """
        import json
        with torch.profiler.profile() as profiler:
            torch.ones(1).neg()
        assert "aten::neg" in [event.name for event in profiler.events()]
        paths = {line.split()[-1] for line in open("/proc/self/maps") if "libcupti" in line}
        print(json.dumps(sorted(paths)))
    """
    run = GpuRun(any_optap, any_optap.run(source(PRELUDE, order, body)))
    assert json.loads(run.stdout) == copies
    assert os.path.realpath(run.summary["processes"][0]["cupti"]) == copies[0]
    assert not run.gpu["traced"]
    assert run.summary["calls"]["aten::neg"] == 1

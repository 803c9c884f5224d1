"""NVTX ranges, through NVIDIA's real headers and through torch's own calls."""

import pytest
from support import E2E, NVIDIA_HEADERS

TORCH_JOB = """
    import torch
    from torch.cuda import nvtx
    x = torch.ones(2)
    print(has_nvtx := torch.backends.cuda.is_built())
    for _ in range(3 * has_nvtx):
        with nvtx.range("iteration"), torch.profiler.record_function("inside"):
            x.neg()
"""


@pytest.fixture
def program(any_optap):
    source = E2E / "programs/nvtx_job.cpp"
    any_optap.execute(["g++", "-isystem", NVIDIA_HEADERS, source, "-pthread", "-ldl", "-o", "job"])
    return [any_optap.folder / "job"]


def test_every_kind_of_range_is_recorded_in_a_program_without_torch(any_optap, program):
    assert any_optap.run(program, "--nvtx").stdout == "0 1 0 0 -1\n"
    export = any_optap.export()
    (mark,) = export.nodes_named("mark")
    assert export.ancestors(mark) == ["library:registered", "wide é€😀", "outer"]
    typed = [span["args"] for span in export.spans_named("registered")]
    assert [args["NVTX payload"] for args in typed] == [0.5, -3, str(2**64 - 1)]
    assert {(args["NVTX category"], args["NVTX color"]) for args in typed} == {(7, "0xFF00A0B0")}
    assert "NVTX category" not in export.spans_named("library:registered")[0]["args"]
    assert "End thread id" in export.spans_named("handed over")[0]["args"]
    assert len(export.spans_named("x" * 4096 + "...")) == 1
    assert export.spans_named("never ends")[0]["args"]["unfinished"]
    assert {span["cat"] for span in export.spans} == {"user_annotation"}


def test_ranges_are_recorded_only_on_request(any_optap, program):
    assert any_optap.run(program).stdout == any_optap.untraced(program).stdout
    assert any_optap.summary()["kinds"] == {"no_torch"}


def test_another_tool_keeps_nvtx_and_the_capture_says_so(any_optap):
    any_optap.environment["NVTX_INJECTION64_PATH"] = "/opt/tool.so"
    result = any_optap.run(["printenv", "NVTX_INJECTION64_PATH"], "--nvtx")
    assert result.stdout == "/opt/tool.so\n"
    assert "NVTX ranges are not traced" in any_optap.summary()["problems"][0]["message"]


def test_ranges_nest_with_ops_and_can_mark_steps(any_optap):
    result = any_optap.run(TORCH_JOB, "--nvtx", "--step-marker", "iteration")
    if result.stdout != "True\n":
        pytest.skip("this torch is built without CUDA, and so without NVTX")
    export = any_optap.export()
    assert [export.ancestors(node) for node in export.nodes_named("aten::neg")] == [
        ["inside", "iteration", f"ProfilerStep#{step}"] for step in range(3)
    ]

"""The tables by op and shape count the calls that the job made and the FLOPs that it did."""

import copy
import re
import textwrap

import pytest
from conftest import PYTHONS
from findings_support import Scenario, start
from support import Optap

HELPERS = """
    import torch.nn.functional as F
    from torch.utils.flop_counter import FlopCounterMode
    def make(*sizes, grad=True):
        return torch.ones(sizes, requires_grad=grad)
"""
CASES = {
    "linear": "F.linear(make(3, 5, 7), make(11, 7), make(11))",
    "matmul": "make(2, 3, 5, 7) @ make(2, 3, 7, 4)",
    "einsum": "torch.einsum('bij,jk->bik', make(2, 3, 4), make(4, 5))",
    "baddbmm": "torch.baddbmm(make(2, 3, 5), make(2, 3, 4), make(2, 4, 5))",
    "conv1d": "F.conv1d(make(2, 3, 17), make(4, 3, 5), make(4), stride=2)",
    "conv2d": "F.conv2d(make(2, 3, 17, 13), make(4, 3, 3, 2), None, (2, 3), (1, 0), (2, 1))",
    "first layer": "F.conv2d(make(2, 3, 8, 8, grad=False), make(4, 3, 3, 3), padding=1)",
    "conv3d": "F.conv3d(make(1, 2, 5, 6, 7), make(3, 2, 2, 2, 2))",
    "transposed": "F.conv_transpose2d(make(2, 4, 5, 6), make(4, 3, 3, 3), stride=2)",
    # Torch's counter leaves the groups out of the gradient of a weight.
    "grouped": "F.conv2d(make(2, 6, 8, 8), make(9, 2, 3, 3, grad=False), groups=3)",
    "attention": "F.scaled_dot_product_attention(make(2, 3, 5, 8), *[make(2, 3, 7, 8)] * 2)",
    "unfused": "F.scaled_dot_product_attention(make(2, 5, 8), make(2, 7, 8), make(2, 7, 4))",
}


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    optap = Optap(tmp_path_factory.mktemp("flops"), PYTHONS[0])
    puppet = start(optap, textwrap.dedent(HELPERS))
    yield puppet
    puppet.end()
    optap.end_started()


@pytest.mark.parametrize("case", CASES)
def test_flops_are_those_of_torchs_counter(job, case):
    work = f"({CASES[case]}).sum().backward()"
    expected = job(f"""
        with FlopCounterMode(display=False) as counter:
            {work}
        counts = counter.get_flop_counts()["Global"]
        answer = {{str(op).replace(".", "::"): flops for op, flops in counts.items()}}
    """)
    summary = Scenario(job, work).summary
    assert expected
    assert {op["name"]: op["flops"] for op in summary["top_ops"] if op["flops"]} == expected
    assert sum(row["flops"] or 0 for row in summary["top_shapes"]) == sum(expected.values())


WRAPPERS = """
    import contextlib, warnings
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.autograd import forward_ad
    from torch.testing._internal.two_tensor import TwoTensor
    from torch.utils._python_dispatch import TorchDispatchMode
    warnings.simplefilter("ignore")
    a, three = torch.ones(8, 8), torch.ones(3, 8, 8)
    class Forward(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            return op(*args, **(kwargs or {}))
    class Skip(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            return a.clone()
    def compiled():
        torch._dynamo.reset()
        return torch.compile(lambda x: torch.mm(x, x), backend="aot_eager")
"""
# How often the job calls `mm`, and how many products of that size are really worked out.
WRAPPED = {
    "with torch.autocast('cpu'): a.mm(a)": (1, 1),
    "with Forward(), Forward(): a.mm(a)": (1, 1),
    "with Skip(): a.mm(a)": (1, 0),
    "TwoTensor(a, a).mm(a)": (1, 2),
    "torch.vmap(torch.mm)(three, three)": (1, 3),
    "torch.vmap(torch.mm, (0, None))(three, a)": (1, 3),
    "torch.func.jvp(torch.mm, (a, a), (a, a))": (1, 3),
    "with forward_ad.dual_level(): x = forward_ad.make_dual(a, a); x.mm(x)": (1, 3),
    "torch.func.grad(lambda x: x.mm(a).sum())(a)": (2, 2),
    "a.to_sparse().mm(a), a.mm(a.to_sparse_csr())": (2, 0),
    "a.to('meta').mm(a.to('meta'))": (1, 0),
    "with contextlib.suppress(RuntimeError): a.mm(a.double())": (1, 0),
    "f = compiled(); f(a), f(a)": (2, 2),
}


@pytest.mark.parametrize("work", WRAPPED)
def test_a_wrapped_product_has_the_calls_and_flops_that_are_real(job, work):
    calls, products = WRAPPED[work]
    job(WRAPPERS)
    run = Scenario(job, work)
    # On an older torch, only stacks show a mode that does not call the op.
    job(f"""
        with torch.profiler.profile(record_shapes=True, with_stack={"Skip" in work}) as profile:
            {work}
        profile.export_chrome_trace("wrapped.json")
    """)
    imported = copy.copy(run.window)
    imported.capture = imported.folder / "wrapped.json"
    for summary in (run.summary, imported.summary()):
        assert summary["calls"]["aten::mm"] == calls
        rows = [row for row in summary["top_shapes"] if row["name"] == "aten::mm"]
        assert {row["inputs"] for row in rows} <= {
            "float[8, 8], float[8, 8]",
            "float[8, 8], double[8, 8]",
        }
        assert sum(row["calls"] for row in rows) == calls
        for table in (summary["top_ops"], rows):
            assert sum(row["flops"] or 0 for row in table) == products * 2 * 8**3


def test_tracing_is_no_call_even_without_stacks(job):
    job(WRAPPERS)
    source = """
        with FakeTensorMode():
            torch.ones(8, 8).mm(torch.ones(8, 8))
        compiled()(a)
    """
    summary = Scenario(job, source, "--stacks", "none").summary
    (row,) = [op for op in summary["top_ops"] if op["name"] == "aten::mm"]
    assert (row["calls"], row["flops"]) == (1, 2 * 8**3)


def test_an_op_that_raises_has_no_flops(job):
    source = """
        with contextlib.suppress(RuntimeError):
            torch.addmm(three, a, a)
    """
    job(WRAPPERS)
    (row,) = [op for op in Scenario(job, source).summary["top_ops"] if op["name"] == "aten::addmm"]
    assert row["flops"] is None


def test_a_shape_has_a_row_with_its_rate(job):
    source = """
        a, b = torch.ones(8, 64), torch.ones(64, 32)
        for _ in range(3):
            a @ b, b.t() @ b
        torch.ones(9, 9, device="meta").mm(torch.ones(9, 9, device="meta"))
        torch.cat([a] * 6)
    """
    run = Scenario(job, source)
    rows = {(row["name"], row["inputs"]): row for row in run.summary["top_shapes"]}
    row = rows["aten::mm", "float[8, 64], float[64, 32]"]
    spans = run.window.export().spans_named("aten::mm")[:6:2]
    assert row["host_ns"] == pytest.approx(sum(span["dur"] * 1000 for span in spans), abs=5)
    assert (row["calls"], row["flops"]) == (3, 3 * 2 * 8 * 64 * 32)
    assert row["flops_per_second"] == pytest.approx(row["flops"] / row["host_ns"] * 1e9)
    assert rows["aten::mm", "float[9, 9], float[9, 9]"]["flops"] is None
    assert ("aten::cat", "(" + "float[8, 64], " * 4 + "... of 6)") in rows
    assert row["bytes"] == 3 * 4 * (8 * 64 + 64 * 32 + 8 * 32)
    text = run.window("summary", run.window.capture, "--top", "99").stdout
    assert re.search(r"FLOP/s +2\.91  aten::mm float\[8, 64\], float\[64, 32\]", text)


def test_without_arguments_no_flops_are_made_up(job):
    summary = Scenario(job, "torch.ones(4, 4) @ torch.ones(4, 4)", "--no-args").summary
    assert summary["calls"]["aten::mm"] == 1
    assert not any(op["flops"] or op["flops_per_second"] for op in summary["top_ops"])
    assert not summary["top_shapes"]

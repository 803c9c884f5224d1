"""What is recorded of an op, beyond what torch's own tools can confirm."""

import struct

import pytest


def test_scalars_are_exact(optap):
    numbers = [1e-8, 0.1, -0.0, 5e-324, 1.7976931348623157e308, 3.0, 2**63 - 1, -(2**55) - 1, True]
    optap.run(f"""
        import torch
        x = torch.empty(1, dtype=torch.complex128, device="meta")
        for number in {numbers} + [1.5 - 2e-9j]:
            torch.ops.aten.fill_.Scalar(x, number)
    """)
    export = optap.export()
    recorded = [node["inputs"]["values"][1] for node in export.nodes_named("aten::fill_")]
    assert [repr(number) for number in recorded[:-1]] == [repr(number) for number in numbers]
    texts = [span["args"]["Concrete Inputs"][1] for span in export.spans_named("aten::fill_")]
    assert struct.pack("6d", *map(float, texts[:6])) == struct.pack("6d", *numbers[:6])
    assert complex(texts[-1]) == 1.5 - 2e-9j


def test_hostile_names_stay_text_in_json_and_on_the_terminal(optap):
    names = ['say "hi"', "C:\\new", "\x1b[2J\x07\n", "训练🔥", "../../escape", "n" * 70000, ""]
    optap.run(f"""
        import ctypes, torch
        ctypes.CDLL(None).prctl(15, b"bad\\xff\\x1b")  # Names this thread, and so those it starts.
        def work():
            for name in {names!r}:
                with torch.profiler.record_function(name):
                    torch.ones(1)
        import threading; thread = threading.Thread(target=work); thread.start(); thread.join()
    """)
    export = optap.export()
    assert [span["name"] for span in export.spans if span["cat"] == "user_annotation"] == names
    text = optap("summary", optap.capture).stdout
    assert "\\x1b[2J\\x07\\x0a" in text
    assert all(line.isprintable() and len(line) < 400 for line in text.split("\n"))


def test_no_args_records_names_and_times_only(any_optap):
    any_optap.run("import torch; torch.ones(2).add(31337)", "--no-args")
    export = any_optap.export()
    assert "Input Dims" not in export.spans_named("aten::add")[0]["args"]
    assert not any(
        node["inputs"]["values"] or node["outputs"]["values"] for node in export.nodes.values()
    )
    assert "--no-args" in export.kineto["optap_problems"][-1]
    assert not any_optap.summary()["kinds"]


def test_ranges_may_end_out_of_order_and_on_other_threads(optap):
    optap.run("""
        import threading, time, torch
        from torch.profiler import record_function
        first, second = record_function("first"), record_function("second")
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        torch.ones(1).sin()
        second.__exit__(None, None, None)

        future = torch.futures.Future()
        def start():
            with record_function("remote") as remote:
                remote._call_end_callbacks_on_future(future)
        for work in start, lambda: (time.sleep(0.2), future.set_result(1)):
            thread = threading.Thread(target=work); thread.start(); thread.join()
        torch.ones(1).cos()
    """)
    export = optap.export()
    assert export.ancestors(export.nodes_named("aten::sin")[0])[0] == "second"
    assert export.ancestors(export.nodes_named("aten::cos")[0]) == []
    (remote,) = export.spans_named("remote")
    assert remote["dur"] >= 200_000
    assert len({remote["pid"], remote["tid"], remote["args"]["End thread id"]}) == 3
    assert not optap.summary()["kinds"]


@pytest.mark.slow
def test_a_gloo_collective_is_paired_with_its_end_and_adopts_no_op(optap):
    optap.environment["GLOO_SOCKET_IFNAME"] = "lo"
    optap.run("""
        import os, torch, torch.distributed as dist
        dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=0, world_size=1)
        x = torch.ones(1 << 16)
        copies = [x.clone() for _ in range(20)]
        for work in [(dist.all_reduce(copy, async_op=True), x.sin())[0] for copy in copies]:
            work.wait()
        dist.destroy_process_group()
    """)
    export = optap.export()
    assert [node["inputs"]["shapes"] for node in export.nodes_named("gloo:all_reduce")] == [
        [[65536]]
    ] * 20
    assert all(export.ancestors(node) == [] for node in export.nodes_named("aten::sin"))
    assert not optap.summary()["kinds"]


@pytest.mark.slow
def test_an_op_that_raises_ends_and_the_next_is_not_inside_it(optap):
    optap.run("""
        import contextlib, torch
        with contextlib.suppress(RuntimeError):
            torch.ones(2, 3) @ torch.ones(2, 3)
        torch.ones(1).sin()
    """)
    export = optap.export()
    assert export.nodes_named("aten::matmul")[0]["absent"] == "outputs: none seen"
    assert export.ancestors(export.nodes_named("aten::sin")[0]) == []


@pytest.mark.slow
def test_an_operator_defined_again_at_the_same_address_gets_its_new_schema(optap):
    optap.run("""
        import torch
        for turn in range(20):
            with torch.library._scoped_library("mine", "FRAGMENT") as library:
                library.define(f"op{turn % 2}(Tensor x, int n={turn}) -> Tensor")
                library.impl(f"op{turn % 2}", lambda x, n=0: x.clone(), "CPU")
                torch._C._jit_get_operation(f"mine::op{turn % 2}")[0](torch.ones(1))
    """)
    nodes = [node for node in optap.export().main.values() if node["name"].startswith("mine::")]
    expected = [f"mine::op{turn % 2}(Tensor x, int n={turn}) -> Tensor" for turn in range(20)]
    assert [node["op_schema"] for node in nodes] == expected


@pytest.mark.slow
def test_a_list_too_large_for_the_ring_is_cut_and_marked(any_optap):
    any_optap.run("import torch; torch.cat([torch.ones(1, 1)] * 30000)")
    (node,) = any_optap.export().nodes_named("aten::cat")
    assert len(node["inputs"]["values"][0]) == 1024
    assert node["absent"] == "input 0: the last 28976 elements"
    assert node["outputs"]["shapes"] == [[30000, 1]]
    assert any_optap.summary()["kinds"] == {"arguments"}


def test_ids_follow_tensors_and_not_their_addresses(optap):
    optap.run("""
        import torch
        x = torch.ones(4, 4)
        for _ in range(20):
            x.mm(x).t().exp_().sum()
    """)
    export = optap.export()

    def ids(name, side):
        return [tuple(node[side]["values"][0][:2]) for node in export.nodes_named(name)]

    products, views = ids("aten::mm", "outputs"), ids("aten::t", "outputs")
    assert len(set(ids("aten::mm", "inputs"))) == 1
    assert len({tensor for tensor, _ in products + views}) == 40
    assert len({storage for _, storage in products}) == 20
    assert [storage for _, storage in views] == [storage for _, storage in products]
    assert ids("aten::t", "inputs") == products
    assert (
        ids("aten::exp_", "inputs")
        == ids("aten::exp_", "outputs")
        == ids("aten::sum", "inputs")[::2]
        == views
    )
    assert min(min(products)) > max(export.nodes)


@pytest.mark.slow
def test_a_weight_that_autocast_keeps_has_one_id(optap):
    optap.run("""
        import torch
        layer = torch.nn.Linear(4, 4)
        with torch.autocast("cpu"):
            layer(layer(torch.ones(2, 4)))
    """)
    calls = [node["inputs"] for node in optap.export().nodes_named("aten::linear")]
    first, second = (call["values"][1] for call in calls if "BFloat16" in call["types"][1])
    assert first == second


@pytest.mark.slow
def test_spawned_and_execd_children_are_traced(optap):
    optap.run("""
        import multiprocessing, os, subprocess, sys, torch
        def child():
            torch.ones(1).cos()
        if __name__ == "__main__":
            torch.ones(1).sin()
            process = multiprocessing.get_context("spawn").Process(target=child)
            process.start(), process.join()
            script = 'import torch; torch.ones(1).%s()'
            shell = ["sh", "-c", '"$0" -c "$1"; true']
            subprocess.run([*shell, sys.executable, script % "tan"], check=True)
            os.execv(sys.executable, [sys.executable, "-c", script % "exp"])
    """)
    export = optap.export()
    sin, cos, tan, exp = (
        export.spans_named(f"aten::{name}")[0]["pid"] for name in ("sin", "cos", "tan", "exp")
    )
    assert len({sin, cos, tan}) == 3
    assert exp == sin
    assert not optap.summary()["kinds"]

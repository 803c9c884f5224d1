"""What the job computes, and what torch does for it, are the same traced as untraced."""

import pytest
from support import EXAMPLE


def assert_same_output(optap, job):
    expected = optap.untraced(job).stdout
    assert expected
    assert optap.run(job).stdout == expected


def test_a_seeded_run_gives_bit_identical_losses(optap):
    assert_same_output(optap, [optap.python, EXAMPLE, "--steps", "21", "--workers", "1"])


@pytest.mark.slow
def test_the_start_up_check_settles_nothing_that_the_job_may_still_set(optap):
    assert_same_output(
        optap,
        """
        import os, torch
        os.environ["ATEN_CPU_CAPABILITY"] = "default"
        print(len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd")))
        torch.set_num_interop_threads(3)
        torch.set_num_threads(2)
        torch.manual_seed(1)
        print(torch.backends.cpu.get_cpu_capability(), torch.randn(99).sum().item())
        print(torch.get_num_threads(), torch.autograd._get_sequence_nr())
        """,
    )


def test_a_process_without_torch_gets_no_mapping_thread_or_descriptor(any_optap):
    assert_same_output(
        any_optap,
        """
        import os
        print("optap-ring" in open("/proc/self/maps").read())
        print(sorted(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task")))
        """,
    )


@pytest.mark.slow
def test_a_subclass_is_never_asked_for_its_sizes(optap):
    assert_same_output(
        optap,
        """
        import torch
        asked = []

        class Shy(torch.Tensor):
            @staticmethod
            def __new__(cls, inner):
                self = torch.Tensor._make_wrapper_subclass(
                    cls, [9], dispatch_sizes_strides_policy="sizes", dispatch_device=True)
                self.inner = inner
                return self

            @classmethod
            def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
                asked.append(str(func))
                result = func(args[0].inner, *args[1:], **(kwargs or {}))
                return Shy(result) if isinstance(result, torch.Tensor) else result

        print(Shy(torch.ones(2, 3)).neg().shape, asked)
        """,
    )
    outer, *_, inner = optap.export().nodes_named("aten::neg")
    assert outer["inputs"]["shapes"] == [[]]
    assert outer["absent"].startswith("input 0: sizes, strides, device")
    assert inner["inputs"]["shapes"] == [[2, 3]]


@pytest.mark.slow
def test_compiling_with_dynamic_shapes_gives_the_same_guards_and_graphs(optap):
    assert_same_output(
        optap,
        """
        import torch
        from torch._dynamo.backends.common import aot_autograd
        from torch._guards import TracingContext

        def show(graph, _inputs):
            shapes = TracingContext.get().fake_mode.shape_env
            print(graph.code, [str(guard.expr) for guard in shapes.guards], shapes.replacements)
            return graph.forward

        @torch.compile(dynamic=True, backend=aot_autograd(fw_compiler=show))
        def f(x, w):
            return torch.cat([x, x * 2]).view(-1, x.shape[1])[1:].mm(w).relu().sum()

        torch.manual_seed(0)
        for rows, width in (3, 4), (5, 6), (8, 7):
            f(torch.randn(rows, width), torch.randn(width, 9, requires_grad=True)).backward()
        print(dict(torch._dynamo.utils.counters["stats"]))
        """,
    )
    export = optap.export()
    assert any("sizes" in node.get("absent", "") for node in export.nodes_named("aten::mm"))
    assert [[15, 7], [7, 9]] in [
        node["inputs"]["shapes"] for node in export.nodes_named("aten::mm")
    ]


def test_a_job_that_runs_the_profiler_sees_the_same_and_keeps_its_own_steps(optap):
    assert_same_output(
        optap,
        """
        import torch
        from torch.profiler import profile, schedule
        weight = torch.ones(3, requires_grad=True)
        optimizer = torch.optim.SGD([weight], lr=0.1)
        with profile(schedule=schedule(wait=1, warmup=1, active=2), record_shapes=True) as profiler:
            for _ in range(4):
                weight.sin().sum().backward()
                optimizer.step()
                profiler.step()
        print(sorted((event.key, event.count) for event in profiler.key_averages()))
        """,
    )
    summary = optap.summary()
    assert summary["step_source"] == "job"
    assert summary["calls"]["aten::sin"] == 4
    assert not any(span["args"].get("inferred") for span in optap.export().spans)


def test_tracing_keeps_no_tensor_alive(optap):
    result = optap.run("""
        import torch
        from torch.multiprocessing.reductions import StorageWeakRef
        x = torch.ones(4)
        y = x.neg()
        storages = [StorageWeakRef(t.untyped_storage()) for t in (x, y)]
        del x, y
        print([storage.expired() for storage in storages])
    """)
    assert result.stdout == "[True, True]\n"


def test_native_stacks_leave_files_alone_that_take_the_numbers_of_closed_ones(any_optap):
    job = """
        import os, torch
        torch.ones(2).sin()
        os.closerange(3, 1 << 16)
        files = [open(f"file-{number}", "w+b") for number in range(8)]
        torch.nn.Linear(2, 2)(torch.ones(2)).cos().sum().backward()
        print([os.path.isfile(file.fileno()) and not os.path.getsize(file.name) for file in files])
    """
    assert any_optap.run(job, "--stacks", "all").stdout == f"{[True] * 8}\n"
    assert any("at::" in frame for frame in any_optap.stacks()["aten::cos"][0])

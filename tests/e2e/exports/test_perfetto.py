"""Perfetto's own format, against the Kineto export of the same capture."""

import os
import random
from itertools import accumulate

import pytest
from conftest import PYTHONS
from distributed_support import forked_ranks
from gpu_support import cuda_job, use_standin
from import_support import give, kineto, launches, span
from perfetto_support import Pftrace, check_against_kineto, checked_pftrace, convert_both
from support import PATIENCE, Optap, real_trace

TRAINING = r"""
    import os, torch
    from torch.profiler import record_function
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU(), torch.nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for _ in range(12):
        optimizer.zero_grad()
        model(torch.ones(4, 8)).sum().backward()
        optimizer.step()

    first, second = record_function("first"), record_function("second")
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    torch.ones(1)
    second.__exit__(None, None, None)
    with record_function('a "b",\\u0041 [c]:\n\x01é'):
        torch._assert_async(torch.ones(1), 'x\\", "y": [\t{é')

    if (pid := os.fork()) == 0:
        torch.eye(2)
        os._exit(0)
    os.waitpid(pid, 0)
"""

RANKS = """
    def main(rank):
        with record_function(f"mine {rank}"):
            dist.all_reduce(torch.ones(3))
            (torch.ones(2, requires_grad=True) * 2).sum().backward()
"""


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    optap = Optap(tmp_path_factory.mktemp("perfetto"), PYTHONS[0])
    optap.run(TRAINING, "--memory")
    return optap, checked_pftrace(optap)


def test_a_training_run_has_all_that_its_kineto_file_has_in_an_eighth_of_the_size(training):
    _, trace = training
    assert trace.times_smaller >= 8
    assert trace.uninterned == 0
    assert len(trace.groups()) == 2
    assert {"cpu_op", "user_annotation", "python_function"} <= {one.cat for one in trace.slices}
    assert ("aten::addmm", "AddmmBackward0") in {
        (one.name, other.name) for one, other in trace.flows
    }
    product = next(one for one in trace.slices if one.name == "aten::addmm")
    assert product.args["Input Dims"] == "[[8],[4,8],[8,8],[],[]]"
    assert product.parent.name == "aten::linear"


def test_text_from_the_job_stays_whole(training):
    _, trace = training
    assert trace.named('a "b",\\u0041 [c]:\n\x01é').cat == "user_annotation"


def test_ranges_that_end_out_of_order_keep_their_times(training):
    first, second = map(training[1].named, ("first", "second"))
    assert first.begin < second.begin < first.end < second.end


def test_memory_is_a_counter(training):
    _, trace = training
    process = trace.named("first").path[0]
    changes = [one for one in trace.instants if one.name == "[memory]" and one.path[0] == process]
    assert len(changes) > 100
    assert trace.counters[process, "cpu allocated"] == [
        (one.begin, one.args["Total Allocated"]) for one in changes
    ]


def test_some_steps_can_be_taken_out(training):
    trace = checked_pftrace(training[0], "--steps", "3:5")
    steps = [one.name for one in trace.slices if one.name.startswith("ProfilerStep#")]
    assert steps == ["ProfilerStep#3", "ProfilerStep#4"]


def test_gpu_work_is_on_its_stream_and_tied_to_its_launch(any_optap):
    use_standin(any_optap, shuffle=3, buffer_records=5)
    job = """
        stream, kernel = cuda.stream(), cuda.kernel("node")
        graph = cuda.capture(stream, lambda: [cuda.launch(kernel, stream=stream) for _ in range(3)])
        cuda.launch_graph(graph, stream)
        run("alone")
    """
    any_optap.run(cuda_job(job), "--to", "perfetto")
    trace = checked_pftrace(any_optap)
    arrows = [(call.name, work.name) for call, work in trace.flows if work.cat == "kernel"]
    assert sorted(arrows) == [*[("cudaGraphLaunch", "node")] * 3, ("cudaLaunchKernel", "alone")]
    gpu, stream = trace.named("alone").path
    assert gpu.startswith("GPU 0 (")
    assert stream.startswith("stream ")

    kernels = [(call, work) for call, work in trace.flows if work.cat == "kernel"]
    changes = [(call.begin, 1) for call, _ in kernels] + [(work.end, -1) for _, work in kernels]
    times, steps = zip(*sorted(changes), strict=True)
    assert dict(trace.counters[gpu, "pending work"]) == dict(
        zip(times, accumulate(steps), strict=True)
    )
    assert len(Pftrace(any_optap.capture / "perfetto/trace.pftrace").slices) == len(trace.slices)


def kernel(name, begin, length, number):
    return span(name, begin, length, "kernel", 0, 7, device=0, stream=7, correlation=number)


def test_kernels_that_overlap_are_all_kept_and_none_is_inside_another(any_optap):
    draw = random.Random(1)
    kernels = [
        kernel(f"k{n}", 1000 + draw.randrange(60), draw.randrange(8), n) for n in range(1, 200)
    ]
    trace = checked_pftrace(give(any_optap, kineto(kernels)))
    assert len(trace.slices) == len(kernels)
    assert all(one.parent is None for one in trace.slices)
    assert len({one.path for one in trace.slices}) == 1


def test_slices_with_equal_times_nest_as_their_ops_did(any_optap):
    events = [span("outer", 1000, 10), span("same", 1000, 10), span("start", 1000, 5)]
    events += [span("end", 1005, 5), span("next", 1010, 5), span("empty", 1012, 0)]
    trace = checked_pftrace(give(any_optap, kineto(events)))
    parents = {one.name: one.parent and one.parent.name for one in trace.slices}
    assert parents == {
        **{"outer": None, "same": "outer", "start": "same"},
        **{"end": "same", "next": None, "empty": "next"},
    }


def test_slices_deeper_than_perfetto_allows_are_kept(any_optap):
    events = [span(f"level {n}", 1000 + n, 2000 - 2 * n) for n in range(600)]
    assert len(checked_pftrace(give(any_optap, kineto(events))).slices) == 600


def test_names_that_find_the_table_full_are_written_out(any_optap):
    events = [span(f"{n:04}" * 500, 1000 + n, 1) for n in range(4200)]
    assert 0 < checked_pftrace(give(any_optap, kineto(events))).uninterned < 1000


def test_warnings_are_in_the_file(any_optap):
    cut = give(any_optap, kineto(launches(3))[:-200])
    trace = Pftrace(convert_both(cut)[0])
    messages = [one.args["message"] for one in trace.instants if one.path[-1] == "optap warnings"]
    assert messages
    assert set(messages) >= {problem["message"] for problem in cut.summary()["problems"]}


@pytest.mark.parametrize(
    "name", ["alexnet", "event-sync", "graph-launches", "nccl", "rocm", "triton"]
)
def test_a_real_gpu_trace_loses_nothing(any_optap, name):
    any_optap.capture = real_trace(f"{name}.json.gz")
    trace = checked_pftrace(any_optap)
    assert any(one.cat == "kernel" for one in trace.slices)
    assert trace.times_smaller >= 8 or len(trace.slices) < 500


def check_ranks(path, kineto_folder, ranks):
    trace = Pftrace(path)
    assert [group.split()[:2] for group in trace.groups()] == [["rank", str(n)] for n in ranks]
    for rank, group in zip(ranks, trace.groups(), strict=True):
        check_against_kineto(trace, kineto_folder / f"rank-{rank}.pt.trace.json", group)
        assert trace.named(f"mine {rank}").path[0] == group
    assert os.listdir(path.parent) == ["trace.pftrace"]


@pytest.mark.slow
def test_all_ranks_are_in_one_file(any_optap):
    optap = any_optap
    meeting = optap.folder / "meeting"
    stale = optap.capture / "perfetto/rank-2.pftrace"
    stale.parent.mkdir(parents=True)
    stale.write_text("of an earlier job")
    os.utime(stale, (1, 1))

    # The second node ends, and so exports, only when told to.
    launchers = []
    for ranks, ending in (([0, 1], ""), ([2], "import atexit; atexit.register(sys.stdin.read)\n")):
        script = optap.folder / f"node{ranks[0]}.py"
        script.write_text(f"import sys\n{ending}" + forked_ranks(RANKS, 3, ranks, meeting))
        launchers.append(optap.start(script, "--to", "kineto,perfetto", "--force"))
    assert launchers[0].wait(PATIENCE) == 0
    assert sorted(os.listdir(stale.parent)) == [f"rank-{rank}.pftrace" for rank in range(3)]
    assert Pftrace(stale.with_name("rank-1.pftrace")).named("mine 1")
    launchers[1].communicate(timeout=PATIENCE)
    check_ranks(stale.with_name("trace.pftrace"), optap.capture / "kineto", [0, 1, 2])

    check_ranks(*convert_both(optap), [0, 1, 2])
    for options in ([], ["--rank", "1"]):
        words = ("convert", optap.capture, "--to", "perfetto", "-o", "both/perfetto", *options)
        assert "trace.pftrace exists" in optap(*words, status=1).stderr
    check_ranks(*convert_both(optap, "--rank", "1"), [1])

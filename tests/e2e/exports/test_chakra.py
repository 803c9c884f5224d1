"""The Chakra export of a single process. Its kernels run on the stand-in."""

import json
from collections import Counter, defaultdict
from itertools import pairwise

import pytest
from chakra_support import Graph, graph_of, micros, operands
from conftest import PYTHONS
from gpu_support import WORK, Timeline, cuda_job, trace, use_standin
from support import E2E, Optap, read_nodes, real_trace

JOB = r"""
    import torch
    from torch.profiler import record_function
    def beside(body):
        on_a_thread(body).join()

    library, stream = torch.library.Library("job", "DEF"), cuda.stream()
    library.define("scale(Tensor x, str note='a, (b!') -> Tensor")
    def scale(x, note=""):
        cuda.launch(cuda.kernel("scaling"), stream=stream)
        return x.clone()
    library.impl("scale", scale, "CPU")

    made = torch.arange(6.0)
    beside(lambda: made.cumsum(0))
    part = made[2:]
    beside(lambda: made.sub_(1))
    part.tanh()
    beside(lambda: torch.zeros(3).erf())
    torch.ops.job.scale(made, "it's \"true\", \\false\n\U0001f525")
    cuda.synchronize()
    made.clamp(float("-inf"), 1e-8).sort(descending=True)
    with record_function(b"not \xff UTF-8"):
        pass

    model = torch.nn.Sequential(torch.nn.Linear(6, 4), torch.nn.Sigmoid())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(4):
        with record_function("iteration"):
            beside(model(made).sum().backward)
            optimizer.step()
            optimizer.zero_grad()
    if os.fork() == 0:
        made.cosh()
        os._exit(0)
    os.wait()
    with record_function("never ends"):
        cuda.wait_for_flush()
        os._exit(0)
"""


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    optap = Optap(tmp_path_factory.mktemp("chakra"), PYTHONS[0])
    use_standin(optap)
    optap.run(cuda_job(JOB), "--to", "chakra,et,kineto")
    optap.graph = Graph(optap.capture / "chakra/trace.0.et")
    return optap


def test_each_op_is_a_node_that_agrees_with_both_json_exports(job):
    theirs = read_nodes(job.capture / "et/rank-0.json")
    timeline = Timeline(job.capture / "kineto/rank-0.pt.trace.json")
    spans = {span["External id"]: span for span in timeline.of("cpu_op", "user_annotation")}
    ops = job.graph.where(lambda node: node.attrs["is_cpu_op"])
    assert {op.id for op in ops} == {node["id"] for node in theirs.values() if node["rf_id"]}

    inside = Counter()
    for op in reversed(ops):
        node, span = theirs[op.id], spans[op.id]
        assert (op.name, op.type) == (node["name"], "COMP_NODE")
        assert (op.parent.id if op.parent else 0) == theirs[node["ctrl_deps"]]["rf_id"]
        for key in ("rf_id", "fw_parent", "seq_id", "scope", "tid", "fw_tid", "op_schema"):
            assert op.attrs[key] == node[key]
        for key in ("inferred", "unfinished", "absent"):
            assert op.attrs.get(key) == node.get(key)
        for key in ("inputs", "outputs"):
            del node[key]["strides"]
            assert json.dumps(operands(getattr(op.message, key))) == json.dumps(node[key])

        whole = span["end"] - span["begin"]
        inside[node["ctrl_deps"]] += whole
        own = 0 if "inferred" in node else whole - inside[op.id]
        assert (op.begin, op.end - op.begin) == (micros(span["begin"]), micros(own))
        assert op.attrs["inclusive_micros"] == micros(whole)

    assert job.graph.named("never ends").attrs["unfinished"]
    assert job.graph.named("not \ufffd UTF-8")
    note = operands(job.graph.named("job::scale").message.inputs)["values"][1]
    assert note == 'it\'s "true", \\false\n\U0001f525'
    assert job.graph.metadata["pid"] == spans[ops[0].id]["pid"]
    assert not job.graph.all_named("aten::cosh")


def test_the_ops_of_a_thread_form_a_chain(job):
    threads = defaultdict(list)
    for op in job.graph.where(lambda node: node.attrs["is_cpu_op"]):
        threads[op.attrs["tid"]].append(op)
    assert len(threads) == 8
    for ops in threads.values():
        for earlier, later in pairwise(sorted(ops, key=lambda op: op.id)):
            assert earlier.id in later.needs


def test_an_op_needs_whichever_op_last_wrote_its_inputs(job):
    graph = job.graph
    assert "aten::arange" in graph.named("aten::cumsum").needs.values()
    # The view came first, and another thread then wrote to its storage.
    assert {"aten::slice", "aten::sub_"} <= set(graph.named("aten::tanh").needs.values())
    assert not graph.follows(graph.named("aten::tanh"), graph.named("aten::cumsum"))
    assert not graph.follows(graph.named("aten::erf"), graph.all_named("aten::arange")[0])
    # The `!` in its schema is in a default value.
    assert "job::scale" not in graph.named("aten::clamp").needs.values()


def test_a_backward_pass_on_another_thread_lies_between_forward_pass_and_optimizer(job):
    graph = job.graph
    forwards, backwards = map(graph.all_named, ("aten::sigmoid", "aten::sigmoid_backward"))
    updates = graph.all_named("aten::add_")[::2]
    assert len(forwards) == 4
    for forward, backward, update in zip(forwards, backwards, updates, strict=True):
        assert forward.attrs["tid"] != backward.attrs["tid"]
        assert forward.id in backward.needs
        assert graph.follows(update, backward)


def test_a_kernel_follows_its_op_and_the_host_waits_for_it(job):
    kernel, op = job.graph.named("scaling"), job.graph.named("job::scale")
    assert kernel.parent is op
    assert op.id in kernel.needs
    assert kernel.id in job.graph.named("aten::clamp").needs
    assert not job.graph.follows(job.graph.named("aten::clone"), kernel)


def test_a_range_of_steps_is_a_graph_of_its_own(job):
    part = graph_of(job, "--steps", "1:3")
    steps = part.where(lambda node: node.name.startswith("ProfilerStep"))
    assert [step.name for step in steps] == ["ProfilerStep#1", "ProfilerStep#2"]
    assert len(part.all_named("aten::sigmoid_backward")) == 2
    for node in part.nodes.values():
        whole = job.graph.nodes[node.id]
        assert (node.name, node.begin, node.end) == (whole.name, whole.begin, whole.end)
        assert node.needs.keys() == whole.needs.keys() & part.nodes.keys()


def test_an_earlier_export_is_replaced_only_by_force(job):
    file = job.capture / "chakra/trace.0.et"
    before = file.read_bytes()
    refusal = job("convert", job.capture, "--to", "chakra", "-o", file.parent, status=1)
    assert "trace.0.et exists" in refusal.stderr
    job("convert", job.capture, "--to", "chakra", "-o", file.parent, "--force")
    assert list(file.parent.iterdir()) == [file]
    assert file.read_bytes() == before


def test_a_stored_capture_of_a_job_without_a_gpu_converts(any_optap):
    any_optap.capture = E2E / "captures/version-2"
    names = Counter(node.name for node in graph_of(any_optap).nodes.values())
    ops = (node["name"] for node in any_optap.export().main.values() if node["rf_id"])
    assert names == Counter(ops)
    assert names["aten::cat"] == 2


STREAMS = """
    one, two, three = cuda.stream(), cuda.stream(), cuda.stream()
    event, never = cuda.event(), cuda.event()
    def launch(name, stream):
        cuda.launch(cuda.kernel(name), stream=stream)
    launch("a", one)
    cuda.call("cuEventRecord", event, one)
    launch("b", one)
    cuda.call("cuStreamWaitEvent", two, never, 0)
    launch("alone", two)
    cuda.call("cuStreamWaitEvent", two, event, 0)
    cuda.call("cuEventRecord", event, two)
    cuda.call("cuStreamWaitEvent", three, event, 0)
    cuda.call("cuMemsetD8Async", cuda.allocate(64), 0, 64, three)
    launch("after the event", two)
    cuda.call("cuStreamSynchronize", one)
    launch("after the stream", cuda.stream())
    cuda.synchronize()
    graph = cuda.capture(one, lambda: (launch("first", one), launch("second", one)))
    cuda.launch_graph(graph, cuda.stream())
    cuda.synchronize()
"""


def test_gpu_work_is_ordered_by_streams_events_and_synchronisation(any_optap):
    run = trace(any_optap, STREAMS, shuffle=1, buffer_records=4, kernel_ns=30_000)
    graph = graph_of(any_optap)
    memset = "Memset (Device)"
    everything = {"b", "after the event", memset, "after the stream"}
    assert {node.name: set(node.needs.values()) for node in graph.nodes.values()} == {
        "a": set(),
        "b": {"a"},
        "alone": set(),
        memset: {"a", "alone"},
        "after the event": {"a", "alone"},
        "after the stream": {"b"},
        "first": everything,
        "second": {"first", *everything},
    }
    assert graph.named(memset).attrs["tensor_size"] == 64
    for span in run.of(*WORK):
        node = graph.named(span["name"])
        assert (node.type, node.attrs["is_cpu_op"]) == ("COMP_NODE", False)
        assert (node.begin, node.attrs["stream"]) == (micros(span["begin"]), span["stream"])
        assert node.end - node.begin == micros(span["end"] - span["begin"])


@pytest.mark.parametrize("name", ["alexnet", "event-sync", "graph-launches"])
def test_no_edge_contradicts_what_a_real_gpu_did(any_optap, name):
    path = real_trace(f"{name}.json.gz")
    use_standin(any_optap, shuffle=1, buffer_records=1000)
    any_optap.run([any_optap.python, E2E / "jobs/gpu_replay.py", path])
    graph, original = graph_of(any_optap), Timeline(path)
    assert len(graph.nodes) == len(original.of(*WORK))

    streams, crossings = defaultdict(list), 0
    for node in graph.nodes.values():
        streams[node.attrs["stream"]].append(node)
        for earlier in map(graph.nodes.get, node.needs):
            # In one of these traces, a copy starts 2 µs before its stream's last kernel has ended.
            assert earlier.end <= node.begin + 3
            crossings += earlier.attrs["stream"] != node.attrs["stream"]
    assert bool(crossings) == bool(original.of("cuda_sync"))
    for nodes in streams.values():
        for earlier, later in pairwise(sorted(nodes, key=lambda node: node.begin)):
            assert earlier.id in later.needs

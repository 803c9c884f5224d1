"""What torch's own profiler and observer write comes through an import and an export."""

import gzip
import json
from collections import Counter

import pytest
from chakra_support import Graph, graph_of
from gpu_support import CALLS, WORK, Timeline
from import_support import exported, give, kineto, launch, refusal, span, violations, warnings
from support import E2E, Optap, read_nodes, real_trace

LANE = 10_000_000
OPS = ("cpu_op", "user_annotation")
INPUTS = ("Input type", "Input Dims", "Input Strides")
COLLECTIVE = (
    *("Collective name", "dtype", "In msg nelems", "Out msg nelems", "Group size"),
    *("Process Group Name", "Process Group Ranks"),
)


@pytest.fixture(scope="module")
def theirs(tmp_path_factory, python):
    optap = Optap(tmp_path_factory.mktemp("profiled"), python)
    optap.execute([python, E2E / "jobs/profiled.py", "traces"])
    return optap.folder / "traces"


def reading(optap, path):
    optap.capture = path
    return optap


def rows(spans, *keys):
    """Exports put what may end on any thread in a lane, whose tid ends like the thread's."""
    spans = (one | {"tid": one["tid"] % LANE} if "gloo:" in one["name"] else one for one in spans)
    return Counter(repr([one.get(key) for key in ("name", "begin", "end", *keys)]) for one in spans)


def tree(nodes):
    """The ops in order, with places in the stead of ids."""

    def without_ids(value, kind):
        if kind.startswith("Tensor("):
            return value[2:]
        if kind.startswith("GenericList[Tensor"):
            return [item[2:] for item in value]
        return value

    def side(lists):
        return lists | {"values": list(map(without_ids, lists["values"], lists["types"]))}

    ops = [one for one in nodes.values() if not one["name"].startswith(("[pytorch", "## process"))]
    places = {node["id"]: place for place, node in enumerate(ops)}
    return [
        {key: node[key] for key in ("name", "op_schema", "scope", "seq_id", "tid", "fw_tid")}
        | {link: places.get(node[link]) for link in ("ctrl_deps", "fw_parent")}
        | {key: side(node[key]) for key in ("inputs", "outputs")}
        for node in ops
    ]


def nodes_of(optap):
    optap("convert", optap.capture, "--to", "et", "-o", "et", "--force")
    return read_nodes(optap.folder / "et/rank-0.json")


def flows(trace):
    """When each forward op began, by when its backward op did."""
    ends = [event for event in trace.events if event.get("cat") == "fwdbwd"]
    base = trace.file["baseTimeNanoseconds"]
    times = {(end["ph"], end["id"]): base + round(end["ts"] * 1000) for end in ends}
    return {time: times["s", key] for (phase, key), time in times.items() if phase == "f"}


def test_ops_keep_their_times_inputs_and_flows(any_optap, theirs):
    original = Timeline(theirs / "events.json")
    again = exported(reading(any_optap, theirs / "events.json"))
    keys = ("cat", "pid", "tid", "Sequence number", *INPUTS)
    assert len(original.of(*OPS)) > 300
    assert rows(again.of(*OPS), *keys) == rows(original.of(*OPS), *keys)
    assert violations(theirs / "events.json") == []
    assert violations(any_optap.folder / "again/rank-0.pt.trace.json") == []
    assert flows(original)
    assert flows(original).items() <= flows(again).items()
    full = next(op for op in again.of("cpu_op") if op["name"] == "aten::full")
    assert full["Concrete Inputs"][:2] == ["[2]", "inf"]


def test_python_calls_and_allocations_keep_their_times(any_optap, theirs):
    def calls(trace):
        spans = [one for one in trace.of("python_function") if not one.get("inferred")]
        return rows(one for one in spans if "profiled.py" in one["name"] and "step" in one["name"])

    def changes(trace):
        memory = [event["args"] for event in trace.events if event["name"] == "[memory]"]
        return Counter((one["Addr"], one["Bytes"]) for one in memory if one["Bytes"] > 0)

    original = Timeline(theirs / "events.json")
    again = exported(reading(any_optap, theirs / "events.json"))
    assert len(calls(original)) == 3
    assert calls(again) == calls(original)
    assert changes(original)
    assert changes(again) == changes(original)


def test_ops_are_charged_to_the_users_code_and_modules(any_optap, theirs):
    ops = exported(reading(any_optap, theirs / "events.json")).of("cpu_op")
    for name in ("aten::addmm", "AddmmBackward0"):
        named = [op for op in ops if op["name"] == name]
        assert Counter(op["Module"] for op in named) == {"Linear_0": 3, "Linear_1": 3}
        assert all("profiled.py:" in op["Source"] for op in named)


def test_the_summary_has_the_profiles_steps_and_says_what_it_lacks(any_optap, theirs):
    summary = reading(any_optap, theirs / "events.json").summary()
    names = Counter(Timeline(theirs / "events.json").names(*OPS))
    assert summary["ops"] == names.total()
    assert len(summary["steps"]) == 3
    assert summary["calls"]["aten::mm"] == names["aten::mm"]
    assert summary["kinds"] == {"import"}
    assert "no outputs, schemas or tensor ids" in warnings(summary)


def test_an_execution_trace_keeps_its_nodes(any_optap, theirs):
    original = read_nodes(theirs / "nodes.json")
    again = nodes_of(reading(any_optap, theirs / "nodes.json"))
    assert len(original) > 300
    assert tree(again) == tree(original)
    groups = next(node for node in again.values() if node["name"].startswith("## process"))
    assert '"backend_config": "cpu:gloo' in groups["inputs"]["values"][0]
    relu, product = (
        [node for node in again.values() if node["name"] == name]
        for name in ("aten::relu", "aten::addmm")
    )
    assert relu[0]["inputs"]["values"][0] == product[0]["outputs"]["values"][0]


def test_no_times_are_made_up_for_an_execution_trace(any_optap, theirs):
    summary = reading(any_optap, theirs / "nodes.json").summary()
    assert summary["calls"]["aten::addmm"] == 6
    assert "has no times" in warnings(summary)
    refused = any_optap("convert", any_optap.capture, "--to", "kineto", "-o", "out", status=1)
    assert "has no times" in refused.stderr


@pytest.mark.parametrize("form", ["{0}", "{0}/nodes.json,{0}/events.json"])
def test_a_pair_has_the_times_of_one_and_the_values_of_the_other(any_optap, theirs, form):
    export = reading(any_optap, form.format(theirs)).export()
    again = Timeline(any_optap.folder / "out/kineto/rank-0.pt.trace.json")
    assert rows(again.of(*OPS), "tid") == rows(Timeline(theirs / "events.json").of(*OPS), "tid")

    def values(nodes):
        keys = ("name", "op_schema", "inputs", "outputs")
        return [[op[key] for key in keys] for op in tree(nodes) if op["op_schema"]]

    assert values(export.main) == values(read_nodes(theirs / "nodes.json"))


@pytest.mark.parametrize("shift", [1, 600])
def test_a_pair_without_record_function_ids_is_aligned_by_its_ops(any_optap, theirs, shift):
    file = json.loads((theirs / "events.json").read_text())
    for event in file["traceEvents"]:
        if number := event.get("args", {}).pop("Record function id", None):
            event["args"]["External id"] = number + shift
    give(any_optap, json.dumps(file).encode())
    old = tree(nodes_of(reading(any_optap, f"trace.json,{theirs}/nodes.json")))
    assert old == tree(nodes_of(reading(any_optap, theirs)))


def test_traces_of_two_profiles_are_no_pair(any_optap, theirs):
    give(any_optap, kineto(launch(0)))
    assert "no op in common" in refusal(reading(any_optap, f"trace.json,{theirs}/nodes.json"))


def test_an_execution_trace_that_is_cut_off_gives_its_whole_nodes(any_optap, theirs):
    whole = (theirs / "nodes.json").read_bytes()
    summary = give(any_optap, whole[: whole.rindex(b'"name": "aten::addmm"')]).summary()
    assert summary["calls"]["aten::addmm"] == 5
    assert "cut off after" in warnings(summary)


def test_the_first_schema_of_execution_traces_is_read(any_optap):
    node = b"""{"name": "%s", "id": %d, "rf_id": 1, "parent": %d, "tid": 1, "op_schema": "s",
        "inputs": [[7, 8, 1, 6, 4, "cpu"], [2, true]], "input_shapes": [[2, 3], [[], []]],
        "input_types": ["Tensor(float)", "GenericList[Int,Bool]"], "outputs": []}"""
    nodes = node % (b"inner", 4, 3) + b"," + node % (b"outer", 3, 2)
    outer, inner = tree(nodes_of(give(any_optap, b'{"schema": "1.0.1", "nodes": [%s]}' % nodes)))
    assert (outer["name"], inner["ctrl_deps"], inner["op_schema"]) == ("outer", 0, "s")
    assert inner["inputs"]["values"] == [[1, 6, 4, "cpu"], [2, True]]
    assert inner["inputs"]["shapes"] == [[2, 3], [[], []]]


def test_a_kernel_gets_the_collective_that_launched_it(any_optap):
    facts = dict(zip(COLLECTIVE, ("allreduce", "BFloat16", 12, 12, 2, "0", "[0, 1]"), strict=True))
    record = span("record_param_comms", 1, 9, Global_rank_start=0, Global_rank_stride=1, **facts)
    call = span("cudaLaunchKernelExC", 2, 1, "cuda_runtime", correlation=5)
    work = span("ncclDevKernel", 20, 4, "kernel", 0, 7, correlation=5)
    kernel = exported(give(any_optap, kineto([record, call, work]))).named("ncclDevKernel")
    assert kernel.items() >= (facts | {"Collective bytes": 24}).items()
    assert not {"grid", "context", "registers per thread", "Seq"} & kernel.keys()


def test_a_collective_of_an_old_trace_has_the_size_of_its_range(any_optap):
    def call(at, name, types, sizes, dtype):
        return [
            span(f"c10d::{name}", at, 9, Input_type=types, Input_Dims=sizes),
            span("record_param_comms", at + 1, 7, Input_type=["TensorList"], Input_Dims=[[]]),
            span("nccl:x", at + 2, 5, "user_annotation", Input_type=[dtype], Input_Dims=[[6]]),
            span("cudaLaunchKernel", at + 3, 1, "cuda_runtime", correlation=at),
            span("ncclKernel", at + 50, 4, "kernel", 0, 7, correlation=at),
        ]

    events = call(10, "allreduce_", ["TensorList", "", "", "Scalar"], [[]] * 4, "float")
    events += call(20, "_allgather_base_", ["long", "long", ""], [[12], [6], []], "long")
    kernels = exported(give(any_optap, kineto(events))).of("kernel")
    facts = [(one["Collective kind"], one["dtype"], one["Collective bytes"]) for one in kernels]
    assert facts == [("all_reduce", "Float", 24), ("all_gather", "Long", 48)]


@pytest.mark.parametrize(
    ("name", "communicates"),
    [
        ("void ncclKernel_Sum<float>", True),
        ("void vllm::cross_device_reduce_1stage<__nv_bfloat16, 2>(vllm::RankData*)", True),
        ("void pack<ncclFloat, Kernel>", False),
    ],
)
def test_every_view_agrees_on_which_kernels_communicate(any_optap, name, communicates):
    record = span("record_param_comms", 1, 9, Collective_name="allreduce")
    call = span("cudaLaunchKernel", 2, 1, "cuda_runtime", correlation=5)
    give(any_optap, kineto([record, call, span(name, 20, 4, "kernel", 0, 7, correlation=5)]))
    assert ("Collective name" in exported(any_optap).named(name)) == communicates
    assert (any_optap.summary()["gpu"]["devices"][0]["communication_ns"] > 0) == communicates
    any_optap("report", any_optap.capture, "-o", "report.html")
    page = (any_optap.folder / "report.html").read_text().partition('"timelines"')[2]
    names = json.JSONDecoder().raw_decode(page.partition('"names":')[2])[0]
    assert ("kernel" not in names) == communicates
    assert (graph_of(any_optap).named(name).type == "COMM_COLL_NODE") == communicates


def test_a_communication_kernel_without_a_call_is_no_compute_node(any_optap):
    """As in a CUDA graph, at the end of a batch, and in a trace without args."""
    names = ("ncclDevKernel_AllGather_RING_LL", "ncclDevKernel_SendRecv", "gemm")
    events = [span("cudaGraphLaunch", 1, 1, "cuda_runtime", correlation=5)]
    events += [
        span(name, 9 + at, 1, "kernel", 0, 7, correlation=5) for at, name in enumerate(names)
    ]
    nodes = [*map(graph_of(give(any_optap, kineto(events))).named, names)]
    assert [(node.type, node.attrs.get("comm_type")) for node in nodes] == [
        ("COMM_COLL_NODE", 2),
        ("COMM_COLL_NODE", None),
        ("COMP_NODE", None),
    ]
    assert not any("comm_size" in node.attrs for node in nodes)


def test_a_collective_has_no_sizes_that_its_trace_lacks(any_optap):
    lists = {"Input_type": ["TensorList", "TensorList", ""], "Input_Dims": [[]] * 3}
    facts = {"Collective_name": "all_to_allv", "dtype": "Float", "In_msg_nelems": 40}
    events = [
        span("c10d::alltoall_", 1, 5, **lists),
        span("record_param_comms", 10, 5, In_split_size="[1, 1, ..., 1]", **facts),
        span("record_param_comms", 20, 5, Collective_name="send", Rank=1, Dst_Rank=5),
    ]
    hidden, shortened, send = exported(give(any_optap, kineto(events))).of("cpu_op")
    assert hidden["Collective kind"] == "all_to_all"
    assert not {"Collective bytes", "dtype", "In msg nelems"} & hidden.keys()
    assert (shortened["Collective bytes"], shortened.get("In split size")) == (160, None)
    assert send["Dst Rank"] == 1


def test_a_process_with_nothing_but_steps_is_not_the_main_one(any_optap):
    events = [span("ProfilerStep#1", 1, 5000, "user_annotation", pid=99), *launch(0)[:3]]
    processes = give(any_optap, kineto(events)).summary()["processes"]
    assert {one["pid"]: one["main"] for one in processes} == {99: False, 10: True}


@pytest.mark.parametrize(
    ("name", "rank"),
    [(f"{name}.json.gz", 0) for name in ("alexnet", "event-sync", "triton", "nccl", "rocm")]
    + [("graph-launches.json.gz", 0), ("two-ranks", 0), ("two-ranks", 1)],
)
def test_a_real_gpu_trace_comes_through(any_optap, name, rank):
    path = real_trace(name)
    again = exported(reading(any_optap, path), rank)
    source = path / f"rank-{rank}.json.gz" if path.is_dir() else path
    original = Timeline(source)
    ours = violations(any_optap.folder / f"again/rank-{rank}.pt.trace.json")
    assert Counter(ours) <= Counter(violations(source))
    recorded = (one for one in again.of(*OPS) if not one.get("inferred"))
    assert rows(recorded, "tid") == rows(original.of(*OPS), "tid")
    assert rows(again.of(*CALLS), "tid", "cbid") == rows(original.of(*CALLS), "tid", "cbid")
    waits = ("correlation", "wait_on_stream", "wait_on_cuda_event_record_corr_id")
    assert rows(again.of("cuda_sync"), *waits) == rows(original.of("cuda_sync"), *waits)

    def work(trace):
        spans = sorted(trace.of(*WORK), key=lambda one: (one["begin"], one["correlation"]))
        return [one | {"op": op_of(trace, one)} for one in spans]

    def op_of(trace, one):
        """Old releases put the correlation id in its place."""
        op = ops[trace].get(one.get("External id"))
        return op and (op["name"], op["begin"])

    ops = {trace: {op["External id"]: op for op in trace.of(*OPS)} for trace in (original, again)}
    # Ids, tracks and the base of times are optap's own, and ROCm's "kind" only repeats the name.
    renewed = {"args", "ts", "pid", "External id", "kind", "memory bandwidth (GB/s)"}
    assert work(original)
    for mine, other in zip(work(again), work(original), strict=True):
        # Kineto passes over the range that torch puts around a call of NCCL.
        is_in_range = mine["op"] and mine["op"][0].startswith("nccl:")
        if other["op"] is None or other["External id"] == other["correlation"] or is_in_range:
            del other["op"]
        kept = other.keys() - renewed
        assert {key: mine.get(key) for key in kept} == {key: other[key] for key in kept}


@pytest.mark.parametrize("name", ["triton.json.gz", "two-ranks/rank-0.json.gz"])
def test_a_real_trace_has_every_kernel_in_its_graph(any_optap, name):
    any_optap("convert", real_trace(name), "--to", "chakra", "-o", "graph")
    nodes = Graph(any_optap.folder / "graph/trace.0.et").nodes.values()
    work = [node for node in nodes if "stream" in node.attrs]
    assert len(work) == len(Timeline(real_trace(name)).of(*WORK))
    for node in work:
        assert (node.attrs.get("comm_size", 0) > 0) == node.name.startswith("nccl")


def test_the_waits_of_a_real_trace_keep_their_arguments(any_optap):
    keys = ("collective_name", "dtype", "in_msg_nelems", "out_msg_nelems", "pg_size")
    nodes = nodes_of(reading(any_optap, real_trace("nccl.json.gz"))).values()
    ours = [tuple(map(node.get, keys)) for node in nodes if node["name"] == "record_param_comms"]
    spans = [
        one for one in Timeline(real_trace("nccl.json.gz")).of("cpu_op") if "Collective name" in one
    ]
    assert Counter(ours) == Counter(tuple(map(one.get, COLLECTIVE[:5])) for one in spans)
    assert ("wait", "Byte", 0, 0, 1) in ours


def test_a_real_execution_trace_comes_through(any_optap):
    path = real_trace("resnet.et.json.gz")
    plain = any_optap.folder / "plain.json"
    plain.write_bytes(gzip.decompress(path.read_bytes()))
    assert tree(nodes_of(reading(any_optap, path))) == tree(read_nodes(plain))

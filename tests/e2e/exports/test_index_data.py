"""--index-data: the values of integer inputs, as ops saw them."""

import json
from array import array

import pytest
from gpu_support import GpuRun, build_library, cuda_job, use_standin
from support import E2E, read_nodes

SWITCH = "ENABLE_PYTORCH_EXECUTION_TRACE"
TYPE_CODES = {"int8": "b", "int16": "h", "int32": "i", "int64": "q"}
TYPE_CODES |= {f"u{dtype}": code.upper() for dtype, code in TYPE_CODES.items()}


def ranges_of(node):
    return json.loads(node["tensor_range"] or "{}")


def values_of(resources, node, dtype="int64"):
    """By the position of the input among the node's tensors."""
    return {
        path.stem.rpartition("_")[2]: array(TYPE_CODES[dtype], path.read_bytes()).tolist()
        for path in resources.glob(f"nid_{node['id']}_tid_*.dat")
    }


def by_range(nodes, op):
    """The outermost nodes of an op, by the name of the range around each."""
    return {
        nodes[node["ctrl_deps"]]["name"]: node
        for node in nodes.values()
        if node["name"] == op and nodes[node["ctrl_deps"]]["scope"] == 7
    }


def test_every_view_and_dtype_has_its_values_and_the_unreadable_have_none(optap):
    result = optap.run(E2E / "jobs/index_values.py", "--index-data=test::look,scatter_")
    held, export = json.loads(result.stdout), optap.export()
    resources = optap.folder / "out/et/rank-0_resources"
    looks = by_range(export.main, "test::look")

    assert len(held) == 45
    for name, values in held.items():
        node = looks.pop(name)
        position = str(node["inputs"]["types"][0].count("Tensor"))
        assert ranges_of(node) == {position: [min(values), max(values)]}, name
        assert values_of(resources, node, name.split()[0]) == {position: values}, name
    assert looks.keys() == {"bool", "float", "empty", "meta", "sparse", "freed", "shrunk", "fake"}
    scatter = by_range(export.main, "aten::scatter_")["overwritten"]
    assert values_of(resources, scatter) == {"0": [5, 6, 7], "1": [2, 0], "2": [8, 9]}

    assert sum(bool(node["tensor_range"]) for node in export.main.values()) == len(held) + 1
    assert len(list(resources.iterdir())) == len(held) + 3
    assert optap.summary()["kinds"] == set()


LOOKUPS = """
    import torch
    from torch.profiler import record_function
    torch.manual_seed(0)
    table, again = torch.ones(1 << 16, 1), torch.randint(1 << 16, (5000,))
    for step in range(30):
        fresh = torch.randint(1 << 16, (5000,))
        fresh[:2] = torch.tensor([-1 - step, 65535])
        with record_function(f"fresh {step}"):
            table[fresh]
        with record_function(f"again {step}"):
            torch.embedding(table, again.clone())
        fresh + 1
    with record_function("expanded"):
        torch.tensor([[3], [4]]).expand(2, 1 << 40).index_select(1, torch.tensor([], dtype=int))
"""


def test_values_are_stored_once_and_past_the_budget_only_their_range(any_optap):
    optap = any_optap
    result = optap.run(LOOKUPS, "--index-data", "--index-budget", "440K")
    nodes, resources = optap.export().main, optap.folder / "out/et/rank-0_resources"
    fresh, again = by_range(nodes, "aten::index"), by_range(nodes, "aten::embedding")

    # Eleven tensors of 40 kB fit, and one of them is the one that comes again.
    for step in range(30):
        assert ranges_of(fresh[f"fresh {step}"]) == {"1": [-1 - step, 65535]}
        assert bool(values_of(resources, fresh[f"fresh {step}"])) == (step < 10)
    files = [resources / f"nid_{node['id']}_tid_1.dat" for node in again.values()]
    assert len(files) == 30
    assert len({path.stat().st_ino for path in files}) == 1
    assert sum(path.stat().st_size for path in optap.capture.glob("*/resources/*")) < 200_000
    assert ranges_of(by_range(nodes, "aten::index_select")["expanded"]) == {"0": [3, 4]}
    assert not any(node["tensor_range"] for node in nodes.values() if node["name"] == "aten::add")

    (problem,) = (one for one in optap.summary()["problems"] if one["kind"] == "index_data")
    left_out = sum(
        len(ranges_of(node)) - len(values_of(resources, node))
        for node in nodes.values()
        if node["tensor_range"]
    )
    assert left_out == optap.summary()["replay"]["omitted_index_inputs"] > 20
    assert f"{left_out} integer inputs, past the budget" in problem["message"]
    assert problem["message"] in result.stderr

    # An export of a damaged capture leaves no file of the one before it, and makes none up.
    for pack in optap.capture.glob("*/resources/*"):
        pack.write_bytes(pack.read_bytes()[:-1])
    assert {"damaged", "index_data"} <= optap.summary()["kinds"]
    assert ranges_of(by_range(optap.export().main, "aten::index")["fresh 0"])
    assert not list(resources.iterdir())


OBSERVED = """
    import torch
    observer = torch.profiler.ExecutionTraceObserver().register_callback("theirs.json")
    if has_extras := hasattr(observer, "set_extra_resource_collection"):
        observer.set_extra_resource_collection(True)
    grid, picks = torch.tensor([[1, 2], [3, 4]]), torch.tensor([[0, 0], [1, 0]])
    table, rows = torch.ones(3, 3), torch.tensor([2, 1], dtype=torch.int32)
    observer.start()
    with torch.profiler.record_function("observed"):
        torch.gather(grid, 1, picks), table[:, rows], torch.embedding(table, picks), grid + picks
    observer.stop()
    observer.unregister_callback()
    print(has_extras)
"""


@pytest.mark.slow
def test_torchs_switches_give_what_they_give_in_its_observer(any_optap):
    optap = any_optap
    optap.environment |= {
        f"{SWITCH}_SAVE_INTEGRAL_TENSOR_RANGE": "0",
        f"{SWITCH}_SAVE_INTEGRAL_TENSOR_DATA": "aten::gather,aten::index",
    }
    if optap.untraced(OBSERVED).stdout != "True\n":
        pytest.skip("this torch's observer saves no tensor data")
    optap.environment[SWITCH] = "1"
    optap.run(OBSERVED.replace("observer.start()", "").replace("theirs", "unused"))

    def data(trace):
        nodes, resources = read_nodes(trace), trace.with_name(f"{trace.stem}_resources")
        return [
            (node["name"], ranges_of(node), values_of(resources, node, "uint8"))
            for node in nodes.values()
            if nodes[node["ctrl_deps"]]["name"] == "observed"
        ]

    ours = data(optap.capture / "et/rank-0.json")
    assert ours == data(optap.folder / "theirs.json")
    assert [name for name, _, values in ours if values] == ["aten::gather", "aten::index"]
    assert ours[-1][:2] == ("aten::add", {"0": [1, 4], "1": [0, 1]})


def test_index_data_needs_arguments(any_optap):
    result = any_optap.run(["true"], "--replay", "--no-args", status=2)
    assert "--no-args" in result.stderr
    any_optap.environment[f"{SWITCH}_EXTRAS"] = "1"
    assert "--no-args leaves out" in any_optap.run(["true"], "--no-args").stderr


# Stands in for the one function of torch's that needs a GPU here.
CURRENT_STREAM = """
    extern "C" {
    void* current_streams[2];
    int aoti_torch_get_current_cuda_stream(int device, void** stream) {
      *stream = current_streams[device];
      return 0;
    }
    }
"""
ON_THE_GPU = """
    import torch
    from torch.profiler import record_function
    if not hasattr(torch._C, "_construct_CUDA_Tensor_From_Storage_And_Metadata"):
        sys.exit(print("no CUDA"))
    streams = (ctypes.c_void_p * 2).in_dll(
        ctypes.CDLL("./stream.so", ctypes.RTLD_GLOBAL), "current_streams")
    library = torch.library.Library("test", "DEF")
    library.define("look(Tensor values) -> ()")
    library.impl("look", lambda values: None, "CUDA")

    def look(name, device=0, size=(4,), stride=(1,), offset=0):
        place = torch.device("cuda", device)
        storage = torch._C._construct_storage_from_data_pointer(memory.value, place, 16)
        tensor = torch._C._construct_CUDA_Tensor_From_Storage_And_Metadata(
            dict(nbytes=16, data_ptr=memory.value, size=size, stride=stride, dtype=torch.int32,
                 device=place, storage_offset=offset), storage)
        with record_function(name):
            torch.ops.test.look(tensor)

    def write(stream, position, value):
        cuda.call("cuStreamWriteValue32_v2", stream, memory.value + 4 * position, value, 0)

    memory, mine, other = cuda.allocate(16), cuda.stream(), cuda.stream()
    streams[0] = mine
    write(mine, 1, 11), write(other, 2, 22), write(mine, 3, 33)
    look("in order")
    look("view", size=(2, 2), stride=(2, 0), offset=1)
    cuda.launch_graph(cuda.capture(mine, lambda: look("capturing")))
    cuda.launch_graph(cuda.capture(other, lambda: look("beside a capture")))
    context = cuda.make("cuCtxGetCurrent").value
    look("other device", device=1)
    assert cuda.make("cuCtxGetCurrent").value == context
    cuda.set(fail="cuMemcpyDtoHAsync_v2:1")
    look("failing")
    cuda.synchronize()
"""


def test_gpu_tensors_are_copied_in_stream_order_and_never_into_a_graph(any_optap):
    optap = any_optap
    build_library(optap, "stream.so", CURRENT_STREAM)
    use_standin(optap, devices=2)
    result = optap.run(cuda_job(ON_THE_GPU), "--index-data=test::look")
    if result.stdout == "no CUDA\n":
        pytest.skip("this torch has no CUDA tensors")
    run = GpuRun(optap, result)
    looks = by_range(read_nodes(optap.folder / "out/et/rank-0.json"), "test::look")

    assert {name: values_of(run.resources, node, "int32") for name, node in looks.items()} == {
        "in order": {"0": [0, 11, 0, 33]},
        "view": {"0": [11, 11, 33, 33]},
        "capturing": {},
        "beside a capture": {"0": [0, 11, 0, 33]},
        "other device": {"0": [0, 11, 0, 33]},
        "failing": {},
    }
    assert ranges_of(looks["capturing"]) == ranges_of(looks["failing"]) == {}
    copies = [(copy["device"], copy["bytes"], "graph id" in copy) for copy in run.of("gpu_memcpy")]
    assert copies == [(0, 16, False), (0, 12, False), (0, 16, False), (1, 16, False)]
    assert "1 integer input (and any range), since a CUDA graph" in run.problems
    assert "1 integer input (and any range), since the device" in run.problems

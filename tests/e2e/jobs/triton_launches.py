"""Launches Triton kernels through torch's own CachingAutotuner, loaded as Inductor loads them.

Only what would start a kernel on a GPU is stood in for. The job takes a command a line.
"""

import inspect
import json
import os
import sys
from types import SimpleNamespace

import standin
import torch
from torch._inductor import async_compile, codecache
from torch._inductor.runtime import triton_heuristics
from torch._inductor.runtime.hints import DeviceProperties, HeuristicType
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from torch.profiler import profile, record_function

KERNEL = """
from __main__ import triton, triton_heuristics

@triton_heuristics.stood_in(filename=__file__)
@triton.jit
def {name}(in_ptr0, in_ptr1, out_ptr0, xnumel, scale):
    return {mark}
"""
WRAPPER = """
from torch._inductor.async_compile import AsyncCompile
async_compile = AsyncCompile()
kernel = async_compile.triton({name!r}, {source!r})
async_compile.wait(globals())
"""
HAS_BUNDLES = hasattr(codecache, "StaticAutotunerFuture")
PARAMETERS = inspect.signature(CachingAutotuner.__init__).parameters
GRID = {} if HAS_BUNDLES else {"grid": (4, 1, 1)}

cuda = standin.Cuda()
stream, cubin = cuda.stream(), cuda.module("kernels.cubin")
triton = SimpleNamespace(jit=lambda function: function)


def autotuner(name, filename):
    def launch(*arguments, stream, grid=None):
        if arguments[-1] is None:
            raise ValueError("the launch failed")
        cuda.launch(cuda.function(cubin, name), stream=stream, runtime=False)

    launch.config = SimpleNamespace(kwargs={}, num_warps=4, num_stages=1, pre_hook=None)
    launch.store_cubin, launch.cache_hash = False, None
    device = dict.fromkeys(DeviceProperties._fields) | {"type": "cuda", "index": 0}
    tuner = CachingAutotuner(
        SimpleNamespace(__name__=name, src=""),
        triton_meta={"device": DeviceProperties(**device)},
        configs=[launch.config],
        save_cache_hook=None,
        mutated_arg_names=[],
        heuristic_type=HeuristicType.POINTWISE,
        inductor_meta={"kernel_name": name},
        filename=filename,
        **({"optimize_mem": False} if "optimize_mem" in PARAMETERS else {}),
    )
    tuner.launchers = [launch]
    # These would compile it and load it onto the GPU.
    steps = "recheck_autotune_cache _precompile_worker _make_launchers _dynamic_scale_rblock"
    for step in steps.split():
        setattr(tuner, step, lambda *_, **__: None)
    return tuner


def load(name, mark, from_bundle=False):
    """A kernel from a bundle comes ready compiled, and its file is never written."""
    source = KERNEL.format(name=name, mark=mark)
    key, _, path = codecache.get_path(codecache.get_hash(source.strip()), "py")
    sources[mark] = {"file": f"{key}.py", "text": source}
    if not from_bundle:
        return getattr(codecache.PyCodeCache.load(source), name)
    future = codecache.StaticAutotunerFuture(autotuner(name, path))
    async_compile.CompiledTritonKernels.save(source, future)
    kernel = codecache.PyCodeCache.load(WRAPPER.format(name=name, source=source)).kernel
    assert not os.path.exists(path)
    return kernel


def launch(kernel, scale=0.5):
    rows, out = torch.tensor([9, 4, 2, 7])[1:], torch.empty(3, dtype=torch.int64)
    kernel.run(rows, torch.ones(2, 3).t(), out, 6, scale, stream=stream.value, **GRID)


@record_function("round")
def launch_all():
    for mark, kernel in kernels.items():
        with record_function(f"kernel {mark}"):
            launch(kernel)
            launch(kernel)
    cuda.synchronize()
    return {
        "as_torch_left_it": inspect.isfunction(CachingAutotuner.run),
        "gate": torch.autograd.profiler._is_profiler_enabled,
    }


def fail():
    # As a job does that patches it for a while.
    CachingAutotuner.run = CachingAutotuner.run
    try:
        launch(kernels[1], scale=None)
    except ValueError as error:
        return str(error)


def launch_from_odd_files():
    for name in ("..", "../kernels.json", 'a"\n\udcff.py'):
        path = os.path.join("odd/deep", name)
        if name != "..":
            with open(path, "w") as file:
                file.write("odd")
        with record_function("odd"):
            launch(autotuner("triton_red_1", path))


def profile_a_launch():
    with profile() as profiler:
        launch(kernels[1])
    return [event.name for event in profiler.events() if event.name.startswith("triton")]


triton_heuristics.stood_in = lambda filename: lambda fn: autotuner(fn.__name__, filename)
os.makedirs("odd/deep", exist_ok=True)
sources = {}
kernels = {
    1: load("triton_poi_0", 1),
    2: load("triton_poi_0", 2),
    3: load("triton_red_1", 3, from_bundle=HAS_BUNDLES),
}
print(json.dumps({"sources": sources, "stream": stream.value, "grid": bool(GRID)}), flush=True)
for line in sys.stdin:
    print(json.dumps(globals()[line.strip()]()), flush=True)

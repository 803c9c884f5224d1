"""Has Inductor's workers compile a model's Triton kernels for an A100, and deletes the cache.

Tensors stay on the CPU. What is stood in for is the device, and the loading and launch of a cubin.
Prints the sources that Inductor wrote, and the file of each launch.
"""

import json
import os
import shutil
from pathlib import Path

import torch
from torch._dynamo.device_interface import CpuInterface
from torch._inductor import config
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.runtime import triton_helpers
from torch._inductor.runtime.hints import DeviceProperties
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from torch.utils import _triton
from triton.backends.compiler import GPUTarget
from triton.compiler.compiler import make_backend


def make_launchers(tuner):
    def launch(*_, stream):
        launched.append(Path(tuner.filename).name)

    launch.config = tuner.compile_results[0].config
    launch.store_cubin, launch.cache_hash = False, None
    tuner.launchers = [launch]


launched = []
DeviceProperties.create = lambda _: DeviceProperties("cuda", 0, 108, 80, 8, 65536, 2048, 1024, 32)
_triton.triton_backend = lambda: make_backend(GPUTarget("cuda", 80, 32))
triton_helpers.set_driver_to_gpu = lambda: None
CpuInterface.raise_if_triton_unavailable = staticmethod(lambda *_: None)
CpuInterface.is_triton_capable = staticmethod(lambda *_: True)
CachingAutotuner._make_launchers = make_launchers
CachingAutotuner._dynamic_scale_rblock = lambda *_: None
CachingAutotuner._build_fast_launcher = lambda *_: None

# Forked workers inherit the above.
config.cpu_backend, config.worker_start_method, config.compile_threads = "triton", "fork", 2
config.cpp.vec_isa_ok = False
AsyncCompile.wakeup()
AsyncCompile.wait_pool_ready()
assert AsyncCompile.use_process_pool()

table, weight = torch.arange(80.0).view(10, 8), torch.ones(8, 8)
torch.compile(lambda rows: (table[rows].sin() @ weight).relu())(torch.tensor([9, 0, 4]))

cache = Path(os.environ["TORCHINDUCTOR_CACHE_DIR"])
sources = {path.name: path.read_text() for path in cache.glob("*/c*.py")}
print(json.dumps({"sources": sources, "launched": launched}))
shutil.rmtree(cache)

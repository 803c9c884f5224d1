"""Calls compiled code whose buffer lands where an earlier one lay, and then takes training steps.

Each step makes all its own reals and prints a digest of its work. So a replay comes to the same
number only if every tensor reaches the ops that it reached here. There is no `x * 2`, because
torch passes that 2 as a tensor, whose value no trace holds. A folder that is named is deleted once
all has been compiled.
"""

import shutil
import sys

import torch
import torch._inductor.config
from torch._dynamo.utils import counters
from torch.profiler import record_function

torch._inductor.config.cpp.vec_isa_ok = False  # Probing takes longer than the two kernels.


@torch.compile
def product(x):
    return x @ x


@torch.compile
def model(x, rows, first, second):
    return ((x @ first) * x[rows]).tanh() @ second


def wave(rate):
    # So large that malloc can be told to map it. The kernel then gives the same address again.
    return torch.linspace(0, 999 * rate, 256 * 256).sin().clamp(-0.05, 0.1).view(256, 256)


x = wave(1)
places = []
while len(places) < 5 or places[-1] not in places[:-1]:
    assert len(places) < 5000, "no address came again"
    storage = product(x).untyped_storage()
    places.append((storage._cdata, storage.data_ptr()))
    del storage
    if len(places) == 1:
        # Before it maps anything, malloc uses the holes that compiling has left in the heap.
        plugs = [torch.empty(256, 256) for _ in range(500)]
print(len(places))

rows = torch.arange(256) * 7 % 256
for step in range(3):
    first, second = wave(2).requires_grad_(), wave(3).requires_grad_()
    result = model(wave(1), rows, first, second)
    result.sum().backward()
    print((first.grad.norm() * second.grad[1:, ::2].norm() * result.norm()).item())
    if step == 0 and sys.argv[1:]:
        shutil.rmtree(sys.argv[1])
    with record_function("done"):
        pass
print("graphs from the cache", counters["inductor"]["fxgraph_cache_hit"])

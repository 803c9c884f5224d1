"""Gives ops integer tensors of every kind, and prints what each held, by torch's own account."""

import json
import warnings

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.profiler import record_function

warnings.simplefilter("ignore")
library = torch.library.Library("test", "DEF")
library.define("look(Tensor?[] before, Tensor values) -> ()")
library.impl("look", lambda before, values: None, "CompositeExplicitAutograd")
held = {}


def look(name, tensor, readable=True):
    if readable:
        held[name] = tensor.reshape(-1).tolist()
    with record_function(name):
        torch.ops.test.look([torch.ones(1), None], tensor)


for dtype in ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]:
    limits = torch.iinfo(getattr(torch, dtype))
    values = [limits.min, limits.max, *range(1, 23)]
    grid = torch.tensor(values, dtype=getattr(torch, dtype)).view(2, 3, 4)
    look(f"{dtype} whole", grid)
    look(f"{dtype} offset", grid[1])
    look(f"{dtype} strided", grid.permute(2, 0, 1)[1::2])
    look(f"{dtype} expanded", grid[1, :, 2:3].expand(2, 3, 5))
    look(f"{dtype} scalar", grid[1, 1, 1])
look("int64 overlapping", torch.arange(9).unfold(0, 4, 1))
look("int64 of rank 7", torch.arange(128).view([2] * 7).permute(6, 4, 2, 0, 1, 3, 5))
look("int64 large", torch.arange(80_000).flip(0)[::2])
look("int8 with the bytes of a uint8", torch.tensor([-1, 1], dtype=torch.int8))
look("uint8 with the bytes of an int8", torch.tensor([255, 1], dtype=torch.uint8))

freed, shrunk = torch.arange(100_000), torch.arange(100_000)
freed.untyped_storage().resize_(0)
shrunk.untyped_storage().resize_(8)
unread = {
    "bool": torch.ones(3, dtype=torch.bool),
    "float": torch.ones(3),
    "empty": torch.zeros(2, 0, dtype=torch.int64),
    "meta": torch.zeros(3, dtype=torch.int64, device="meta"),
    "sparse": torch.arange(3).to_sparse(),
    "freed": freed,
    "shrunk": shrunk,
}
for name, tensor in unread.items():
    look(name, tensor, readable=False)
with FakeTensorMode():
    look("fake", torch.zeros(3, dtype=torch.int64), readable=False)

# The op overwrites its own input, and that changes again afterwards.
with record_function("overwritten"):
    target = torch.tensor([5, 6, 7])
    target.scatter_(0, torch.tensor([2, 0]), torch.tensor([8, 9]))
    target.zero_()
print(json.dumps(held))

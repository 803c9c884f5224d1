"""Makes tensors without an op where others have died, and moves the data of living ones."""

import numpy as np
import torch

array = np.ones(4, dtype=np.float32)
places = []
while len(places) < 5 or places[-1] not in places[:-1]:
    assert len(places) < 5000, "no address came again"
    wrapped = torch.from_numpy(array)
    wrapped.sin_()
    torch.empty(0)
    places.append((wrapped._cdata, wrapped.untyped_storage()._cdata))
    del wrapped

x = torch.ones(4)
for _ in range(20):
    x * 2

moved = x.cos()
moved.share_memory_()
moved.tan()
grown = x.exp()
grown.untyped_storage().resize_(1 << 20)
grown.log()

values = x.erf()
sparse = torch.sparse_coo_tensor(torch.arange(4)[None], values, check_invariants=False)
sparse._values().sinh()
values.cosh()

twice = torch.from_numpy(array)
torch.atan2(twice, twice)
for _ in range(3):
    torch._foreach_neg_([torch.from_numpy(array) for _ in range(500)])

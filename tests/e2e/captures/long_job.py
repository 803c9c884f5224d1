"""The job behind the stored run whose middle was evicted:
`optap run --max-size 64K -- python long_job.py`."""

import random

import torch

torch.set_num_threads(1)
names = random.Random(0)
optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=0.25)
with torch.profiler.record_function("epoch"):
    for _ in range(100):
        # Names that do not compress fill the capture with few ops.
        with torch.profiler.record_function(names.randbytes(1000).hex()):
            pass
        optimizer.step()

"""The job behind the older run in each stored capture, which has ranks and a window:
`optap run --start-step 1 --steps 2 --index-data -- python ranks_job.py`."""

import os
import tempfile

import torch
import torch.distributed as dist

torch.set_num_threads(1)
meeting = f"file://{tempfile.mkdtemp()}/meeting"
rank = int(os.fork() == 0)
dist.init_process_group("gloo", init_method=meeting, rank=rank, world_size=2)
table = torch.nn.Embedding(10, 3)
optimizer = torch.optim.SGD(table.parameters(), lr=0.25)
with torch.profiler.record_function("epoch"):
    for step in range(4):
        table(torch.tensor([step, 7])).sum().backward()
        dist.all_reduce(table.weight.grad)
        optimizer.step()
dist.destroy_process_group()
if rank == 0:
    os.wait()

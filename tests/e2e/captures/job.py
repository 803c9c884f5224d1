"""The job behind the newer run in each stored capture:
`optap run --memory --keep-last 1h -- python job.py`."""

import os
import threading

import torch

torch.set_num_threads(1)
weight = torch.ones(2, 3, requires_grad=True)
optimizer = torch.optim.SGD([weight], lr=0.25)
for _ in range(2):
    torch.cat([weight, weight.flip(0)]).t()[1:].sum().backward()
    optimizer.step()
torch.eye(2).to_sparse().mul(1.5j)
torch.nn.Sequential(torch.nn.Tanh())(torch.ones(1000))
handed = torch.profiler.record_function("handed over").__enter__()
ender = threading.Thread(target=handed.__exit__, args=(None, None, None))
ender.start()
ender.join()
if os.fork() == 0:
    with torch.profiler.record_function("never ends"):
        os._exit(0)
os.wait()

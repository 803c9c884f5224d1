"""Trains under torch's own profiler and observer, which write to the folder named."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.profiler import ExecutionTraceObserver, profile, record_function, schedule

folder = Path(sys.argv[1])
folder.mkdir()
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
model = nn.Sequential(nn.Linear(8, 6), nn.ReLU(), nn.Linear(6, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, foreach=True)


def step():
    with record_function("forward"):
        x = torch.randn(2, 8)
        loss = torch.cat([model(x), x[:, ::2]]).div(2, rounding_mode=None).sum()
    loss.backward()
    dist.all_reduce(x)
    optimizer.step()
    torch.full((2,), float("inf")).to(torch.bfloat16).add(1, alpha=0.25)


observer = ExecutionTraceObserver().register_callback(str(folder / "nodes.json"))
with profile(
    record_shapes=True,
    with_stack=True,
    profile_memory=True,
    execution_trace_observer=observer,
    schedule=schedule(wait=0, warmup=1, active=3, repeat=1),
    on_trace_ready=lambda done: done.export_chrome_trace(str(folder / "events.json")),
) as profiler:
    for _ in range(4):
        step()
        profiler.step()
observer.unregister_callback()
dist.destroy_process_group()

"""Trains the workload that its argument names, in a range named `measured`.

Given a path too, torch.profiler traces it to there.
"""

import contextlib
import sys

import torch
from job import answer, mapped_cuptis
from workloads import make_step, synchronize

STEPS = 3

step = make_step(sys.argv[1])
first_loss = step().item()
# `reduce-overhead` captures its graphs in these.
for _ in range(STEPS):
    step()
profiler = torch.profiler.profile(record_shapes=True) if sys.argv[2:] else None
with profiler or contextlib.nullcontext():
    # The profiler can miss the first launches after it starts.
    step()
    synchronize()
    with torch.profiler.record_function("measured"):
        for _ in range(STEPS):
            step()
    synchronize()
if profiler:
    profiler.export_chrome_trace(sys.argv[2])
answer(loss=first_loss, steps=STEPS, cuptis=mapped_cuptis())

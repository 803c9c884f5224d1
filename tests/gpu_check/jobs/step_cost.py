"""Times a few of the transformer's steps for each line on standard input.

With the argument `profiler`, they run under torch.profiler.
"""

import os
import sys
import time

import torch
from job import answer
from workloads import make_step, synchronize

STEPS = 3

step = make_step("transformer")


def take_turn() -> float:
    start = time.perf_counter_ns()
    for _ in range(STEPS):
        step()
    synchronize()
    return (time.perf_counter_ns() - start) / STEPS


take_turn()
if sys.argv[1:] == ["profiler"]:
    profiler = torch.profiler.profile(record_shapes=True)
    profiler.start()
take_turn()
answer(ready=True)
for _ in sys.stdin:
    answer(step_ns=take_turn(), steps=STEPS)
if sys.argv[1:]:
    # Stopping the profiler takes long, and is not what is measured.
    os._exit(0)

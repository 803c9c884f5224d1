"""Times a few steps for each line on standard input.

Its argument is `graph` for replays of a graph of empty kernels, `transformer` for that model's
steps, or `profiler` for those under torch.profiler.
"""

import os
import sys
import time
from collections.abc import Callable
from functools import partial

from driver import Driver
from job import answer

STEPS = 3
NODES = 1000

step: Callable[[], object]
if sys.argv[1] == "graph":
    driver = Driver()
    graph = driver.graph_of(driver.kernel(driver.load(), "empty"), NODES)
    step = partial(driver.call, "cuGraphLaunch", graph, driver.stream)
    synchronize = driver.synchronize
else:
    import torch
    import workloads

    step, synchronize = workloads.make_step("transformer"), workloads.synchronize


def take_turn() -> float:
    start = time.perf_counter_ns()
    for _ in range(STEPS):
        step()
    synchronize()
    return (time.perf_counter_ns() - start) / STEPS


take_turn()
if sys.argv[1] == "profiler":
    profiler = torch.profiler.profile(record_shapes=True)
    profiler.start()
take_turn()
answer(ready=True)
for _ in sys.stdin:
    answer(step_ns=take_turn(), steps=STEPS)
if sys.argv[1] == "profiler":
    # Stopping the profiler takes long, and is not what is measured.
    os._exit(0)

"""Times a turn of launches for each line on standard input.

Its argument is `plain` for driver calls, `graph` for replays of a graph of one kernel, `torch` for
a torch op, or `profiler` for that op under torch.profiler.
"""

import os
import re
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from driver import Driver
from job import answer

# A larger batch could fill the driver's queue, which would time the GPU instead.
BATCH = 500
BATCHES = 4

launch: Callable[[], object]
synchronize: Callable[[], None]
profiler = None
if sys.argv[1] in ("plain", "graph"):
    driver = Driver()
    kernel = driver.kernel(driver.load(), "empty")
    launch, synchronize = lambda: driver.launch(kernel), driver.synchronize
    if sys.argv[1] == "graph":
        launch = partial(driver.call, "cuGraphLaunch", driver.graph_of(kernel, 1), driver.stream)
else:
    import torch

    launch, synchronize = torch.ones(1, device="cuda").neg_, torch.cuda.synchronize
    if sys.argv[1] == "profiler":
        profiler = torch.profiler.profile(record_shapes=True)
        profiler.start()


def take_turn() -> float:
    spent = 0
    for _ in range(BATCHES):
        start = time.perf_counter_ns()
        for _ in range(BATCH):
            launch()
        spent += time.perf_counter_ns() - start
        synchronize()
    return spent / (BATCH * BATCHES)


def resident_bytes() -> int:
    return 1024 * int(re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[0])


take_turn()
turns = 1
# Only this thread is pinned, and only now, so that the tracers' own threads stay off its core.
os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
resident = resident_bytes()
answer(ready=True)
for _ in sys.stdin:
    answer(launch_ns=take_turn())
    turns += 1
growth = resident_bytes() - resident
start = time.perf_counter()
if profiler:
    profiler.stop()
answer(launches=turns * BATCH * BATCHES, growth=growth, stop_seconds=time.perf_counter() - start)

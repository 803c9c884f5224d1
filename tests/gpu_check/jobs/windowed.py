"""Does as each line on standard input says. Its graph is made before the first.

queue SECONDS   launches kernels that take so long in all, and does not wait for them
launch          launches one short kernel, and does not wait for it
replay          replays the graph, and waits
"""

import sys
import time
from ctypes import c_uint64

from driver import Driver
from job import answer

QUEUED = 100
NODES = 5
REPLAYS = 20

driver = Driver()
empty = driver.kernel(driver.load(), "empty")
spin = driver.kernel(driver.load(driver.kit_cubin("spin_")), "spin")
graph = driver.graph_of(empty, NODES)
answer(queued=QUEUED, nodes=NODES, replays=REPLAYS)
for line in sys.stdin:
    start = time.monotonic()
    match line.split():
        case ["queue", seconds]:
            each = int(float(seconds) * 1e9 / QUEUED)
            driver.set_standin_kernel_time(each)
            for _ in range(QUEUED):
                driver.launch(spin, c_uint64(each))
            driver.set_standin_kernel_time(2000)
        case ["launch"]:
            driver.launch(empty)
        case ["replay"]:
            for _ in range(REPLAYS):
                driver.call("cuGraphLaunch", graph, driver.stream)
            driver.synchronize()
    answer(seconds=time.monotonic() - start)
driver.synchronize()

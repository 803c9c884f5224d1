"""Does as each line on standard input says. Its graphs are made before the first.

queue SECONDS   launches kernels that take so long in all, and does not wait for them
launch          launches one short kernel, and does not wait for it
replay          replays the graph, and waits
slow-graph      has a second thread launch a slow graph on a second stream, and does not wait
busy            keeps some slow kernels queued until the next line comes
"""

import select
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_uint64

from driver import Driver
from job import answer

QUEUED = 100
NODES = 5
REPLAYS = 20
BUSY_KERNEL_SECONDS = 0.05

driver = Driver()
empty = driver.kernel(driver.load(), "empty")
spin = driver.kernel(driver.load(driver.kit_cubin("spin_")), "spin")
graph = driver.graph_of(empty, NODES)


def launch_spin(seconds: float) -> None:
    driver.set_standin_kernel_time(int(seconds * 1e9))
    driver.launch(spin, c_uint64(int(seconds * 1e9)), blocks=NODES + 1)
    driver.set_standin_kernel_time(2000)


slow_graph, side = driver.capture(lambda: launch_spin(1.5)), driver.handle("cuStreamCreate", 0)
second_thread = ThreadPoolExecutor(1, initializer=driver.enter_thread)
answer(queued=QUEUED, nodes=NODES, replays=REPLAYS)
for line in sys.stdin:
    start = time.monotonic()
    match line.split():
        case ["queue", seconds]:
            for _ in range(QUEUED):
                launch_spin(float(seconds) / QUEUED)
        case ["busy"]:
            answer(busy=True)
            queued_until = start
            while not select.select([sys.stdin], [], [], 0.005)[0]:
                if queued_until < time.monotonic() + 4 * BUSY_KERNEL_SECONDS:
                    launch_spin(BUSY_KERNEL_SECONDS)
                    queued_until += BUSY_KERNEL_SECONDS
            continue
        case ["slow-graph"]:
            second_thread.submit(driver.call, "cuGraphLaunch", slow_graph, side).result()
        case ["launch"]:
            driver.launch(empty)
        case ["replay"]:
            for _ in range(REPLAYS):
                driver.call("cuGraphLaunch", graph, driver.stream)
            driver.synchronize()
    answer(seconds=time.monotonic() - start)
driver.synchronize()

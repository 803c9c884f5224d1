"""Replays a graph of kernels, copies and memsets until it has made so many records."""

import sys
import time
from ctypes import byref, c_size_t

from driver import Driver
from job import answer

KERNELS = 480
# There are as many memsets as copies.
COPIES = 10
PARTS = 10
SIZE = c_size_t(256)

driver = Driver()
kernel, source, target = driver.kernel(driver.load(), "empty"), driver.zeros(256), driver.zeros(256)


def nodes() -> None:
    for _ in range(COPIES):
        driver.call("cuMemsetD8Async", source, 1, SIZE, driver.stream)
        driver.call("cuMemcpyDtoDAsync_v2", target, source, SIZE, driver.stream)
        for _ in range(KERNELS // COPIES):
            driver.launch(kernel)


graph = driver.capture(nodes)
replays = max(1, int(sys.argv[1]) // (KERNELS + 2 * COPIES) // PARTS)
free_bytes, processor_seconds = [], []
for _ in range(PARTS):
    start = time.process_time()
    for _ in range(replays):
        driver.call("cuGraphLaunch", graph, driver.stream)
        driver.synchronize()
    processor_seconds.append(time.process_time() - start)
    driver.call("cuMemGetInfo_v2", byref(free := c_size_t()), byref(c_size_t()))
    free_bytes.append(free.value)
answer(kernels=KERNELS * replays * PARTS, free=free_bytes, processor=processor_seconds)

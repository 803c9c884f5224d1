"""Launches a kernel and replays a graph, both made at its start, until standard input closes."""

import select
import sys

from driver import Driver
from job import answer, mapped_cuptis

NODES = 3
BLOCKS = 7

driver = Driver()
kernel = driver.kernel(driver.load(), "empty")
graph = driver.graph_of(kernel, NODES)


def work() -> None:
    driver.launch(kernel, blocks=BLOCKS)
    driver.call("cuGraphLaunch", graph, driver.stream)
    driver.synchronize()


work()
answer(nodes=NODES, blocks=BLOCKS)
while not select.select([sys.stdin], [], [], 0.005)[0]:
    work()
answer(cuptis=mapped_cuptis())

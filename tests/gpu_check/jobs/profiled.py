"""Negates a tensor before, under, between and after two sessions of its own torch.profiler."""

import time

import torch
from job import answer
from workloads import DEVICE, synchronize

EACH = 10
SESSIONS = 2
# This is several times what optap waits before it takes CUPTI back.
PAUSE_SECONDS = 1.5

x = torch.ones(8, device=DEVICE)


def negate() -> None:
    for _ in range(EACH):
        x.neg()
    synchronize()


negate()
profiled = []
for _ in range(SESSIONS):
    with torch.profiler.profile() as profiler:
        negate()
    profiled.append(sum("neg_kernel" in event.name for event in profiler.events() or []))
    time.sleep(PAUSE_SECONDS)
    negate()
answer(negations=EACH * (SESSIONS + 1), profiled=profiled)

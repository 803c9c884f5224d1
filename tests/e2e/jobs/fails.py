"""Trains for five steps, and fails in the sixth in the way that its argument names."""

import atexit
import concurrent.futures
import contextlib
import os
import signal
import sys
import time

import torch

HOW = sys.argv[1]
library = torch.library.Library("test", "DEF")
library.define("die(Tensor x) -> Tensor")
library.impl("die", lambda _: os.kill(os.getpid(), signal.SIGKILL), "CompositeExplicitAutograd")


def misfit(x):
    return torch.nn.functional.linear(x, torch.ones(3, 7))  # raises


def clean_up():
    with contextlib.suppress(RuntimeError):
        torch.ones(2).view(5)
    for _ in range(50):
        torch.zeros(2).cos()


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, _):
        return misfit(torch.ones(4, 8))


def fail(hidden):
    if HOW == "op":
        try:
            misfit(hidden)
        finally:
            clean_up()
    elif HOW == "python":
        # The op raises, then ends well, and then Python refuses to call it.
        for x in (hidden, torch.ones(4, 7), None):
            with contextlib.suppress(RuntimeError):
                misfit(x)
    elif HOW == "kill":
        torch.ops.test.die(hidden)  # kill
    elif HOW == "exit":
        sys.exit(3)
    elif HOW == "thread":
        concurrent.futures.ThreadPoolExecutor().submit(misfit, hidden).result()
    elif HOW == "worker":
        if os.fork() == 0:
            torch.ops.test.die(hidden)
        os.wait()
        list(torch.utils.data.DataLoader(Samples(), num_workers=1))  # worker


atexit.register(clean_up)
model = torch.nn.Linear(8, 8)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
kept = []
with torch.profiler.record_function("training"):
    for step in range(6):
        time.sleep(0.01)
        kept.append(torch.empty(1 << 18))  # kept
        torch.empty(1 << 24 if step == 1 else 1)
        hidden = model(torch.ones(4, 8)).relu()  # forward
        if step == 5:
            fail(hidden)
        hidden.sum().backward()
        optimizer.step()

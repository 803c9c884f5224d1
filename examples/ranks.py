"""Trains with three Gloo ranks on this machine. One of them can be made slow, or made to hang."""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time

import torch
import torch.distributed as dist
from torch import nn

RANKS = 3


def next_batch(delay: float) -> torch.Tensor:
    with torch.profiler.record_function("next_batch"):
        time.sleep(delay)
        return torch.randn(16, 256)


def train(
    rank: int, store: str, model: nn.Module, optimizer: torch.optim.Optimizer, delays: list[float]
) -> None:
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=RANKS)
    parallel = nn.parallel.DistributedDataParallel(model)
    for delay in delays:
        optimizer.zero_grad()
        parallel(next_batch(delay)).square().mean().backward()
        optimizer.step()
    dist.destroy_process_group()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slow", type=int, metavar="RANK", help="gets each batch 0.3 s late")
    parser.add_argument("--hang", type=int, metavar="RANK", help="never gets the batch of step 5")
    args = parser.parse_args()

    delays = [[0.3 if rank == args.slow else 0.0] * 12 for rank in range(RANKS)]
    if args.hang is not None:
        delays[args.hang][5] = 3600
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    model = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    # The ranks are forks, so that torch is imported only once.
    fork = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as folder:
        ranks = [
            fork.Process(target=train, args=(rank, f"{folder}/store", model, optimizer, own))
            for rank, own in enumerate(delays)
        ]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
    return 1 if any(process.exitcode for process in ranks) else 0


if __name__ == "__main__":
    sys.exit(main())

"""What torchrun, mpirun or mp.spawn starts. Each rank marks its own steps with its rank.

Each destroys its group before it drops its tensor. With or without optap, a Gloo thread that is the
last to drop one aborts a Python that is finalising, and hangs torch 2.5 as it frees the group.
"""

import os
import sys

import torch
import torch.distributed as dist
from torch.profiler import record_function

KEPT = []


def work(life=0):
    values = torch.ones(4)
    KEPT.append(values)
    for step in range(3):
        with record_function(f"rank {dist.get_rank()}, life {life}"):
            dist.all_reduce(values)
        with record_function("step"):
            print(f"{dist.get_rank()} {step} {values[0]}\n", end="", flush=True)


def spawned(rank):
    dist.init_process_group("gloo", f"file://{os.getcwd()}/meeting", rank=rank, world_size=2)
    work()
    dist.destroy_process_group()


def fails_once():
    life = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
    # Torchrun's own store would still hold the addresses of the first life.
    rank, path = int(os.environ["RANK"]), f"{os.getcwd()}/meeting-{life}"
    dist.init_process_group("gloo", f"file://{path}", rank=rank, world_size=2)
    work(life)
    dist.barrier()
    if life == 0 and rank == 1:
        raise RuntimeError("planted")
    dist.destroy_process_group()


if __name__ == "__main__":
    if sys.argv[1] == "spawn":
        torch.multiprocessing.spawn(spawned, nprocs=2)
    elif sys.argv[1] == "fails-once":
        fails_once()
    elif sys.argv[1] == "no-group":
        with record_function(f"task {os.environ['OMPI_COMM_WORLD_RANK']}"):
            torch.ones(1)
        sys.exit(int(os.environ["OMPI_COMM_WORLD_RANK"]))
    else:
        dist.init_process_group("gloo")
        work()
        dist.destroy_process_group()

"""Calls NCCL in a world of one GPU, where it copies and needs no kernel of its own."""

import tempfile

import torch
import torch.distributed as dist
from job import answer

folder = tempfile.TemporaryDirectory()
dist.init_process_group("nccl", f"file://{folder.name}/store", rank=0, world_size=1)
values = torch.ones(6, device="cuda")
dist.all_reduce(values)
dist.broadcast(values.long(), 0)
dist.all_gather_into_tensor(torch.empty_like(values).half(), values.half())
dist.barrier(device_ids=[0])
dist.destroy_process_group()
answer(
    collectives=[
        ["all_reduce", 1, 24, "Float"],
        ["broadcast", 2, 48, "Long"],
        ["all_gather", 3, 12, "Half"],
        ["barrier", 4, 0, "Byte"],
    ]
)

"""Threads that repeat one computation until standard input closes, and check each result."""

import select
import sys
from concurrent.futures import ThreadPoolExecutor

import torch


def gradient(size):
    x = torch.linspace(0, 1, size * size).reshape(size, size).requires_grad_()
    (x @ x).tanh().sum().backward()
    return x.grad


def repeat(size, expected):
    while not select.select([sys.stdin], [], [], 0)[0]:
        assert torch.equal(gradient(size), expected)
        assert sum(map(len, [bytes(n) for n in range(0, 5000, 100)])) == 122500


expected = {size: gradient(size) for size in (48, 96, 128)}
with ThreadPoolExecutor() as pool:
    others = [pool.submit(repeat, size, expected[size]) for size in (96, 128)]
    print("ready", flush=True)
    repeat(48, expected[48])
    for other in others:
        other.result()
print("right")

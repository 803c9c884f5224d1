"""Trains with a slow DataLoader and one slow step, under the names given as arguments."""

import sys
import time

import torch
from torch.profiler import record_function
from torch.utils.data import DataLoader, Dataset

STEPS, SLOW_STEP = 12, 7


class Slow(Dataset):
    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        time.sleep(0.15)
        return torch.ones(16)


def negate(tensor):
    return tensor.neg()


def under_names(tensor):
    for name in sys.argv[1:]:
        with record_function(name):
            time.sleep(0.005)
            type(negate)(negate.__code__.replace(co_filename=name, co_name=name), {})(tensor)


def train(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step, batch in enumerate(DataLoader(Slow())):
        model(batch).sum().backward()
        under_names(batch)
        if step == SLOW_STEP:
            with record_function("checkpoint"):
                hoard = torch.empty(8 << 20, dtype=torch.uint8)
                time.sleep(3)
                del hoard
        optimizer.step()


train(torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.ReLU(), torch.nn.Linear(32, 4)))

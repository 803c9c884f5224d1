"""Trains on samples that are slow to fetch, as from a remote store."""

import argparse
import time

import torch
from model import VOCABULARY, make_model, train_step
from torch.utils.data import DataLoader, Dataset

Sample = tuple[torch.Tensor, torch.Tensor]


class RemoteSamples(Dataset[Sample]):
    def __init__(self, count: int, latency: float) -> None:
        self.tokens = torch.randint(VOCABULARY, (count, 16))
        self.latency = latency

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, index: int) -> Sample:
        time.sleep(self.latency)
        return self.tokens[index], (self.tokens[index] + 1) % VOCABULARY


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--latency", type=float, default=0.025, help="seconds to fetch a sample")
    args = parser.parse_args()

    model = make_model(width=64, layers=1)
    optimizer = torch.optim.AdamW(model.parameters())
    loader = DataLoader(RemoteSamples(8 * args.steps, args.latency), batch_size=8)
    for inputs, targets in loader:
        train_step(model, optimizer, inputs, targets)


if __name__ == "__main__":
    main()

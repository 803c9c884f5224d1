"""Trains a small DLRM-like recommender on made-up clicks, with no profiler in it."""

import argparse
from typing import NamedTuple

import torch
from torch import nn

DENSE_FEATURES = 13
TABLE_ROWS = (1000, 400, 5000, 50, 2000, 10, 800, 3000)


class Batch(NamedTuple):
    dense: torch.Tensor
    # For each table, the ids of all samples in a row, and where each sample's ids start.
    ids: list[torch.Tensor]
    offsets: list[torch.Tensor]
    clicks: torch.Tensor


def make_batch(size: int, most_ids: int = 20) -> Batch:
    dense = torch.randn(size, DENSE_FEATURES)
    ids, offsets = [], []
    for rows in TABLE_ROWS:
        lengths = torch.randint(1, most_ids + 1, (size,))
        ids.append(torch.randint(rows, (int(lengths.sum()),)))
        offsets.append(lengths.cumsum(0) - lengths)
    return Batch(dense, ids, offsets, clicks=(dense.sum(1) > 0).float())


def perceptron(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


class Recommender(nn.Module):
    """Embeds each feature, and predicts a click from the dot products of all pairs."""

    def __init__(self, width: int) -> None:
        super().__init__()
        features = len(TABLE_ROWS) + 1
        self.pairs = torch.tril_indices(features, features, offset=-1)
        self.bottom = perceptron(DENSE_FEATURES, 4 * width, width)
        self.tables = nn.ModuleList(nn.EmbeddingBag(rows, width) for rows in TABLE_ROWS)
        self.top = perceptron(width + self.pairs.shape[1], 4 * width, 1)

    def forward(self, batch: Batch) -> torch.Tensor:
        dense = self.bottom(batch.dense)
        lookups = zip(self.tables, batch.ids, batch.offsets, strict=True)
        features = torch.stack([dense, *(table(ids, starts) for table, ids, starts in lookups)], 1)
        products = features @ features.transpose(1, 2)
        pairs = products[:, self.pairs[0], self.pairs[1]]
        logits: torch.Tensor = self.top(torch.cat([dense, pairs], 1))
        return logits.squeeze(1)


def train_step(model: nn.Module, optimizer: torch.optim.Optimizer, batch: Batch) -> torch.Tensor:
    optimizer.zero_grad()
    loss = nn.functional.binary_cross_entropy_with_logits(model(batch), batch.clicks)
    torch.autograd.backward(loss)
    optimizer.step()
    return loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--width", type=int, default=16)
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--compile", action="store_true", help="run the model under torch.compile")
    args = parser.parse_args()

    torch.manual_seed(0)
    batches = [make_batch(args.batch) for _ in range(args.steps)]
    model = Recommender(args.width)
    if args.compile:
        model.compile()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3)

    for step, batch in enumerate(batches):
        loss = train_step(model, optimizer, batch)
        if step % 10 == 0:
            print(f"step {step:3}  loss {loss.item()!r}")


if __name__ == "__main__":
    main()

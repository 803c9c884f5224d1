"""Teaches a small transformer to count: an ordinary training script, with no profiler in it."""

import argparse

import torch
from model import VOCABULARY, make_model, train_step
from torch.utils.data import DataLoader, TensorDataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--workers", type=int, default=0, help="DataLoader worker processes")
    parser.add_argument("--compile", action="store_true", help="run the model under torch.compile")
    args = parser.parse_args()

    torch.manual_seed(0)
    batch = 8
    tokens = torch.randint(VOCABULARY, (args.steps * batch, 32))
    data = TensorDataset(tokens, (tokens + 1) % VOCABULARY)
    model = make_model(args.width)
    if args.compile:
        model.compile()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

    loader = DataLoader(data, batch_size=batch, shuffle=True, num_workers=args.workers)
    for step, (inputs, targets) in enumerate(loader):
        loss = train_step(model, optimizer, inputs, targets)
        if step % 10 == 0:
            print(f"step {step:3}  loss {loss.item()!r}")


if __name__ == "__main__":
    main()

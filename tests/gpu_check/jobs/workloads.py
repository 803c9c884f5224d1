"""The models that the check trains. Each function returns a step, which returns its loss."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

sys.path.append(str(Path(__file__).parents[3] / "examples"))
from model import VOCABULARY, make_model, train_step

DEVICE = os.environ["GPU_CHECK_DEVICE"]
ON_GPU = DEVICE == "cuda"

TrainingStep = Callable[[], torch.Tensor]


def synchronize() -> None:
    if ON_GPU:
        torch.cuda.synchronize()


def eager() -> TrainingStep:
    """Small and in fp32, with copies in both directions and a second stream."""
    model = make_model(64).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters())
    tokens = torch.randint(VOCABULARY, (4, 16))
    streams = torch.get_device_module(DEVICE)
    side = streams.Stream()

    def step() -> torch.Tensor:
        batch = tokens.to(DEVICE)
        loss: torch.Tensor = train_step(model, optimizer, batch, batch).detach()
        side.wait_stream(streams.current_stream())
        with streams.stream(side):
            return loss.clone().cpu()

    return step


def transformer() -> TrainingStep:
    width, layers, shape = (512, 6, (8, 512)) if ON_GPU else (32, 1, (2, 8))
    model = make_model(width, layers).to(DEVICE, torch.bfloat16)
    optimizer = torch.optim.AdamW(model.parameters())
    tokens = torch.randint(VOCABULARY, shape, device=DEVICE)

    def step() -> torch.Tensor:
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            loss: torch.Tensor = train_step(model, optimizer, tokens, tokens)
        return loss

    return step


def classifier_step(model: nn.Module, inputs: torch.Tensor) -> TrainingStep:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    labels = torch.randint(10, (len(inputs),), device=DEVICE)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), labels)
        torch.autograd.backward(loss)
        optimizer.step()
        return loss

    return step


def convolution() -> TrainingStep:
    def block(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(),
            nn.MaxPool2d(2),
        )

    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10)
    model = nn.Sequential(block(3, 32), block(32, 64), block(64, 128), *head)
    shape = (32, 3, 64, 64) if ON_GPU else (2, 3, 8, 8)
    return classifier_step(model.to(DEVICE), torch.randn(shape, device=DEVICE))


def reduce_overhead() -> TrainingStep:
    model = nn.Sequential(nn.Linear(256, 256), nn.GELU(), nn.Linear(256, 10)).to(DEVICE)
    model.compile(mode="reduce-overhead")
    train = classifier_step(model, torch.randn(64, 256, device=DEVICE))

    def step() -> torch.Tensor:
        torch.compiler.cudagraph_mark_step_begin()
        return train()

    return step


def make_step(name: str) -> TrainingStep:
    torch.manual_seed(0)
    return {one.__name__: one for one in (eager, transformer, convolution, reduce_overhead)}[name]()

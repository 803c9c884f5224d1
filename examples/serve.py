"""Answers requests with a small language model on two threads. One request has a long prompt."""

import argparse
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn
from torch.profiler import record_function

VOCABULARY, WIDTH, HEADS = 2000, 256, 4

Cache = dict[nn.Module, torch.Tensor]


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.mlp = nn.Sequential(
            nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: torch.Tensor, cache: Cache) -> torch.Tensor:
        heads = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        is_prompt = self not in cache
        cache[self] = heads[1:] if is_prompt else torch.cat((cache[self], heads[1:]), dim=3)
        keys, values = cache[self]
        seen = nn.functional.scaled_dot_product_attention(
            heads[0], keys, values, is_causal=is_prompt
        )
        x = x + seen.transpose(1, 2).flatten(2)
        result: torch.Tensor = x + self.mlp(x)
        return result


class LanguageModel(nn.Module):
    def __init__(self, layers: int = 4) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.ModuleList(Layer() for _ in range(layers))
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens: torch.Tensor, cache: Cache) -> torch.Tensor:
        x = self.embedding(tokens)
        for layer in self.layers:
            x = layer(x, cache)
        scores: torch.Tensor = self.head(x[:, -1])
        return scores


@torch.inference_mode()
def generate(model: nn.Module, tokens: torch.Tensor, count: int) -> None:
    cache: Cache = {}
    for _ in range(count):
        tokens = model(tokens, cache).argmax(-1, keepdim=True)


def handle(model: nn.Module, number: int) -> None:
    length = 1024 if number == 13 else 32
    with record_function(f"request {number}", f"prompt={length}"):
        generate(model, torch.randint(VOCABULARY, (1, length)), 10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=30, help="0 goes on for ever")
    requests = parser.parse_args().requests
    torch.set_num_threads(1)
    model = LanguageModel().eval()
    with ThreadPoolExecutor(2) as pool:
        for number in range(requests) if requests else itertools.count():
            pool.submit(handle, model, number)
            time.sleep(0.08)


if __name__ == "__main__":
    main()

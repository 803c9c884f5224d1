"""Looks up rows whose numbers a busy stream has yet to write, eagerly, in a graph and compiled."""

import torch
from job import answer

table = torch.randn(1000, 64, device="cuda")
rows = torch.zeros(16, dtype=torch.int64, device="cuda")
compiled = torch.compile(lambda picked: table[picked].sin())
compiled(rows)
torch.cuda.synchronize()

stream = torch.cuda.Stream()
with torch.cuda.stream(stream), torch.profiler.record_function("measured"):
    for lookup in (lambda picked: torch.embedding(table, picked), compiled):
        torch.cuda._sleep(200_000_000)
        lookup(rows.add_(7))
torch.cuda.synchronize()

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    looked_up = torch.embedding(table, rows)
graph.replay()
assert (looked_up == table[14]).all()
answer(rows=[[7] * 16, [14] * 16])

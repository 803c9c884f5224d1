"""Training loops that drive their optimizers in different ways. Each turn calls `mse_loss` once.

As a script, it runs the loops that it is given, each in a child that first names itself in a range.
"""

import os
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

X = torch.ones(2, 4)


def layers(count):
    return [nn.Linear(4, 4) for _ in range(count)]


def sgd(*modules):
    return torch.optim.SGD([p for module in modules for p in module.parameters()], lr=0.01)


def backward(y):
    nn.functional.mse_loss(y, X).backward()


def accumulation(turns):
    optimizer = sgd(a := nn.Linear(4, 4))
    for _ in range(turns):
        a(X).sum().backward()
        backward(a(X))
        optimizer.step()


def closure(turns):
    optimizer = torch.optim.LBFGS((a := nn.Linear(4, 4)).parameters(), max_iter=1)
    for _ in range(turns):
        optimizer.step(lambda: backward(a(X)) or 1.0)


def two_optimizers(turns):
    a, b = layers(2)
    first, second = sgd(a), sgd(b)
    for _ in range(turns):
        backward(b(a(X)))
        first.step()
        second.step()


def gan(turns):
    a, b = layers(2)
    first, second = sgd(a), sgd(b)
    for _ in range(turns):
        b(a(X)).sum().backward()
        first.step()
        backward(b(a(X)))
        second.step()


def gan_from_one_line(turns):
    a, b = layers(2)
    parts = [(lambda: a(X).sum().backward(), sgd(a)), (lambda: backward(b(a(X))), sgd(b))]
    for _ in range(turns):
        for work, optimizer in parts:
            work()
            optimizer.step()


def twins_that_share_a_batch(turns):
    parts = [(twin, sgd(twin)) for twin in layers(2)]
    for batch in DataLoader(torch.ones(turns, 4)):
        nn.functional.mse_loss(X, X)
        for twin, optimizer in parts:
            twin(batch).sum().backward()
            optimizer.step()


def new_optimizer_half_way(turns):
    first, second = sgd(a := nn.Linear(4, 4)), sgd(a)
    for _ in range(turns // 2):
        backward(a(X))
        first.step()
    for _ in range(turns - turns // 2):
        backward(a(X))
        second.step()


def new_optimizer_each_turn(turns):
    a, kept = nn.Linear(4, 4), []
    for _ in range(turns):
        backward(a(X))
        kept.append(sgd(a))
        kept[-1].step()


def hooks(turns, run=lambda layer, x: layer(x)):
    model = layers(20)
    for parameter in nn.ModuleList(model).parameters():
        optimizer = torch.optim.SGD([parameter], lr=0.01)
        parameter.register_post_accumulate_grad_hook(lambda _, own=optimizer: own.step())
    for _ in range(turns):
        x = X.clone().requires_grad_()
        for layer in model[:-1]:
            x = run(layer, x)
        backward(model[-1](x))


def hooks_under_checkpoints(turns):
    hooks(turns, lambda layer, x: checkpoint(layer, x, use_reentrant=True))


def experts(turns, count=8, picks=lambda: 2, shared=False):
    random.seed(0)
    every = layers(count)
    optimizers = [sgd(*every)] * count if shared else [sgd(expert) for expert in every]
    for _ in range(turns):
        used = sorted(random.sample(range(count), picks()))
        backward(sum(every[index](X) for index in used))
        for index in used:
            optimizers[index].step()
            optimizers[index].zero_grad()


def one_expert_a_turn(turns):
    experts(turns, picks=lambda: 1)


def some_experts_a_turn(turns):
    experts(turns, count=64, picks=lambda: random.randint(1, 4))


def all_experts(turns):
    experts(turns, count=20, picks=lambda: 20)


def other_parameters_each_turn(turns):
    experts(turns, picks=lambda: 1, shared=True)


def unlike_experts(turns):
    every = [nn.Sequential(*layers(depth)) for depth in range(1, 5)]
    optimizers = [sgd(expert) for expert in every]
    for turn in range(turns):
        backward(every[turn % 4](X))
        optimizers[turn % 4].step()


def skipped_updates(turns):
    optimizer, scaler = sgd(a := nn.Linear(4, 4)), torch.amp.GradScaler("cpu")
    for turn in range(turns):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(a(X), X) * (float("inf") if turn in {0, 1, 6} else 1)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        a.weight.norm()  # Logging makes an autograd node too.
        scaler.update()


def on_threads(turns, count=2):
    optimizer, pools = sgd(a := nn.Linear(4, 4)), [ThreadPoolExecutor(1) for _ in range(count)]
    for turn in range(turns):
        X.neg()  # The thread of this step may not have started yet.
        pools[turn % count].submit(lambda: (backward(a(X)), optimizer.step())).result()


def on_a_thread_each(turns):
    on_threads(turns, count=turns)


def compiled(turns):
    optimizer = sgd(a := nn.Linear(4, 4))
    step = torch.compile(lambda: optimizer.step(), backend="eager")
    for _ in range(turns):
        backward(a(X))
        step()


def partly_profiled(turns):
    optimizer = sgd(a := nn.Linear(4, 4))
    profiler = torch.profiler.profile(schedule=torch.profiler.schedule(wait=0, warmup=1, active=1))
    for turn in range(turns):
        if turn == 1:
            profiler.start()
        backward(a(X))
        optimizer.step()
        if turn == 1:
            profiler.step()
        if turn == 2:
            profiler.stop()


if __name__ == "__main__":
    sgd(nn.Linear(1, 1))  # It imports much, and the children need not each do that.
    for name in sys.argv[2:]:
        if (child := os.fork()) == 0:
            with torch.profiler.record_function(f"loop {name}"):
                pass
            globals()[name](int(sys.argv[1]))
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0

"""What the tests of inference share."""

import itertools

from support import ROOT

SERVE = ROOT / "examples/serve.py"

# It goes before a job's own source, which is indented by eight spaces.
GENERATOR = f"""
        import gc, json, sys, threading, time, torch
        from torch import nn
        from torch.profiler import record_function
        sys.path.insert(0, {str(SERVE.parent)!r})
        from serve import LanguageModel, generate
        torch.set_grad_enabled(False)
        model = LanguageModel(2)
        def prompt(length=8, batch=1):
            return torch.randint(100, (batch, length))
        def mlp():
            return nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8))
"""


def forms(summary):
    """Each run of like steps, as its kind, batch, tokens and length."""
    every = ((step["kind"], step["batch"], step["tokens"]) for step in summary["steps"])
    return [(*form, len(list(run))) for form, run in itertools.groupby(every)]


def kinds_of_findings(summary):
    """It leaves out those that a busy test machine brings about."""
    return {one["kind"] for one in summary["findings"]} - {"cpu_contention", "oversubscription"}

"""Small traces as other tools write them, and what optap makes of a trace."""

import functools
import importlib.util
import json
import sys
from pathlib import Path

from gpu_support import Timeline


def span(name, ts, dur, cat="cpu_op", pid=10, tid=10, **args):
    """Underscores in the names of args stand for spaces."""
    args = {key.replace("_", " "): value for key, value in args.items()}
    return {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur} | {
        "args": args
    }


def launch(step):
    """A step with an op that launches a kernel. The kernel comes first."""
    begin = 1000 * step + 1000
    device = {"device": 0, "context": 1, "stream": 7, "correlation": step + 1}
    resources = {"grid": [2, 1, 1], "block": [64, 1, 1], "registers_per_thread": 32}
    return [
        span("gemm<é>", begin + 50.25, 100.125, "kernel", 0, 7, **device, **resources),
        span("cudaLaunchKernel", begin + 20, 5, "cuda_runtime", cbid=211, correlation=step + 1),
        span("aten::mm", begin + 10, 30, Input_Dims=[[2, 3], [3, 4]], Input_type=["float"] * 2),
        span(f"ProfilerStep#{step}", begin, 500, "user_annotation"),
    ]


def launches(steps):
    return [event for step in range(steps) for event in launch(step)]


def kineto(events, indent=1, **header):
    file = {"schemaVersion": 1, **header, "traceEvents": events, "traceName": "t"}
    return json.dumps(file, indent=indent, ensure_ascii=False).encode()


def give(optap, content, name="trace.json"):
    """Makes a file the input of `optap`."""
    optap.capture = optap.folder / name
    optap.capture.parent.mkdir(exist_ok=True)
    optap.capture.write_bytes(content)
    return optap


def exported(optap, rank=0):
    optap("convert", optap.capture, "--to", "kineto", "-o", "again", "--force")
    return Timeline(optap.folder / f"again/rank-{rank}.pt.trace.json")


@functools.cache
def validator():
    """Torch's own, which needs nothing else of torch."""
    path = Path(importlib.util.find_spec("torch").origin).parent / "profiler/_trace_validator.py"
    spec = importlib.util.spec_from_file_location("torch_trace_validator", path)
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def violations(path):
    """The rules of torch's validator that a trace breaks, each as often as it does."""
    return sorted(one.rule_name for one in validator().validate_trace(str(path))[1])


def refusal(optap, *options):
    return optap("summary", optap.capture, *options, status=1).stderr


def warnings(summary):
    return "\n".join(problem["message"] for problem in summary["problems"])

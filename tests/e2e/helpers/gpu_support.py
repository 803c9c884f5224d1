"""Puts the tests' jobs on the stand-ins for NVIDIA's driver and CUPTI, and reads their traces."""

import gzip
import json
import shutil
import subprocess
import sys
import textwrap
from collections import defaultdict
from decimal import Decimal

from support import ROOT

sys.path.append(str(ROOT / "tests/fakes/cuda"))
import standin

VERSIONS = (12, 13)
REAL_CUPTI = {
    12: ROOT / ".venv/cuda-12/nvidia/cuda_cupti/lib/libcupti.so.12",
    13: ROOT / ".venv/cuda-13/nvidia/cu13/lib/libcupti.so.13",
}
TOOLKIT = ROOT / ".venv/cuda-tools/nvidia/cu13"
WORK = ("kernel", "gpu_memcpy", "gpu_memset")
CALLS = ("cuda_runtime", "cuda_driver")

# What most jobs start with.
PRELUDE = """
    import ctypes, os, sys, threading, time
    import standin
    cuda = standin.Cuda(start=False)
    def run(*names):
        for name in names:
            cuda.launch(cuda.kernel(name))
        cuda.synchronize()
    def on_a_thread(body):
        thread = threading.Thread(target=lambda: (cuda.use_device(0), body()))
        thread.start()
        return thread
"""


def use_standin(optap, version=13, **settings):
    optap.environment |= standin.environment(version, **settings)


def age_driver(optap):
    """Names the stand-in as NVIDIA names a driver of CUDA 12."""
    driver = shutil.copy(standin.DRIVER, optap.folder / "libcuda.so.550.54.15")
    (optap.folder / "libcuda.so.1").symlink_to(driver)
    optap.environment["LD_LIBRARY_PATH"] = str(optap.folder)


def build_library(optap, name, text, *options):
    path = optap.folder / name
    command = ["g++", "-shared", "-fPIC", "-xc++", "-", "-xnone", *options, "-o", path]
    optap.execute(command, input=text)
    return path


def source(*parts):
    return "\n".join(map(textwrap.dedent, parts))


def cuda_job(body, before=""):
    """`before` runs ahead of cuInit."""
    return source(PRELUDE, before, "cuda.start()", body)


def trace(optap, body, version=13, status=0, before="", **settings):
    use_standin(optap, version, **settings)
    return GpuRun(optap, optap.run(cuda_job(body, before), status=status))


def compile_cubin(folder, name, text, *options):
    (folder / f"{name}.cu").write_text(textwrap.dedent(text))
    command = [TOOLKIT / "bin/nvcc", "-cubin", "-arch=sm_90", *options, f"{name}.cu"]
    subprocess.run(command, cwd=folder, check=True)
    return folder / f"{name}.cubin"


class Timeline:
    """A Kineto file. Each span has its args as further keys, and `begin` and `end` in Unix ns."""

    def __init__(self, path):
        data = path.read_bytes()
        self.file = json.loads(
            gzip.decompress(data) if path.suffix == ".gz" else data, parse_float=Decimal
        )
        self.events = self.file["traceEvents"]
        self.spans = [event for event in self.events if event["ph"] == "X"]
        for span in self.spans:
            begin = self.file.get("baseTimeNanoseconds", 0) + round(span["ts"] * 1000)
            span.update(span.get("args", {}), begin=begin, end=begin + round(span["dur"] * 1000))
        self.spans.sort(key=lambda span: span["begin"])
        self.calls = {call["correlation"]: call for call in self.of(*CALLS)}

    def of(self, *categories):
        return [span for span in self.spans if span.get("cat") in categories]

    def names(self, *categories):
        return [span["name"] for span in self.of(*categories)]

    def named(self, name):
        (span,) = [span for span in self.spans if span["name"] == name]
        return span

    def call_of(self, span):
        return self.calls[span["correlation"]]


class GpuRun(Timeline):
    """What a traced job left. Reading it checks what must hold for any GPU trace."""

    def __init__(self, optap, result):
        self.stdout, self.stderr = result.stdout, result.stderr
        self.summary = optap.summary()
        self.gpu = self.summary["gpu"]
        self.problems = " ".join(problem["message"] for problem in self.summary["problems"])
        optap("convert", optap.capture, "--to", "et,kineto", "-o", "out", "--force")
        self.resources = optap.folder / "out/et/rank-0_resources"
        self.path = optap.folder / "out/kineto/rank-0.pt.trace.json"
        super().__init__(self.path)
        self.ops = {op["External id"]: op for op in self.of("cpu_op", "user_annotation")}

        assert len(self.calls) == len(self.of(*CALLS))
        assert self.gpu["kernels"] == len(self.of("kernel"))
        self.check_flows()

    def check_flows(self):
        def place(event):
            return event["pid"], event["tid"], event["ts"]

        expected, found = defaultdict(set), defaultdict(set)
        for span in self.of(*WORK, "cuda_sync"):
            if call := self.calls.get(span["correlation"]):
                assert call.get("External id") == span.get("External id")
                expected[span["correlation"]] |= {("s", place(call)), ("f", place(span))}
        for event in self.events:
            if event.get("cat") == "ac2g":
                found[event["id"]].add((event["ph"], place(event)))
        assert found == expected

    def op_of(self, span):
        """Its name, or None."""
        return self.ops[span["External id"]]["name"] if "External id" in span else None

    def kernel_table(self):
        return json.loads((self.resources / "kernels.json").read_text())["kernels"]

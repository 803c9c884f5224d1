"""Runs `transformers serve` with continuous batching. Its engine has a process of its own, which
writes a line on each turn of its loop to the file `steps` in the folder SERVER_FOLDER.

While that folder has a file `profile`, torch.profiler runs on the engine's thread.
"""

import ctypes
import json
import os
import sys
import time
from pathlib import Path

import torch
from transformers.cli.transformers import main
from transformers.generation.continuous_batching.continuous_api import ContinuousBatchingManager

PR_SET_PTRACER, ANYONE = 0x59616D61, ctypes.c_ulong(-1)
FOLDER = Path(os.environ["SERVER_FOLDER"])
loop_body = ContinuousBatchingManager._generation_loop_body
profilers = []


def switch_profiler():
    if (FOLDER / "profile").exists() == bool(profilers):
        return
    if profilers:
        profilers.pop().stop()
    else:
        profilers.append(torch.profiler.profile(record_shapes=True, with_stack=True))
        profilers[0].start()


def timed_loop_body(manager, processor, bootstrapping):
    begin, batches = time.monotonic(), manager.current_batch
    switch_profiler()
    goes_on = loop_body(manager, processor, bootstrapping)
    if manager.current_batch > batches:
        lengths = [one.query_length for one in processor.inputs_and_outputs.requests_in_batch]
        step = {"pid": os.getpid(), "begin": begin, "end": time.monotonic(), "lengths": lengths}
        with (FOLDER / "steps").open("a") as steps:
            print(json.dumps(step), file=steps)
    return goes_on


ctypes.CDLL(None).prctl(PR_SET_PTRACER, ANYONE, 0, 0, 0)
ContinuousBatchingManager._generation_loop_body = timed_loop_body
if __name__ == "__main__":
    sys.argv[1:1] = ["serve", "--continuous-batching", "--host", "127.0.0.1", "--device", "cpu"]
    sys.argv += ["--dtype", "float32", "--cb-num-blocks", "64", "--cb-max-batch-tokens", "256"]
    main()

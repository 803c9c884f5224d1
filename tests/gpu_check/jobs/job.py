"""What every job shares: how it answers the check, and how it shows where it hung."""

import ctypes
import faulthandler
import json
import os
import signal
import time
from pathlib import Path

PR_SET_PTRACER = 0x59616D61

# Where Yama is on, this lets the check's other children attach.
ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_ulong(os.getppid()), 0, 0, 0)
faulthandler.enable()
faulthandler.register(signal.SIGALRM)
signal.alarm(max(1, int(float(os.environ["GPU_CHECK_DEADLINE"]) - time.monotonic()) - 1))


def answer(**facts: object) -> None:
    print(json.dumps(facts), flush=True)


def mapped_cuptis() -> list[str]:
    lines = Path("/proc/self/maps").read_text().splitlines()
    return sorted({line.split(maxsplit=5)[-1] for line in lines if "/libcupti" in line})

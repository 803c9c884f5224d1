"""usage: job.py LEDGER CUE MAIN THREAD CHILD

Runs so many rounds of ops on its main thread, on another, and in a forked child. At CUE, which is
"start", a round of the main thread, "exit" or "never", it says so and waits for a line of input.
"""

import os
import sys
import threading
import time

import ledger

words, cue = ledger.words_of(sys.argv[1]), sys.argv[2]
rounds = dict(zip(ledger.WORKERS, map(int, sys.argv[3:]), strict=True))


def reach(moment):
    if moment == cue:
        os.write(1, b"cue\n")
        os.read(0, 1)


def work(worker):
    tensor, begun = Power(), 2 * ledger.WORKERS.index(worker)
    cue_round = int(cue) if worker == "main" and cue.isdigit() else -1
    for number in range(rounds[worker]):
        if number == cue_round:
            reach(cue)
        words[begun] += 1
        tensor.mul()
        words[begun + 1] += 1
        words[begun] += 2
        tensor.multiply()
        words[begun + 1] += 2
    os.write(1, f"{worker} {tensor.mul(0)}\n".encode())


reach("start")
from bare_torch import Power  # noqa: E402

words[ledger.LOADED_AT] = time.monotonic_ns()
if rounds["child"] and os.fork() == 0:
    work("child")
    os._exit(0)
thread = threading.Thread(target=work, args=["thread"])
if rounds["thread"]:
    thread.start()
work("main")
if rounds["thread"]:
    thread.join()
if rounds["child"]:
    os.wait()
words[ledger.FINISHED] = 1
reach("exit")
sys.exit(ledger.EXIT_STATUS)

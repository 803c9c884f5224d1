"""Forks workers that confine themselves with seccomp, and prints how each has ended. x86-64.

Each worker of the set that is named runs 20 times an op of its own, whose name is printed too.
"""

import ctypes
import json
import os
import struct
import sys
import threading

import torch

ALLOW, KILL, REFUSE = 0x7FFF0000, 0x80000000, 0x00050001
# read, write, those of memory and of signals, sched_yield, getpid, exit, gettid, futex,
# clock_gettime and exit_group
COMPUTING = [0, 1, *range(9, 16), 24, 25, 28, 39, 60, 186, 202, 228, 231]
NETWORK = [41, 42]
CLONING = [56, 435]
REBOOT = [169]
SECCOMP, ALL_THREADS = 317, 1

program, libc = ctypes.CDLL(None), ctypes.CDLL("libc.so.6")
x = torch.ones(4)
x.neg()


def by_prctl(library):
    return lambda rules: library.prctl(22, 2, rules, 0, 0)


def by_syscall(rules):
    # As libseccomp does, it first tries the flag with no filter.
    assert libc.syscall(SECCOMP, 1, ALL_THREADS, None) == -1
    return libc.syscall(SECCOMP, 1, ALL_THREADS, rules)


def unseen(rules):
    """By an instruction of its own, as a program in Go or Rust may."""
    move_arguments = b"\xb8" + struct.pack("I", SECCOMP)
    code = move_arguments + b"\x0f\x05\xc3"
    program.mmap.restype = ctypes.c_void_p
    page = program.mmap(None, 4096, 7, 0x22, -1, 0)
    ctypes.memmove(page, code, len(code))
    return ctypes.CFUNCTYPE(*[ctypes.c_int] * 3, ctypes.c_char_p)(page)(1, 0, rules)


def confine(listed, if_listed, otherwise, install=None):
    lines = [(0x20, 0, 0, 0)]
    for call in listed:
        lines += [(0x15, 0, 1, call), (6, 0, 0, if_listed)]
    lines.append((6, 0, 0, otherwise))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in lines))
    assert program.prctl(38, 1, 0, 0, 0) == 0
    rules = struct.pack("HP", len(lines), ctypes.addressof(code))
    assert (install or by_prctl(program))(rules) == 0


def run(op):
    for _ in range(20):
        getattr(x, op)()


def forked(work, *arguments):
    if (pid := os.fork()) == 0:
        work(*arguments)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def on_thread(op):
    thread = threading.Thread(target=run, args=[op])
    thread.start()
    thread.join()


def in_child(op):
    os._exit(forked(run, op))


def to_the_end(op):
    run(op)
    sys.exit()


def in_new_program(_op):
    os.execv(sys.executable, [sys.executable, "-c", "import torch; torch.ones(1); input()"])


def worker(op, rule, then=run, warm=False):
    if warm:
        x.neg()
    confine(*rule)
    then(op)


WORKERS = {
    "traced": {
        "sin": [(COMPUTING, ALLOW, KILL)],
        "cos": [(COMPUTING, ALLOW, KILL, by_prctl(libc))],
        "tan": [(COMPUTING, ALLOW, KILL, by_syscall), run, True],
        "exp": [(COMPUTING, ALLOW, REFUSE)],
        "log": [(NETWORK, KILL, ALLOW), to_the_end],
        "erf": [(CLONING, REFUSE, ALLOW)],
        "sinh": [(REBOOT, KILL, ALLOW), on_thread],
        "cosh": [(REBOOT, KILL, ALLOW), in_child],
    },
    "untraced": {
        "asin": [(NETWORK, KILL, ALLOW), on_thread],
        "acos": [(NETWORK, KILL, ALLOW), in_child],
        "atan": [(NETWORK, KILL, ALLOW, unseen)],
        "tanh": [(NETWORK, REFUSE, ALLOW), in_child],
    },
    "program": {"": [(NETWORK, KILL, ALLOW), in_new_program]},
}

if __name__ == "__main__":
    chosen = WORKERS[sys.argv[1]]
    print(json.dumps({op: forked(worker, op, *how) for op, how in chosen.items()}))

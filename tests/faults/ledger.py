"""What the job counts for itself, in a mapped file that outlives any kill."""

import mmap

WORKERS = ("main", "thread", "child")
# Each worker raises `begun` before a call of torch and `done` after it. `begun` is the word at
# twice its number, and `done` the next.
LOADED_AT = 2 * len(WORKERS)  # The monotonic time at which torch had been loaded.
FINISHED = LOADED_AT + 1  # Not zero once the main process has printed its result.
EXIT_STATUS = 7
OPS_A_ROUND = 3  # In two calls, since one op is inside another.


def create(path):
    with open(path, "wb") as file:
        file.write(bytes(8 * (FINISHED + 1)))


def words_of(path):
    with open(path, "r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 0)).cast("Q")


def begun(words):
    return sum(words[0:LOADED_AT:2])


def done(words):
    return sum(words[1:LOADED_AT:2])

"""Small files that stand for huge ones get a clear answer, within a cap on memory and on work."""

import ctypes
import gzip
import json
import resource
import struct
import subprocess

import pytest
from import_support import give, kineto, launch, span, warnings

MIB = 1 << 20
XXHASH = ctypes.CDLL("libxxhash.so.0")
XXHASH.XXH3_64bits.restype = ctypes.c_uint64
THREAD, CLOCK, RESUMED, NOTE = (bytes([kind << 3 | 3]) for kind in (0, 5, 6, 8))
NEW_CALL, SAME_CALL = b"\x00", b"\x08"


def capped(optap, *words, status, memory=1024 * MIB):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
        # Processor time, which a busy machine does not stretch.
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    return optap.execute([optap.command, *words], status, preexec_fn=cap)


def refusal(optap, **options):
    return capped(optap, "summary", optap.capture, status=1, **options).stderr


def summary(optap):
    return json.loads(capped(optap, "summary", optap.capture, "--json", status=0).stdout)


def zstd(content):
    command = ["zstd", "-1", "--single-thread", "--no-check"]
    return subprocess.run(command, input=content, capture_output=True, check=True).stdout


def number(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + number(value >> 7)


def string(content):
    return number(len(content)) + content


def checksum(content):
    return struct.pack("I", XXHASH.XXH3_64bits(content, ctypes.c_size_t(len(content))) & 0xFFFFFFFF)


def frame(payload):
    return struct.pack("I", len(payload)) + checksum(payload) + payload


def chunk(codes, details, begins=0):
    """With a thread before these records, and a sample of the clock after them."""
    codes, details = THREAD + RESUMED + codes + CLOCK, bytes(4) + details + b"\x01\x01"
    ticks = bytes(begins)
    columns = [codes, ticks, ticks, b"", b"", b"", b"", details, b"", b"", ticks, b""]
    return frame(b"".join(number(len(column)) for column in columns) + zstd(b"".join(columns)))


def call(values):
    """The definition of an op named x, with this list of values."""
    return b"\x00" + string(b"x") + bytes(5) + values


def calls(values, count):
    return chunk(NEW_CALL * count, call(values) * count, count)


def store(optap, frames):
    """A capture of one segment, written as docs/contributing/capture-format.md says."""
    optap.capture = optap.folder / "20260101-000000-000000.host"
    optap.capture.mkdir()
    start = b"optapseg" + struct.pack("I", 2)
    header = start + checksum(start) + frame(bytes(9))
    (optap.capture / "0000-000000.segment").write_bytes(header + frames)
    return optap


def nones(count):
    return number(count) + bytes(count)


def nested(depth):
    return b"\x01\x08" * depth + bytes(1 + depth)


def threads(count):
    return chunk(THREAD * count, b"".join(number(1 + index) + bytes(3) for index in range(count)))


def groups(count):
    notes = (b"\x0f" + string(b"%d" % at) + bytes(2) + string(b"0-999999") for at in range(count))
    return chunk(NOTE * count, b"".join(notes))


@pytest.mark.parametrize("values", [nones(1 << 18), nested(64)], ids=["many", "deep"])
def test_an_op_at_the_limits_is_read(any_optap, values):
    read = summary(store(any_optap, calls(values, 1)))
    assert read["ops"] == 1
    assert "segment is damaged" not in warnings(read)


BOMBS = {
    "more than 262144 values": lambda: calls(nones(60 * MIB), 1),
    "more than 512 MiB of memory": lambda: calls(nones(1 << 17), 400),
    "its definitions take more": lambda: groups(100_000),
    "more than 1048576 threads": lambda: threads(MIB),
    "more than 1048576 ops are open": lambda: chunk(
        NEW_CALL + SAME_CALL * 10 * MIB, call(nones(0)), 10 * MIB + 1
    ),
}


@pytest.mark.parametrize("words", BOMBS)
@pytest.mark.slow
def test_a_capture_past_a_limit_is_refused(any_optap, words):
    # A thread takes over a kilobyte.
    error = refusal(
        store(any_optap, BOMBS[words]()), memory=(2048 if "threads" in words else 1024) * MIB
    )
    assert "0000-000000.segment: " in error
    assert words in error


DAMAGE = {
    "a frame's length is wrong": lambda: struct.pack("II", 0xFFFFFFFF, 0),
    "a chunk claims more bytes": lambda: frame(number(1 << 40) + bytes(11)),
    "a chunk is not as long as it says": lambda: frame(bytes(12) + zstd(bytes(16 * MIB)) * 1000),
    "requires too much memory": lambda: frame(bytes(12) + b"\x28\xb5\x2f\xfd\x00\x88" + bytes(9)),
    "a number is out of range": lambda: calls(number(1 << 60), 1),
    "a string is cut short": lambda: calls(b"\x01\x03" + number(1 << 60), 1),
    "nested too deeply": lambda: calls(nested(MIB), 1),
}


@pytest.mark.parametrize("words", DAMAGE)
def test_a_length_or_depth_that_no_writer_gives_is_damage(any_optap, words):
    assert words in warnings(summary(store(any_optap, DAMAGE[words]())))


@pytest.mark.parametrize("suffix", ["cubin", "pack"])
@pytest.mark.parametrize("claimed", [100, 1 << 40])
def test_a_resource_is_unpacked_no_further_than_it_may_be(any_optap, suffix, claimed):
    store(any_optap, chunk(NOTE, b"\x05" + string(b"name")))
    run_of_zeros = (128 << 10 << 3 | 2).to_bytes(3, "little") + b"\x00"
    bomb = b"\x28\xb5\x2f\xfd\xc0\x58" + struct.pack("Q", claimed) + run_of_zeros * 100_000
    (any_optap.capture / "resources").mkdir()
    (any_optap.capture / f"resources/name.{suffix}.zst").write_bytes(bomb + b"\x01\x00\x00")
    assert f"name.{suffix}.zst is damaged" in warnings(summary(any_optap))


def test_running_out_of_memory_is_named(any_optap):
    assert "out of memory" in refusal(store(any_optap, calls(nones(1 << 17), 20)), memory=256 * MIB)


@pytest.mark.parametrize(
    ("pack", "filler"), [(gzip.compress, b" "), (zstd, b'{"ph":"s"},')], ids=["gzip", "zstd"]
)
def test_a_trace_that_unpacks_without_end_is_refused(any_optap, pack, filler):
    bomb = pack(b'{"traceEvents": [') + pack(filler * (8 * MIB // len(filler))) * 1000
    assert "unpacks to more than 500 times its size" in refusal(give(any_optap, bomb))


@pytest.mark.parametrize(
    ("header", "words"),
    [
        (lambda: {"deviceProperties": [{}] * MIB}, "more than 1024 devices"),
        (lambda: {"distributedInfo": {"pg_config": [{}] * MIB}}, "65536 process groups"),
        (lambda: {"distributedInfo": {"pg_config": [{"pg_size": 10**6}] * 10**5}}, "members of"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_trace_with_too_large_a_header_is_refused(any_optap, header, words):
    assert words in refusal(give(any_optap, kineto(launch(0), None, **header())))


def test_an_imported_op_with_too_many_values_loses_only_those(any_optap):
    lists = {"Input_type": ["ScalarList"] * 3000, "Concrete_Inputs": [f"[{',' * 4000}]"] * 3000}
    read = summary(give(any_optap, kineto([span("x", 1, 1, **lists), span("y", 5, 1)], None)))
    assert read["ops"] == 2
    assert "arguments" in {problem["kind"] for problem in read["problems"]}


def test_an_endless_config_is_refused(any_optap):
    error = capped(any_optap, "trigger", "absent", "--config", "/dev/zero", status=1).stderr
    assert "too long for a Kineto config" in error

"""The forms that a trace comes in, and what is wrong with some."""

import gzip
import json
import os
import re
import resource
import signal
import subprocess

import pytest
from import_support import exported, give, kineto, launch, launches, refusal, span, warnings
from support import E2E, wait_until

# Several of the batches that the reader takes.
STEPS = 800
BATCH_BYTES = 256 << 10
EVENTS = launches(STEPS)
PLAIN = kineto(EVENTS)
OLD_NAMES = {"cpu_op": "Operator", "user_annotation": "Operator"} | {
    "cuda_runtime": "Runtime",
    "kernel": "Kernel",
}


def zstd(content, *options):
    return subprocess.run(["zstd", *options], input=content, capture_output=True, check=True).stdout


def of_old(event):
    tid = f"stream {event['tid']}" if event["cat"] == "kernel" else str(event["tid"])
    args = {key.replace("Dims", "dims"): value for key, value in event["args"].items()}
    return event | {"cat": OLD_NAMES[event["cat"]], "tid": tid, "args": args}


def with_args(**more):
    return kineto([event | {"args": event["args"] | more} for event in EVENTS])


FORMS = {
    "plain": PLAIN,
    "one line": kineto(EVENTS, None),
    "reversed": kineto(EVENTS[::-1]),
    "gzip": gzip.compress(PLAIN),
    "gzip in members": gzip.compress(PLAIN[:999]) + gzip.compress(PLAIN[999:]) + bytes(9),
    "zstd in frames": zstd(PLAIN[:999]) + zstd(PLAIN[999:]),
    "zstd with wide windows": zstd(PLAIN[:999], "--long=31") + zstd(PLAIN[999:], "--long=28"),
    "BOM and CRLF": b"\xef\xbb\xbf" + PLAIN.replace(b"\n", b"\r\n"),
    "numbers with points": json.dumps(json.loads(PLAIN, parse_int=float)).encode(),
    "a user's metadata": kineto(EVENTS, time="5 s", pid="x", nodes=4),
    "a list of objects after the events": PLAIN[:-2] + b', "more": [{}, {}, {}]}',
    "bare list": json.dumps(EVENTS).encode(),
    "last comma": json.dumps(EVENTS).encode()[:-1] + b",]",
    "old names": kineto([of_old(event) for event in EVENTS]),
    "false boundaries": with_args(text='}, {"ph": "X"},{', inner=[{}, {}] * 9),
    "inf": with_args(speed="@").replace(b'"@"', b"-inf"),
    "broken strings": with_args(path="@").replace(b"@", b"C:\\Users\\u\t\xff"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_the_same(any_optap, form):
    trace = exported(give(any_optap, FORMS[form]))
    ops = {op["External id"]: op for op in trace.of("cpu_op")}
    kernels = sorted(trace.of("kernel"), key=lambda kernel: kernel["begin"])
    assert len(kernels) == len(ops) == len(trace.of("user_annotation")) == STEPS
    for step, kernel in enumerate(kernels):
        begin = (step + 1) * 1_000_000
        assert (kernel["begin"], kernel["end"]) == (begin + 50_250, begin + 150_375)
        assert (kernel["name"], kernel["stream"], kernel["grid"]) == ("gemm<é>", 7, [2, 1, 1])
        op = ops[kernel["External id"]]
        assert (op["begin"], op["tid"], op["Input Dims"]) == (begin + 10_000, 10, [[2, 3], [3, 4]])


def test_the_profiler_before_kineto_is_read(any_optap):
    events = [
        {"name": name, "ph": "X", "ts": 5, "dur": dur, "tid": 1, "pid": pid, "args": {}}
        for name, dur, pid in [
            ("aten::empty", 1.5, "CPU functions"),
            ("aten::add", 4, "CPU functions"),
            ("aten::add", 9, "CUDA functions"),
        ]
    ]
    give(any_optap, json.dumps(events).encode())
    assert any_optap.folded() == [(["aten::add"], 2500), (["aten::add", "aten::empty"], 1500)]
    assert 'left out 1 event of "CUDA functions"' in warnings(any_optap.summary())


def test_ops_in_one_microsecond_nest_as_their_ids_say(any_optap):
    times = [("before", 0), ("outer", 5), ("inner", 5), ("innermost", 0)]
    events = [span(name, 7, dur, External_id=1 + at) for at, (name, dur) in enumerate(times)]
    export = give(any_optap, kineto(events[::-1])).export()
    assert export.ancestors(export.nodes_named("innermost")[0]) == ["inner", "outer"]
    assert export.ancestors(export.nodes_named("before")[0]) == []


def test_ops_that_overlap_keep_their_times(any_optap):
    events = [span("a", 1, 10), span("b", 5, 10), span("c", 2, 1, tid=-7)]
    trace = exported(give(any_optap, kineto(events)))
    times = {op["name"]: (op["begin"], op["end"]) for op in trace.of("cpu_op")}
    assert times == {"a": (1000, 11000), "b": (5000, 15000), "c": (2000, 3000)}


def test_a_kernel_goes_with_the_process_that_launched_it(any_optap):
    trace = exported(give(any_optap, kineto([span("other", 1, 1, pid=99), *launch(0)])))
    assert trace.named("gemm<é>")["External id"] == trace.named("aten::mm")["External id"]


def test_what_is_left_out_is_counted(any_optap):
    odd = [span("x", 1, 1, "overhead"), span("y", 1, -5), {"ph": "C", "name": "z", "ts": 1}]
    summary = give(any_optap, kineto(launch(0) + odd * 2)).summary()
    assert summary["ops"] == 2
    for words in ('of category "overhead"', "without usable times", 'of phase "C"'):
        assert f"left out 2 events {words}" in warnings(summary)


def test_more_shapes_than_are_remembered_all_come_through(any_optap):
    sizes = [[size] * 100 for size in range(12_000)]
    events = [span("op", size[0], 1, Input_Dims=[size], Input_type=["int"]) for size in sizes]
    trace = exported(give(any_optap, kineto(events, None)))
    assert [op["Input Dims"][0] for op in trace.of("cpu_op")] == sizes


def test_a_file_cut_anywhere_gives_its_whole_events(any_optap):
    whole = kineto(launch(0)[::-1], None)
    ends = [match.end() for match in re.finditer(rb"}}", whole)]
    for size in [*range(ends[0], ends[1] + 3, 3), *range(ends[-1], len(whole))]:
        summary = give(any_optap, whole[:size]).summary()
        count = sum(end <= size for end in ends)
        assert f"cut off after {count} event" in warnings(summary)
        assert summary["ops"] == min(count, 2)


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(PLAIN)[:-2000],
        zstd(PLAIN)[:-20],
        PLAIN[:200_001] + bytes(300_000),
        PLAIN[: PLAIN.index(b"},\n  {", 200_000) + 2] + bytes(300_000),
    ],
    ids=["gzip", "zstd", "zeros", "zeros after an event"],
)
def test_a_file_left_by_a_crash_gives_what_it_holds(any_optap, content):
    summary = give(any_optap, content).summary()
    count = int(re.search(r"cut off after ([\d,]+)", warnings(summary))[1].replace(",", ""))
    assert 500 < count < len(EVENTS)
    assert summary["calls"]["aten::mm"] == (count + 1) // 4


@pytest.mark.parametrize(
    ("old", "new", "words", "is_exact"),
    [
        (b'"ts": 301010', b'"ts": oops', "'oops' is not JSON", True),
        (b'"ts": 301010', b'"ts": "3', "string runs past the end of its line", True),
        (b'"ts": 301010', b'"ts": ]', "']' is not JSON", True),
        (b'"ts": 301010', b'"ts": ' + b"[" * 64, "nest more than 64 deep", True),
        (b'"ts": 301010', b'"ts" 301010', "is not JSON", False),
        (b'"ts": 301010', b'"ts": "soon"', '"ts" is not a number', False),
        (b'"ts": 301010', b'"ts": 1e300', "too large", False),
        (b'"ts": 301010', b'"st": 301010', '"ts" is missing', False),
        (b'"ts": 301010', b'"ts": "' + b"x" * (16 << 20) + b'"', "longer than 16", False),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_names_its_line(any_optap, old, new, words, is_exact):
    """Or else the line on which its event begins."""
    place = PLAIN.index(old)
    line = 1 + PLAIN.count(b"\n", 0, place if is_exact else PLAIN.rindex(b"{", 0, place))
    error = refusal(give(any_optap, PLAIN.replace(old, new)))
    assert f"trace.json, line {line}, byte " in error
    assert words in error


def around_batch_edges():
    """Where the events begin that are near the ends of the stretches which are parsed ahead."""
    starts = [match.start() for match in re.finditer(rb'{\s*"ph"', PLAIN)]
    edges = range(starts[0] + BATCH_BYTES, len(PLAIN), BATCH_BYTES)
    assert len(edges) >= 2
    return [at for edge in edges for at in starts if -700 < at - edge < 300]


@pytest.mark.parametrize("fault", [b'"ph": 7', b'"ph": X'], ids=["bad value", "bad JSON"])
def test_the_first_fault_is_named_whatever_is_parsed_ahead(any_optap, fault):
    for at in around_batch_edges():
        faulty = PLAIN[at:].replace(b'"ph": "X"', fault, 1).replace(b'"ts"', b"ts")
        if b"X" not in fault:
            faulty = faulty.replace(b"ts", b'"ts"', 1)
        error = refusal(give(any_optap, PLAIN[:at] + faulty))
        assert 0 <= int(re.search(r"byte (\d+)", error)[1]) - at < 20, error


def test_a_file_cut_in_what_is_parsed_ahead_gives_its_whole_events(any_optap):
    for at in around_batch_edges():
        summary = give(any_optap, PLAIN[: at + 9]).summary()
        count = PLAIN.count(b'"ph"', 0, at)
        assert f"cut off after {count:,} events" in warnings(summary)
        assert summary["calls"]["aten::mm"] == (count + 1) // 4


def test_an_import_needs_no_second_thread(any_optap):
    def leave_no_room_for_a_stack():
        resource.setrlimit(resource.RLIMIT_STACK, (1 << 32, resource.RLIM_INFINITY))
        resource.setrlimit(resource.RLIMIT_AS, (1 << 31, 1 << 31))

    command = [give(any_optap, PLAIN).command, "summary", "trace.json", "--json"]
    output = any_optap.execute(command, preexec_fn=leave_no_room_for_a_stack).stdout
    assert json.loads(output)["ops"] == 2 * STEPS


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "it is empty"),
        (b"hello", "not a capture or a trace"),
        (b'{"a": [1]}', "not a capture or a trace"),
        (b"[1, 2]", "not a capture or a trace"),
        (b'{"traceEvents": 3}', '"traceEvents" is not a list'),
        (kineto([]), "holds no op"),
        (PLAIN.decode().encode("utf-16"), "UTF-16"),
        (PLAIN + PLAIN, "more text follows"),
        (gzip.compress(PLAIN)[:-8] + bytes(8), "compressed data is damaged near byte"),
        (kineto([span("a", 1, 1), span("b", 1e15, 1)]), "the limit is 100 days"),
        (kineto([span("a", at, 9999) for at in range(4097)]), "more than 4096 ops"),
        (kineto(launch(0), distributedInfo={"rank": 1 << 40}), '"rank" is not from 0'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_anything_else_is_refused(any_optap, content, words):
    error = refusal(give(any_optap, content))
    assert "trace.json" in error
    assert words in error


def test_content_that_outgrows_the_largest_zstd_window_is_not_called_damaged(any_optap):
    noise = b'{"ph": "s", "id": "%s"},' % os.urandom(300_000).hex().encode()
    content = PLAIN.replace(
        b"[", b"[" + noise + b'{"ph": "s", "id": "%s"},' % (b"x" * 9000) * 15_000, 1
    )
    error = refusal(give(any_optap, zstd(content, "-1", "--long=28")))
    assert "needs a zstd window of more than 128 MiB" in error


def test_an_op_with_too_many_inputs_is_not_blamed_on_a_ring(any_optap):
    def said(count):
        op = span("op", 1, 1, Input_type=["Scalar"] * count, Input_Dims=[[]] * count)
        return warnings(give(any_optap, kineto([op])).summary())

    assert "argument list" not in said(4097)
    assert "1 argument list, past an import's limits" in said(4098)


def chrome(*events):
    return json.dumps({"traceEvents": events}).encode()


OF_OTHER_TOOLS = {
    "rocprofv3": lambda: (
        b'{"rocprofiler-sdk-tool": [' + b'{"kind": 11, "end": 12345},' * 700_000 + b"{}]}"
    ),
    "rocprof": lambda: chrome(
        {}, {"ph": "X", "name": "hipMalloc", "pid": 2, "ts": "5", "dur": "1"}
    ),
    "clang": lambda: chrome({"ph": "X", "name": "Frontend", "pid": 2, "ts": 5, "dur": 1}),
    "viztracer": lambda: chrome(span("main", 1, 1, "fee")),
    "a graph": lambda: b'{"nodes": [{"id": 1, "name": "relu", "inputs": []}]}',
    "metrics": lambda: b'[{"loss": 1.5}, {"loss": 0.5}]',
}


@pytest.mark.parametrize("tool", OF_OTHER_TOOLS)
def test_the_json_of_another_tool_is_refused_as_such(any_optap, tool):
    assert "not a torch trace" in refusal(give(any_optap, OF_OTHER_TOOLS[tool]()))


@pytest.mark.parametrize("place", ["job", "job/traces"])
def test_side_files_do_not_keep_a_folder_from_opening(any_optap, place):
    files = {f"{tool}.json": make() for tool, make in OF_OTHER_TOOLS.items()} | {
        "empty.json": b"",
        "empty.gz": gzip.compress(b""),
        "none.json": b"[]",
        "log.gz": gzip.compress(b"[INFO] started\n"),
        "lines.json": b'{"step": 1}\n{"step": 2}\n',
        "repr.json": b"{'lr': 0.1}",
        "windows.json": '{"lr": 0.1}'.encode("utf-16"),
        "weights.zst": zstd(bytes(range(256))),
    }
    for name, content in files.items():
        give(any_optap, content, f"job/{name}")
    any_optap.capture = any_optap.folder / "job"
    assert "holds no capture and no trace" in refusal(any_optap)
    give(any_optap, kineto(launches(2)), f"{place}/trace.json").capture = any_optap.folder / "job"
    summary = any_optap.summary()
    assert summary["calls"]["aten::mm"] == 2
    assert all(f"passed over {name}, which" in warnings(summary) for name in files)


def test_a_damaged_trace_in_a_folder_is_named(any_optap):
    def folder_with(content):
        give(any_optap, content, "job/rank-1.json").capture = any_optap.folder / "job"
        return any_optap

    give(any_optap, kineto(launch(0)), "job/rank-0.json")
    assert "rank-1.json, line" in refusal(folder_with(PLAIN.replace(b'"ts": 1050', b"ts")))
    assert "rank-1.json, which is empty, or cut off" in warnings(folder_with(b"").summary())
    said = warnings(folder_with(gzip.compress(PLAIN)[:10] + bytes([255]) * 99).summary())
    assert re.search("rank-1.json, which cannot be read .*damaged", said)


@pytest.fixture
def scratch(any_optap):
    folder = any_optap.folder / "scratch"
    folder.mkdir()
    any_optap.environment["TMPDIR"] = str(folder)
    return folder


def test_an_import_leaves_no_file_behind(any_optap, scratch):
    give(any_optap, PLAIN).summary()
    refusal(give(any_optap, PLAIN + b"x"))
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_nor_does_one_that_a_signal_ends(any_optap, scratch, ending):
    # Far more events than it can read before the signal comes, in frames of a small file.
    events = zstd((json.dumps(span("op", 1, 0)) + ",").encode() * 100_000)
    give(any_optap, zstd(b"[") + events * 10_000)
    reader = any_optap.spawn(
        [any_optap.command, "summary", "trace.json"],
        preexec_fn=lambda: signal.signal(ending, signal.SIG_DFL),
    )
    wait_until(lambda: list(scratch.glob("*/*")))
    reader.send_signal(ending)
    assert reader.communicate() == ("", "")
    assert reader.returncode == -ending
    assert not list(scratch.iterdir())


def test_nor_one_whose_output_nobody_reads(any_optap, scratch):
    closed, output = os.pipe()
    os.close(closed)
    command = [give(any_optap, PLAIN).command, "summary", any_optap.capture]
    ended = subprocess.run(command, stdout=output, env=any_optap.environment, check=False)
    os.close(output)
    assert ended.returncode == -signal.SIGPIPE
    assert not list(scratch.iterdir())


def test_the_file_that_a_killed_export_left_is_not_in_the_way(any_optap):
    script = 'mkdir out; touch out/rank-0.folded.$$.partial; exec "$0" convert "$@"'
    words = [give(any_optap, PLAIN).command, "trace.json", "--to", "folded", "-o", "out"]
    any_optap.execute(["sh", "-c", script, *words])
    assert os.listdir(any_optap.folder / "out") == ["rank-0.folded"]


def test_a_folder_is_a_job(any_optap):
    def rank(number, steps):
        return kineto(launches(steps), distributedInfo={"rank": number, "world_size": 4})

    give(any_optap, gzip.compress(rank(2, 5)), "job/A.JSON.GZ")
    give(any_optap, rank(0, 1), "job/b.1.json")
    give(any_optap, rank(0, 3), "job/b.2.json")
    give(any_optap, b'{"nodes": 2, "time": 1}', "job/config.json")
    any_optap.capture = any_optap.folder / "job"
    exports = any_optap.exports()
    assert {rank: len(one.of_category("kernel")) for rank, one in exports.items()} == {0: 3, 2: 5}
    said = warnings(any_optap.summary())
    assert "no trace of ranks 1,3 of 4" in said
    assert "read b.2.json, and passed over 1 other trace" in said
    assert "passed over config.json" in said
    assert "no runs, windows or attempts" in refusal(any_optap, "--window", "1")


def test_ranks_that_no_file_tells_come_from_names(any_optap):
    for pid, name in enumerate("ab"):
        give(any_optap, kineto([span(name, 1, 1, pid=pid)]), f"job/{name}.json")
    any_optap.capture = folder = any_optap.folder / "job"
    assert "do not tell their ranks" in refusal(any_optap)
    (folder / "a.json").rename(folder / "rank_1.json")
    names = {rank: one.spans[0]["name"] for rank, one in any_optap.exports().items()}
    assert names == {0: "b", 1: "a"}


def test_an_output_never_replaces_its_input(any_optap):
    source = E2E / "captures/version-2"
    any_optap("convert", source, "--to", "et,kineto", "-o", "both")
    trace = any_optap.folder / "both/kineto/rank-0.pt.trace.json"
    before = trace.read_bytes()
    pair = f"both/et/rank-0.json,{trace}"
    for words in (
        ("report", pair, "-o", trace),
        ("report", trace.parent, "-o", trace),
        ("convert", pair, "--to", "kineto", "--gzip", "-o", trace.parent),
        ("convert", pair, "--to", "et", "-o", "both/et"),
        ("report", trace, "-o", trace),
        ("convert", trace, "--to", "kineto", "-o", trace.parent),
        ("convert", trace.parent, "--to", "kineto", "-o", trace.parent),
        ("convert", "both", "--to", "et,kineto", "-o", "both"),
    ):
        assert "the input" in any_optap(*words, "--force", status=1).stderr
    assert trace.read_bytes() == before
    assert "is a folder" in any_optap("summary", "both/et,both/kineto", status=1).stderr
    alone = any_optap("convert", "both/et", "--to", "chakra", "-o", "graph", status=1)
    assert "has no times" in alone.stderr
    assert json.loads(any_optap("diff", source, "both", "--json").stdout)["ops"] == []

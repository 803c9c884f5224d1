"""How fast torch.profiler's traces are read, beside HolisticTraceAnalysis."""

import json
import re
import subprocess
import sys
from pathlib import Path

from harness import ENVIRONMENT, OPTAP, scratch_folder, timed

STEPS = 10
MEGABYTES = (200, 2000)
PEER_MEGABYTES = 100

PROFILE = """
import sys, torch
layer = torch.nn.TransformerEncoderLayer(32, 2, 64, batch_first=True)
model = torch.nn.TransformerEncoder(layer, 2)
optimizer = torch.optim.AdamW(model.parameters())
schedule = torch.profiler.schedule(wait=0, warmup=1, active=10)
with torch.profiler.profile(record_shapes=True, schedule=schedule) as profiler:
    for step in range(11):
        optimizer.zero_grad()
        model(torch.randn(2, 8, 32)).sum().backward()
        optimizer.step()
        if step < 10:
            profiler.step()
profiler.export_chrome_trace(sys.argv[1])
"""

# Without the time that Python takes to start and to import it.
LOAD = """
import sys, time
from hta.trace_analysis import TraceAnalysis
begin = time.monotonic()
TraceAnalysis(trace_files={0: sys.argv[2]}, trace_dir=sys.argv[1])
print(time.monotonic() - begin)
"""

COUNTERS = (
    r'("(?:ts|id|External id|Record function id|Ev Idx|Sequence number)": |ProfilerStep#)(\d+)'
)


def lengthen(seed, path, megabytes):
    """Repeats a trace in torch's own layout, with later times and ids. Returns how many ops."""
    text = seed.read_text()
    spans = [event for event in json.loads(text)["traceEvents"] if event["ph"] == "X"]
    length = round(max(span["dur"] for span in spans)) + 1000
    first = text.index("{", text.index('"traceEvents"'))
    last = text.rindex("}", 0, text.rindex("]")) + 1
    parts = re.split(COUNTERS, text[first:last])
    strides = {'"ts": ': length, "ProfilerStep#": STEPS}
    numbers = [
        (int(number), strides.get(key, len(spans) * 2))
        for key, number in zip(parts[1::3], parts[2::3], strict=True)
    ]
    copies = max(1, round(megabytes * 1e6 / len(text)))
    with path.open("w") as out:
        out.write(text[:first])
        for copy in range(copies):
            parts[2::3] = [str(number + copy * stride) for number, stride in numbers]
            out.write((",\n" if copy else "") + "".join(parts))
        out.write(text[last:])
    return copies * sum(span["cat"] in ("cpu_op", "user_annotation") for span in spans)


def check(path, ops):
    result = subprocess.run([OPTAP, "summary", path, "--json"], capture_output=True, check=True)
    assert json.loads(result.stdout)["ops"] == ops


def peak_memory(command):
    """A process that this one starts would count this one's memory as its own."""
    script = "import sys, harness; print(harness.timed(sys.argv[1:])[1])"
    here = Path(__file__).parent
    return int(subprocess.check_output([sys.executable, "-c", script, *command], cwd=here))


def imports(report, args):
    print("Summary of a torch.profiler trace with shapes, from start to end")
    with scratch_folder() as scratch:
        seed, path = Path(scratch, "seed.json"), Path(scratch, "trace.json")
        quiet = {"stderr": subprocess.DEVNULL, "env": ENVIRONMENT}
        subprocess.run([sys.executable, "-c", PROFILE, seed], check=True, **quiet)
        command = [OPTAP, "summary", path]
        peaks = []
        for megabytes in MEGABYTES:
            check(path, lengthen(seed, path, megabytes))
            speeds = [path.stat().st_size / 1e6 / timed(command)[0] for _ in range(args.runs)]
            peaks.append(peak_memory(command))
            report.row(f"{megabytes} MB", speeds, "{:.0f} MB/s", at_least=300)
            report.row(f"{megabytes} MB, peak memory", [peaks[-1] / 1e6], "{:.0f} MB")
        report.row("memory for ten times the file", [peaks[1] / peaks[0]], "{:.2f}", at_most=1.25)
        if args.no_peers:
            return
        check(path, lengthen(seed, path, PEER_MEGABYTES))
        load = [sys.executable, "-c", LOAD, scratch, path.name]
        theirs = [
            float(subprocess.check_output(load, **quiet).split()[-1]) for _ in range(args.runs)
        ]
        report.row(f"HolisticTraceAnalysis loads {PEER_MEGABYTES} MB", theirs, "{:.1f} s")
        ratios = [seconds / timed(command)[0] for seconds in theirs]
        report.row("times faster than that", ratios, "{:.1f}", at_least=10)

"""The build for aarch64, under qemu-user. `./dev matrix aarch64` makes it and runs these.

qemu on x86-64 keeps that processor's strong ordering of memory, so nothing here can show a missing
barrier.
"""

import json
import re
import shutil
from pathlib import Path

import pytest
import support
from doctor_support import read_doctor
from recording import test_against_torch as against_torch
from support import E2E, ROOT, Optap, nanoseconds, read_nodes

BUILD = ROOT / "build/aarch64"
SYSROOT = ROOT / ".venv/aarch64/root"
PACKAGES = ROOT / ".venv/aarch64/site-packages"
# Under -L, qemu looks for each file in that folder first.
QEMU = [shutil.which("qemu-aarch64"), "-L", SYSROOT]
CLOCK_SOURCE = SYSROOT / "sys/devices/system/clocksource/clocksource0/current_clocksource"

support.PATIENCE *= 10

# The emulator takes long to import torch, so one job serves all the tests.
JOB = f"""
    import runpy, sys, time, torch
    sys.argv[1:] = ["theirs.et.json", "theirs.kineto.json"]
    runpy.run_path("{E2E}/jobs/observed.py")

    @torch.jit.script
    def scripted(x):
        return x.sinh()

    def outer():
        scripted(torch.ones(2)).cosh()

    outer()
    before = time.time_ns()
    with torch.profiler.record_function("nap"):
        inside = time.time_ns()
        time.sleep(1.5)
        late = time.time_ns()
    print(before, inside, late, time.time_ns())
"""


class Emulated(Optap):
    def __init__(self, folder):
        super().__init__(folder, None)
        self.environment["PYTHONPATH"] = str(PACKAGES)
        self.command = folder / "optap"
        words = " ".join(f"'{word}'" for word in (*QEMU, BUILD / "tools/optap"))
        self.command.write_text(f'#!/bin/sh\nexec {words} "$@"\n')
        self.command.chmod(0o755)

    def job(self, job):
        words = super().job(job)
        return [*QEMU, words[0] or SYSROOT / "usr/bin/python3", *words[1:]]


@pytest.fixture(scope="module", autouse=True)
def kernel_of_an_arm_machine():
    CLOCK_SOURCE.parent.mkdir(parents=True, exist_ok=True)
    CLOCK_SOURCE.write_text("arch_sys_counter\n")


@pytest.fixture
def optap(tmp_path):
    tool = Emulated(tmp_path)
    yield tool
    tool.end_started()


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    optap = Emulated(tmp_path_factory.mktemp("traced"))
    optap.printed = optap.run(JOB).stdout
    return optap


@pytest.fixture(scope="module")
def traces(traced):
    events = json.loads((traced.folder / "theirs.kineto.json").read_text())["traceEvents"]
    return traced.export(), read_nodes(traced.folder / "theirs.et.json"), events


def compile_against_torch(optap, *sources):
    torch = PACKAGES / "torch"
    flags = ["-std=c++20", "-DNDEBUG", "-w", "-fno-access-control", f"--sysroot={SYSROOT}"]
    flags += [f"-I{ROOT}", f"-isystem{torch}/include", f"-L{torch}/lib", f"-Wl,-rpath,{torch}/lib"]
    libraries = ["-ltorch_cpu", "-lc10", "-pthread", "-Wl,--allow-shlib-undefined"]
    optap.execute(["aarch64-linux-gnu-g++", *sources, *flags, *libraries, "-o", "program"])
    return [optap.folder / "program"]


def test_the_unit_tests_pass(optap):
    printed = optap.untraced([BUILD / "tests/unit_tests"]).stdout
    assert re.search(r"test cases: +(\d+) \| +\1 passed", printed)


def test_exactly_one_row_of_each_table_equals_offsetof_on_the_real_headers(optap):
    tables = ROOT.glob("preload/sources/torch/abi/layout_[tv]*.cpp")
    probe = compile_against_torch(optap, E2E / "programs/layout_probe.cpp", *tables)
    assert optap.untraced(probe).stdout == "record 1, tensor 1, tags 1\n"


def test_the_execution_trace_equals_the_observers(traces):
    against_torch.test_the_execution_trace_equals_the_observers_node_for_node(traces)


def test_the_kineto_export_equals_the_profilers(traces):
    against_torch.test_the_kineto_export_has_the_profilers_spans_and_arguments(traces)
    against_torch.test_flows_join_the_same_forward_and_backward_ops_as_the_profilers(traces)


def test_ops_have_their_lines_in_python_and_in_torchscript(traced, traces):
    lines = (traced.folder / "job.py").read_text().splitlines()
    for name in ("sinh", "cosh"):
        (span,) = traces[0].spans_named(f"aten::{name}")
        file, _, line = span["args"]["Source"].rpartition(":")
        assert Path(file).name == "job.py"
        assert f".{name}()" in lines[int(line) - 1]


def test_the_counter_keeps_the_time_of_the_wall_clock(traced, traces):
    before, inside, late, after = map(int, traced.printed.split())
    export, slack = traces[0], 1_000_000
    base = export.kineto["baseTimeNanoseconds"]
    begin, end = (base + time for time in nanoseconds(*export.spans_named("nap")))
    assert before - slack <= begin <= inside + slack
    assert late - slack <= end <= after + slack


def test_a_libtorch_program_is_traced_with_native_stacks_and_memory(optap):
    program = compile_against_torch(optap, E2E / "programs/libtorch_job.cpp")
    assert optap.run(program, "--stacks", "native", "--memory").stdout == "caught\n6\n"
    export = optap.export()
    assert export.spans_named("aten::cos")[0]["args"]["Input Strides"] == [[1, 3]]
    assert [event for event in export.events if event["name"] == "[memory]"]
    (frames,) = optap.stacks()["aten::mm"]
    assert any(frame.startswith("main") for frame in frames)
    assert any(frame.startswith("at::_ops::mm::call(") for frame in frames)
    assert not optap.summary()["kinds"]


def test_doctor_names_the_machine_and_its_counter(optap):
    found = read_doctor(optap("doctor", "--", "true").stdout)
    assert found["System"].startswith("aarch64")
    assert found["Clock"] == "the processor's counter (arch_sys_counter)"
    assert "x86-64 only" in found["Attach"]


def test_attach_refuses_and_leaves_the_job_alone(optap):
    source = f"import ctypes; ctypes.CDLL('{PACKAGES}/torch/lib/libtorch_cpu.so'); print(); input()"
    job = optap.spawn([*QEMU, SYSROOT / "usr/bin/python3", "-uc", source])
    assert job.stdout.readline() == "\n"
    refusal = optap("attach", str(job.pid), "--duration", "1s", "-o", "cap", status=1).stderr
    assert "attaching works on x86-64 only; start it with `optap run --paused`" in refusal
    assert not list(optap.folder.glob("cap/*"))
    job.communicate("\n")
    assert job.returncode == 0

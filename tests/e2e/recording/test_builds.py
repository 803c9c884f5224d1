"""One binary for every torch: the layout table, its check, and programs without Python."""

import re
import subprocess

import pytest
from build_support import compile_program
from support import BUILD, EXAMPLE, PRELOAD, ROOT, install


def test_exactly_one_row_of_each_table_equals_offsetof_on_the_real_headers(optap):
    tables = ROOT.glob("preload/sources/torch/abi/layout_[tv]*.cpp")
    probe = compile_program(optap, "layout_probe", "-fno-access-control", *tables)
    assert optap.execute(probe).stdout == "record 1, tensor 1, tags 1\n"


@pytest.mark.slow
def test_native_stacks_of_a_libtorch_program_read_without_its_files(any_optap):
    (program,) = compile_program(any_optap, "train", "-g1", folder=ROOT / "examples")
    expected = any_optap.untraced([program]).stdout
    assert "are refused" in expected
    assert any_optap.run([program], "--stacks", "native").stdout == expected
    program.unlink()
    any_optap.capture = any_optap.capture.rename(any_optap.folder / "moved")

    source = ROOT / "examples/train.cpp"
    lines = source.read_text().splitlines()
    tanh = 1 + next(number for number, text in enumerate(lines) if ".tanh()" in text)
    stacks = any_optap.stacks()
    for name in ("aten::tanh", "aten::tanh_backward"):
        (frames,) = stacks[name]
        own = [frame for frame in frames if str(source) in frame]
        assert [frame.split("(")[0].strip() for frame in own] == [
            "main",
            "example::train_step",
            "example::Network::forward",
        ]
        assert own[-1].endswith(f":{tanh})")
        assert any(frame.startswith("at::_ops::tanh::call(") for frame in frames)
        assert not any("optap" in frame.rpartition("/")[2] for frame in frames)
    rows = any_optap.summary()["top_lines"]
    assert any(
        (row["file"], row["line"]) == (str(source), tanh) and row["backward_ns"] for row in rows
    )
    assert {span["cat"] for span in any_optap.export().frames} == {"native_function"}


@pytest.mark.parametrize("flags", [[], ["-pg"]], ids=["plain", "gprof"])
@pytest.mark.slow
def test_a_libtorch_program_is_traced(optap, flags):
    program = compile_program(optap, "libtorch_job", *flags)
    assert optap.run(program).stdout == "caught\n6\n"
    export = optap.export()
    (cosine,) = export.spans_named("aten::cos")
    assert cosine["tid"] != cosine["pid"]
    assert cosine["args"]["Input Strides"] == [[1, 3]]
    assert export.nodes_named("aten::mm")[0]["absent"] == "outputs: none seen"
    (handed,) = export.nodes_named("handed over")
    assert handed["inputs"]["types"] == [
        "Tensor(nullptr (uninitialized))",
        "String",
        "Tensor(float)",
    ]
    assert handed["inputs"]["values"][1] == "a\0b"
    assert "End thread id" in export.spans_named("handed over")[0]["args"]
    assert export.ancestors(export.nodes_named("aten::sum")[0]) == []
    assert len(export.spans_named("aten::tanh")) == 1
    assert not optap.summary()["kinds"]


def test_a_program_built_with_address_sanitizer_starts(any_optap):
    compiler = ["g++", "-fsanitize=address", "-xc++", "-", "-o", "sanitized"]
    any_optap.execute(compiler, input="int main() { return 7; }")
    any_optap.run(["setarch", "-R", "./sanitized"], status=7)


@pytest.mark.slow
def test_an_unknown_layout_leaves_names_and_times_and_says_so(optap):
    job = [optap.python, EXAMPLE, "--steps", "3"]
    optap.run(job)
    full = optap.summary()
    install(optap, optap.folder / "other", BUILD / "tests/libwrong_layout.so")
    assert "unknown layout (RecordFunction)" in optap.run(job).stderr
    degraded = optap.summary()
    assert degraded["kinds"] == {"degraded"}
    assert degraded["calls"] == full["calls"]
    assert len(degraded["steps"]) == 3
    assert not any(node["inputs"]["values"] for node in optap.export().nodes.values())


def test_the_preload_needs_only_libc_and_exports_only_what_it_lists():
    dynamic = subprocess.check_output(["objdump", "-p", PRELOAD], text=True).splitlines()
    needed = {line.split()[1] for line in dynamic if "NEEDED" in line}
    # Before glibc 2.34, libc came in parts.
    parts = ("ld-linux", "libdl.", "libpthread.", "librt.")
    assert {name for name in needed if not name.startswith(parts)} == {"libc.so.6"}
    exported = subprocess.check_output(["nm", "-D", "--defined-only", PRELOAD], text=True)
    listed = re.findall(r"(\w+);", (ROOT / "preload/exports.map").read_text())
    assert sorted(exported.split()[2::3]) == sorted(listed)

"""The JSON exports, gzipped."""

import gzip
import os

import pytest
from conftest import PYTHONS
from support import Optap

JOB = """
    import os, torch
    table = torch.ones(10, 4)
    for number in range(1500):
        table + number
    table.index_select(0, torch.tensor([7, 3]))
    if (pid := os.fork()) == 0:
        torch.eye(2)
        os._exit(0)
    os.waitpid(pid, 0)
"""


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    optap = Optap(tmp_path_factory.mktemp("gzip"), PYTHONS[0])
    optap.run(JOB, "--index-data", "--to", "et,kineto", "--gzip")
    return optap


def convert(optap, folder, *options, status=0):
    return optap(
        "convert", optap.capture, "--to", "et,kineto", "-o", folder, *options, status=status
    )


def contents(folder):
    files = (path for kind in ("et", "kineto") for path in (folder / kind).rglob("*"))
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in files}


def test_gzipped_files_hold_the_same_and_have_resources_where_replay_tools_look(traced):
    convert(traced, "plain")
    convert(traced, "packed", "--gzip")
    plain, packed = contents(traced.folder / "plain"), contents(traced.folder / "packed")
    assert packed == contents(traced.capture)
    assert sum(name.endswith(".json") for name in plain) == 3
    assert any(name.endswith(".dat") for name in plain)
    assert len(packed) == len(plain)
    for name, content in plain.items():
        if name.endswith(".json"):
            assert gzip.decompress(packed[f"{name}.gz"]) == content
        else:
            assert packed[name.replace("_resources", ".json_resources")] == content
    assert (
        len(packed["kineto/rank-0.pt.trace.json.gz"])
        < len(plain["kineto/rank-0.pt.trace.json"]) / 5
    )


@pytest.mark.parametrize(("first", "second"), [([], ["--gzip"]), (["--gzip"], [])])
def test_one_form_replaces_the_other_only_when_forced(traced, tmp_path, first, second):
    convert(traced, tmp_path / "used", *first)
    for kind in ("et", "kineto"):
        words = ("convert", traced.capture, "--to", kind, "-o", tmp_path / "used" / kind, *second)
        assert "exists" in traced(*words, status=1).stderr
    convert(traced, tmp_path / "used", *second, "--force")
    convert(traced, tmp_path / "fresh", *second)
    assert contents(tmp_path / "used") == contents(tmp_path / "fresh")


def test_gzip_without_a_json_format_is_a_wrong_call(traced):
    for words in (
        ("convert", traced.capture, "--to", "perfetto", "-o", "none", "--gzip"),
        ("run", "-o", "none", "--gzip", "--", "true"),
    ):
        assert "needs --to et or kineto" in traced(*words, status=2).stderr
    assert "none" not in os.listdir(traced.folder)

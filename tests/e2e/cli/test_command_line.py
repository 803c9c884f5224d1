import pytest

SINE = "import torch; torch.ones(1).sin()"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "optap [OPTIONS]"),
        ("trace", "trace"),
        ("run", "name the job"),
        ("run -o", "--output"),
        ("run --bogus -- true", "--bogus"),
        ("run --to xml -- true", "xml"),
        ("run --max-size lots -- true", "such as 500M"),
        ("run --max-size -1G -- true", "--max-size"),
        ("run --max-size 1k -- true", "at least 64K"),
        ("run --paused --steps 3 -- true", "excludes"),
        ("run --duration soon -- true", "such as 300ms"),
        ("run --steps 0 -- true", "from 1"),
        ("run --keep-last 30 -- true", "a time such as 30s"),
        ("run --keep-last 1K -- true", "at least 256K"),
        ("trigger", "name the job"),
        ("trigger cap --all", "excludes"),
        ("attach", "pid"),
        ("summary cap --window 0", "counted from 1"),
        ("convert cap -o out", "--to"),
        ("convert cap --to et", "--output"),
        ("convert cap --to et -o out --steps 3:3", "B must be above A"),
        ("convert cap --to et -o out --steps x", "give A:B"),
        ("summary", "capture"),
    ],
)
def test_a_wrong_call_exits_2_and_names_the_cause(any_optap, words, cause):
    assert cause in any_optap(*words.split(), status=2).stderr
    assert list(any_optap.folder.iterdir()) == []


def test_what_is_not_a_capture_is_refused(any_optap):
    (any_optap.folder / "file").write_text("{}")
    assert "No such file" in any_optap("summary", "absent", status=1).stderr
    assert "is not a capture or a trace" in any_optap("summary", "file", status=1).stderr
    assert "is not a capture" in any_optap("summary", ".", status=1).stderr
    refused = any_optap("run", "-o", "file/cap", "--", "touch", "ran", status=1)
    assert "cannot make the folder file/cap" in refused.stderr
    assert not (any_optap.folder / "ran").exists()


def test_runs_share_a_capture_and_an_export_overwrites_nothing_without_force(any_optap):
    any_optap.run(f"{SINE}\nimport os\nif os.fork(): os.wait()\nelse: torch.ones(1)", "--to", "et")
    first = any_optap.summary()["run"]
    folder = any_optap.capture / "et"
    before = {path: path.read_bytes() for path in folder.rglob("*.json")}
    assert len(before) == 2
    assert "--force" in any_optap("convert", "cap", "--to", "et", "-o", folder, status=1).stderr
    assert "--force" in any_optap.run(["true"], "--to", "et", status=1).stderr
    assert {path: path.read_bytes() for path in folder.rglob("*.json")} == before

    any_optap.run(SINE.replace("sin", "cos"), "--to", "et", "--force")
    assert [path.name for path in folder.rglob("*") if path.is_file()] == ["rank-0.json"]
    assert (folder / "rank-0_resources").is_dir()
    assert "aten::sin" not in any_optap.summary()["calls"]
    assert "aten::sin" in any_optap.summary("--run", first)["calls"]
    assert first in any_optap("summary", "cap", "--run", "1", status=1).stderr
    assert "aten::sin" in any_optap("summary", min(any_optap.capture.iterdir())).stdout

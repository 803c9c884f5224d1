"""`trigger --config` on a real job. tests/unit/formats/kineto_config_test.cpp has the grammar."""

import json
import time

import pytest
from conftest import PYTHONS
from support import Optap
from window_support import Puppet, bodies


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    optap = Optap(tmp_path_factory.mktemp("config"), PYTHONS[0])
    yield Puppet.start(optap, "--paused", "--stacks", "none", "--no-args")
    optap.end_started()


def trigger(job, text, *options):
    (job.optap.folder / "kineto.conf").write_bytes(text.encode())
    return job.trigger("--config", "kineto.conf", *options)


def window_of(job, text, *options):
    with job.busy():
        return trigger(job, text, *options).saved()


def tanh_of(window):
    return window.export().spans_named("aten::tanh")[0]["args"]


@pytest.mark.parametrize(
    "key", ["PYTHON_STACK_TRACE", "PROFILE_WITH_STACK", "PROFILE_WITH_MODULES"]
)
def test_a_key_turns_its_source_on_and_leaves_the_rest(job, key):
    tanh = tanh_of(window_of(job, f"{key}=true\nACTIVITIES_ITERATIONS=1"))
    assert (tanh["Module"], tanh.get("Input Dims", [])) == ("1", [])


def test_a_file_from_windows_with_an_unknown_key_writes_its_log_file(job):
    text = "\ufeff# by hand\r\n profile_report_input_shapes = TRUE \r\n"
    text += "Profile_Profile_Memory=y\r\nNO_SUCH_KEY=1\r\nactivities_iterations=2 # two\r\n"
    text += "ACTIVITIES_LOG_FILE=logs/a b.json\r\n"
    window = window_of(job, text)
    assert "NO_SUCH_KEY" in window.said
    assert tanh_of(window)["Input Dims"] == [[2, 3]]
    assert window.summary()["memory"]
    assert len(bodies(window.export())) == 2
    log = job.optap.folder / "logs/a b.json"
    assert json.loads(log.read_text())["traceEvents"] == window.export().events
    assert "give --force" in trigger(job, text).refusal()


def test_a_start_iteration_is_kept_to_or_else_rounded_up(job):
    step = job("answer = step")
    waiting = trigger(job, f"PROFILE_START_ITERATION={step + 3}\nACTIVITIES_ITERATIONS=2")
    job.wait_for("waiting")
    job("train(6)")
    assert bodies(waiting.saved().export()) == [step + 3, step + 4]

    text = "PROFILE_START_ITERATION=0\nPROFILE_START_ITERATION_ROUNDUP=10\nACTIVITIES_ITERATIONS=1"
    (only,) = bodies(window_of(job, text).export())
    assert only % 10 == 0


def test_warm_up_iterations_pass_first_and_flags_win(job):
    step = job("answer = step")
    waiting = trigger(
        job, "ACTIVITIES_WARMUP_ITERATIONS=3\nACTIVITIES_ITERATIONS=5", "--steps", "1"
    )
    job.wait_for("waiting")
    job("train(6)")
    assert bodies(waiting.saved().export()) == [step + 4]


@pytest.mark.parametrize("key", ["PROFILE_START_TIME", "ACTIVITIES_WARMUP_PERIOD_SECS"])
def test_nothing_is_recorded_before_the_start(job, key):
    start = time.time() + 1
    value = int(start * 1000) if key == "PROFILE_START_TIME" else 1
    export = window_of(job, f"{key}={value}\nACTIVITIES_DURATION_MSECS=300").export()
    first = export.kineto["baseTimeNanoseconds"] / 1e9 + min(s["ts"] for s in export.spans) / 1e6
    assert first > start - 0.01


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# fine\n\nACTIVITIES_ITERATIONS=many", "kineto.conf: line 3"),
        ("PROFILE_START_TIME=5", "in the past"),
    ],
)
def test_a_bad_config_is_named_and_opens_no_window(job, text, cause):
    before = set(job.optap.capture.glob("*/window-*"))
    assert cause in trigger(job, text).refusal()
    assert set(job.optap.capture.glob("*/window-*")) == before

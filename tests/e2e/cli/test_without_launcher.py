"""LD_PRELOAD and OPTAP_OUTPUT alone."""

import re
import shlex
import sys

import pytest
from gpu_support import cuda_job, use_standin
from window_support import PUPPET, TRAINER, Puppet, bodies


@pytest.fixture
def bare(any_optap):
    """With the lines that `optap doctor` prints."""
    printed = any_optap("doctor", "--", "true").stdout
    lines = re.findall(r"\b(?:LD_PRELOAD|OPTAP_OUTPUT)=.*", printed)
    variables = dict(shlex.split(line)[0].split("=", 1) for line in lines)
    assert set(variables) == {"LD_PRELOAD", "OPTAP_OUTPUT"}
    any_optap.preload = variables | {"OPTAP_OUTPUT": "cap"}
    return any_optap


def run(optap, job, status=0, **variables):
    settings = [f"{name}={value}" for name, value in (optap.preload | variables).items()]
    return optap.execute(["env", *settings, *optap.job(job)], status)


def test_a_job_and_its_children_share_a_capture_that_is_whole_at_its_exit(bare):
    job = """
        import os, sys, torch
        os.chdir("/")
        torch.ones(2).sin()
        if os.fork() == 0:
            torch.ones(2).cos()
            os._exit(0)
        os.wait()
        try:
            os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            sys.exit(3)
    """
    assert run(bare, job, status=3).stdout == ""
    summary = bare.summary()
    assert (summary["calls"]["aten::sin"], summary["calls"]["aten::cos"]) == (1, 1)
    assert (len(summary["processes"]), len(list(bare.capture.iterdir()))) == (2, 1)
    assert summary["kinds"] <= {"incomplete"}


@pytest.mark.slow
def test_options_come_from_the_environment_and_triggers_work(bare):
    variables = bare.preload | {"OPTAP_OPTIONS": "--paused --no-args"}
    job = Puppet(bare, bare.spawn(bare.job(PUPPET), variables))
    job(TRAINER)
    job("train(2)")
    export = job.record("train(1)").export()
    job.end()
    assert bodies(export) == [2]
    assert not export.spans_named("aten::tanh")[0]["args"].get("Input Dims")


def test_a_cuda_program_is_traced_too(bare):
    use_standin(bare)
    run(bare, cuda_job("run('only')"))
    assert [row["name"] for row in bare.summary()["gpu"]["top_kernels"]] == ["only"]


def test_a_process_without_torch_leaves_nothing(bare):
    result = run(bare, [sys.executable, "-c", "print(1)"])
    assert (result.stdout, result.stderr, bare.capture.exists()) == ("1\n", "", False)


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"OPTAP_OPTIONS": "--stacks many"}, "OPTAP_OPTIONS: --stacks"),
        ({"OPTAP_OUTPUT": "job.py/cap"}, "job.py/cap"),
    ],
)
def test_a_wrong_setting_is_named_and_the_job_runs(bare, variables, cause):
    use_standin(bare)
    result = run(bare, cuda_job("run('only'); print('done')"), **variables)
    assert result.stdout == "done\n"
    assert cause in result.stderr
    assert "the job runs untraced" in result.stderr

"""What must work however optap was installed, with a space in its path."""

import re
import shlex

from attach_support import attach_command, needs_ptrace
from gpu_support import cuda_job, use_standin
from support import ROOT, wait_until
from window_support import PUPPET, TRAINER, Puppet, bodies

VERSION = re.search(r"\bversion: '(.*)'", (ROOT / "meson.build").read_text())[1]

PARENT = """
    import subprocess, sys, torch
    torch.ones(2).sin()
    subprocess.run([sys.executable, "-c", "import torch; torch.ones(2).cos()"], check=True)
"""


class HostChecks:
    """A subclass gives the fixture `installed`: an Optap whose command is PREFIX/bin/optap."""

    def test_a_link_to_it_tells_the_version(self, installed):
        link = installed.folder / "link"
        link.symlink_to(installed.command)
        assert installed.execute(["./link", "--version"]).stdout == f"optap {VERSION}\n"

    def test_it_traces_a_job_and_its_child_with_native_stacks(self, installed):
        assert "ld.so" not in installed.run(PARENT, "--stacks", "all").stderr
        summary = installed.summary()
        assert (summary["calls"]["aten::sin"], summary["calls"]["aten::cos"]) == (1, 1)
        assert (len(summary["processes"]), summary["kinds"]) == (2, set())
        (stack,) = installed.stacks()["aten::sin"]
        assert any("job.py:3" in frame for frame in stack), stack
        assert any("at::_ops::sin::call" in frame for frame in stack), stack

        installed("convert", installed.capture, "--to", "kineto", "--gzip", "-o", "out")
        assert "aten::sin" in installed("summary", "out/rank-0.pt.trace.json.gz").stdout

    @needs_ptrace
    def test_it_attaches(self, installed):
        job = Puppet(installed, installed.spawn(installed.job(PUPPET)))
        job(TRAINER)
        with job.busy():
            installed.execute(attach_command(installed, job.process.pid, "--steps", "2"))
        assert job.end() == ""
        assert len(bodies(installed.export())) == 2

    def test_the_lines_of_doctor_trace_a_job_without_the_launcher(self, installed):
        installed.environment["LD_LIBRARY_PATH"] = "/the/users/own"
        printed = installed("doctor", "--", installed.python, "-c", "").stdout
        lines = re.findall(r"^  ((?:LD_|OPTAP_)\w+=.*)", printed, re.MULTILINE)
        variables = dict(shlex.split(line)[0].split("=", 1) for line in lines)
        assert variables["LD_LIBRARY_PATH"].startswith("/the/users/own:")
        variables["OPTAP_OUTPUT"] = str(installed.capture)
        job = Puppet(installed, installed.spawn(installed.job(PUPPET), variables))
        job("import torch; torch.ones(2).sin()")
        # A job waits only so long for its collector, so it stays until the op is stored.
        wait_until(lambda: any(installed.capture.rglob("*.segment")))
        wait_until(lambda: installed.summary()["calls"]["aten::sin"] == 1)
        assert "untraced" not in job.end()


class Checks(HostChecks):
    def test_the_cuda_driver_finds_it(self, installed):
        use_standin(installed)
        installed.run(cuda_job("run('only')"))
        assert [row["name"] for row in installed.summary()["gpu"]["top_kernels"]] == ["only"]

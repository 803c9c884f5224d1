"""An awkward process is attached to or refused, and is not hurt either way.

The process is programs/attach_target.cpp, which checks itself. It holds the stand-in for NVIDIA's
driver only so that optap finds it worth attaching to.
"""

import itertools
import os
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from attach_support import (
    attach_command,
    footprint,
    needs_ptrace,
    start_untraced,
)
from gpu_support import build_library, standin
from support import (
    AS_NOBODY,
    E2E,
    PATIENCE,
    PRELOAD,
    ROOT,
    needs_root,
    state_of,
    wait_until,
)

pytestmark = needs_ptrace

BRIEFLY = ("--no-gpu", "--duration", "1ms")
RESTART_SYSCALL = "219"
DEBUGGER = """
    import ctypes, sys
    assert ctypes.CDLL(None).ptrace(0x4206, {pid}, None, None) == 0  # PTRACE_SEIZE
    print("ready", flush=True)
    sys.stdin.read()
"""


def slow(mode):
    return pytest.param(mode, marks=pytest.mark.slow)


@pytest.fixture(scope="session")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("attach") / "attach_target"
    source = E2E / "programs/attach_target.cpp"
    linking = ["-pthread", "-Wl,-z,now,--no-as-needed", standin.DRIVER, "-ldl"]
    rpath = f"-Wl,-rpath,{standin.DRIVER.parent}"
    subprocess.run(["g++", "-std=c++20", "-O1", source, *linking, rpath, "-o", path], check=True)
    return path


class Target:
    def __init__(self, optap, command, **variables):
        self.optap = optap
        self.process = start_untraced(optap, command, **variables)
        self.pid = self.process.pid
        self.command = attach_command(optap, self.pid, *BRIEFLY)

    def attach(self):
        assert f"attached to process {self.pid}" in self.optap.execute(self.command).stderr

    def refusal(self, *prefix):
        errors = self.optap.execute([*prefix, *self.command], status=1).stderr
        assert f"cannot attach to process {self.pid}: " in errors
        return errors

    def proc(self, name):
        return Path(f"/proc/{self.pid}/{name}").read_text()

    def end(self):
        """Returns how many signals it counted."""
        # One that comes just before a wait begins does not end the wait.
        wait_until(lambda: self.process.terminate() or self.process.poll() is not None)
        assert self.process.returncode == 0, self.process.stderr.read()
        return int(self.process.stdout.read())


@pytest.fixture
def target(any_optap, program):
    return lambda mode, *prefix, **more: Target(any_optap, [*prefix, program, mode], **more)


@pytest.mark.parametrize(
    "mode",
    [
        *("registers", "malloc", "memset", "dlopen", "fork", "small_stack"),
        *("nanosleep", "read", "epoll_wait", "ppoll"),
        pytest.param("seccomp_spares", marks=needs_root),
    ],
)
def test_a_busy_or_blocked_process_notices_nothing(target, mode):
    job = target(mode)
    for _ in range(5):
        job.attach()
    if mode == "nanosleep":
        # So it sleeps what was left, and not the whole time again.
        wait_until(lambda: job.proc("syscall").split()[0] == RESTART_SYSCALL)
    assert job.end() == 0


@pytest.mark.parametrize("mode", [slow("registers"), slow("read"), "ppoll"])
def test_every_signal_that_comes_meanwhile_arrives_once(target, mode):
    job = target(mode)
    done, sent = threading.Event(), []

    def send():
        while not done.wait(0.0005):
            sent.append(os.kill(job.pid, signal.SIGRTMIN))

    sender = threading.Thread(target=send)
    sender.start()
    try:
        for _ in range(20):
            job.attach()
    finally:
        done.set()
        sender.join()
    wait_until(lambda: "ShdPnd:\t0000000000000000" in job.proc("status"))
    assert job.end() == len(sent)


@pytest.mark.parametrize("mode", ["registers", slow("nanosleep"), slow("ppoll")])
def test_the_attacher_may_be_killed_before_any_of_its_calls_of_ptrace(any_optap, target, mode):
    source = (ROOT / "tests/fakes/dying_tracer.cpp").read_text()
    killer = str(build_library(any_optap, "dying_tracer.so", source))
    job = target(mode)
    before = footprint(job.pid)
    # The first few die while the stub is being written, and the rest after it is in place.
    for calls in itertools.chain((8, 30), [0], itertools.count(1)):
        attacher = any_optap.spawn(job.command, {"LD_PRELOAD": killer, "DIE_AT": str(calls)})
        errors = attacher.communicate(timeout=PATIENCE)[1]
        assert attacher.returncode in (0, -signal.SIGKILL), errors
        if attacher.returncode == 0 and calls > 0:
            break
    assert calls > 40
    wait_until(lambda: footprint(job.pid)[:2] == before[:2])
    assert job.end() == 0


def test_a_process_that_might_be_hurt_is_refused(any_optap, target):
    causes = {
        "write": "blocked in a system call that an interruption might cut short",
        "handler": "busy in a signal handler",
        "starting": "it is still starting",
        "exiting": "it is exiting",
        "seccomp_kills": "seccomp filter might end it",
        "seccomp_kills_limits": "seccomp filter might end it",
        "nanosleep": "is already tracing it",
    }
    jobs = {mode: target(mode) for mode in causes}
    debugged = jobs["nanosleep"]
    debugger = start_untraced(any_optap, DEBUGGER.format(pid=debugged.pid))
    # Side by side, since optap waits seconds for most of these to pass.
    with ThreadPoolExecutor(len(jobs)) as pool:
        refusals = dict(zip(jobs, pool.map(Target.refusal, jobs.values()), strict=True))
    for mode, cause in causes.items():
        assert cause in refusals[mode]
        assert ("optap_preload" in jobs[mode].proc("maps")) == (mode == "exiting")
    assert not list(any_optap.capture.glob("*"))

    debugger.communicate()
    debugged.attach()
    assert [job.end() for job in jobs.values()] == [0] * len(jobs)


def test_a_stopped_process_is_refused_and_stays_stopped(target):
    job = target("nanosleep")
    job.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: state_of(job.pid) == "T")
    assert f"it is stopped; resume it first, with `kill -CONT {job.pid}`" in job.refusal()
    assert state_of(job.pid) == "T"
    job.process.send_signal(signal.SIGCONT)
    job.attach()
    assert job.end() == 0


def test_a_process_that_has_gone_or_has_no_torch_is_refused(any_optap, target):
    job = target("nanosleep")
    job.process.kill()
    wait_until(lambda: state_of(job.pid) is None)
    assert "it has exited" in job.refusal()
    job.process.wait()
    assert "there is no such process" in job.refusal()

    other = any_optap.spawn(["sleep", "1000"])
    errors = any_optap.execute(attach_command(any_optap, other.pid), status=1).stderr
    assert "has loaded neither PyTorch nor CUDA" in errors


def test_libraries_that_were_replaced_on_disk_do_not_matter(any_optap, target):
    maps = Path("/proc/self/maps").read_text().split()
    libc = Path(shutil.copy(next(word for word in maps if "/libc.so" in word), any_optap.folder))
    job = target("malloc", LD_PRELOAD=str(libc))
    libc.unlink()
    libc.write_text("another release")
    job.attach()
    assert job.end() == 0


@needs_root
def test_a_mount_namespace_without_the_library_is_refused(target):
    hide = f'mount -t tmpfs none "{PRELOAD.parent}" && exec "$@"'
    job = target("nanosleep", "unshare", "--mount", "sh", "-c", hide, "sh")
    assert "mount or copy the file to that path there" in job.refusal()
    shutil.copy(PRELOAD, f"/proc/{job.pid}/root{PRELOAD.parent}")
    job.attach()
    assert job.end() == 0


@needs_root
def test_a_refused_permission_names_the_remedy(target):
    job = target("nanosleep")
    assert "belongs to user 0; be that user, or run optap as root" in job.refusal(*AS_NOBODY)
    powerless = ["setpriv", "--bounding-set=-sys_ptrace"]
    assert "--cap-add SYS_PTRACE" in job.refusal(*powerless)

    # The denial is real, and Yama's setting is a stand-in.
    for scope, remedy in ((1, "sysctl kernel.yama.ptrace_scope=0"), (3, "optap run --paused")):
        pretend = f"""
            cd /proc/sys && mount -t tmpfs none kernel && mkdir kernel/yama &&
            echo {scope} > kernel/yama/ptrace_scope && exec "$@"
        """
        assert remedy in job.refusal("unshare", "--mount", "sh", "-c", pretend, "sh", *powerless)
    assert job.end() == 0

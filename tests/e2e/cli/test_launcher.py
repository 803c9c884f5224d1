"""Exit status, signals, standard streams and the terminal behave as without optap."""

import os
import pty
import select
import signal
import subprocess

import pytest
from support import PATIENCE, children_of, collector_of, state_of, wait_until

# Real-time signals queue, so the job sees each delivery. It reports them when told to stop.
COUNTER = """
    import os, signal
    counted = {signal.SIGRTMIN, signal.SIGRTMIN + 1}
    signal.pthread_sigmask(signal.SIG_BLOCK, counted)
    print("ready", flush=True)
    count = 0
    while signal.sigwait(counted) == signal.SIGRTMIN:
        count += 1
    print(count)
"""


@pytest.mark.parametrize(
    ("script", "status"),
    [
        ("exit 0", 0),
        ("exit 42", 42),
        ("kill -TERM $$", -15),
        ("kill -KILL $$", -9),
        ("ulimit -c 0; kill -SEGV $$", -11),
    ],
)
def test_run_ends_as_the_job_did(any_optap, script, status):
    any_optap.run(["sh", "-c", script], status=status)
    summary = any_optap.summary()
    assert (summary["exit_status"], summary["exit_signal"]) == (
        (status, None) if status >= 0 else (None, -status)
    )


def test_a_command_that_cannot_run_exits_as_in_a_shell_and_leaves_no_run(any_optap):
    assert "cannot run no-such-program" in any_optap.run(["no-such-program"], status=127).stderr
    any_optap.run(["/dev/null"], status=126)
    assert list(any_optap.capture.iterdir()) == []


def test_words_and_streams_reach_the_job_unchanged(any_optap):
    words = ["--help", "[a,b]", "", "--", "-o", "a b"]
    job = ["sh", "-c", 'cat; printf "<%s>" "$@"; echo own >&2', "sh", *words]
    result = any_optap.run(job, input="in\n")
    assert result.stdout == "in\n" + "".join(f"<{word}>" for word in words)
    assert result.stderr.startswith("own\noptap: ")
    assert any_optap("run", "--no-args", "-o", "cap", "echo", "-o", "x").stdout == "-o x\n"


def test_the_job_inherits_signal_settings_and_descriptors_as_they_were(any_optap):
    def prepare():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
        os.close(0)

    for job in (["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"], ["ls", "/proc/self/fd"]):
        expected = any_optap.untraced(job, preexec_fn=prepare).stdout
        assert any_optap.run(job, preexec_fn=prepare).stdout == expected


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_reaches_the_job_once(any_optap, send):
    launcher = any_optap.start(COUNTER, start_new_session=True)
    assert launcher.stdout.readline() == "ready\n"
    for _ in range(3):
        send(launcher.pid, signal.SIGRTMIN)
    launcher.send_signal(signal.SIGRTMIN + 1)
    assert launcher.communicate(timeout=PATIENCE)[0] == "3\n"


def test_a_pipe_ends_when_the_job_closes_it(any_optap):
    launcher = any_optap.start(["sh", "-c", "echo last; exec >&-; read line"])
    assert launcher.stdout.read() == "last\n"
    assert launcher.poll() is None


def test_a_users_own_preload_stays_and_killing_the_launcher_ends_job_and_capture(any_optap):
    any_optap.environment["LD_PRELOAD"] = "libanl.so.1"
    launcher = any_optap.start("""
        import torch
        torch.ones(1)
        print("libanl" in open("/proc/self/maps").read(), flush=True)
        input()
    """)
    assert launcher.stdout.readline() == "True\n"
    children = children_of(launcher.pid)
    launcher.kill()
    wait_until(lambda: not any(map(state_of, children.values())))
    summary = any_optap.summary()
    assert summary["calls"]["aten::ones"] == 1
    assert not summary["kinds"]


def test_the_collector_outlives_the_launcher_for_a_straggler(any_optap):
    launcher = any_optap.start("""
        import os, torch
        ready, signal_ready = os.pipe()
        if os.fork() == 0:
            torch.ones(1).sin()
            os.write(signal_ready, b"x")
            input()
            torch.ones(1).cos()
        else:
            os.read(ready, 1)
        os._exit(0)
    """)
    collector = collector_of(launcher)
    assert launcher.wait(PATIENCE) == 0
    assert state_of(collector)
    assert "1 traced process still running" in launcher.communicate("\n", PATIENCE)[1]
    wait_until(lambda: not state_of(collector))
    summary = any_optap.summary()
    assert summary["calls"]["aten::cos"] == 1
    assert not summary["kinds"]


class Terminal:
    """An interactive shell on a terminal of its own."""

    def __init__(self, optap):
        self.keys, screen = pty.openpty()
        self.shell = subprocess.Popen(
            ["setsid", "--ctty", "bash", "--norc", "-i"],
            stdin=screen,
            stdout=screen,
            stderr=screen,
            cwd=optap.folder,
            env=optap.environment | {"HISTFILE": "", "LC_ALL": "C"},
            preexec_fn=self.reset_signals,  # noqa: PLW1509
        )
        os.close(screen)
        self.unread = ""
        optap.started.append(self.shell)

    @staticmethod
    def reset_signals():
        for number in (signal.SIGINT, signal.SIGTSTP):
            signal.signal(number, signal.SIG_DFL)

    def type(self, keys, until):
        os.write(self.keys, keys.encode())
        while until not in self.unread:
            assert select.select([self.keys], [], [], PATIENCE)[0], self.unread
            self.unread += os.read(self.keys, 4096).decode()
        seen, _, self.unread = self.unread.partition(until)
        return seen


@pytest.mark.parametrize("leads_group", [False, True])
@pytest.mark.slow
def test_the_terminal_with_ctrl_z_and_ctrl_c(any_optap, leads_group):
    command = any_optap.traced(f"""
        import os, termios, time, torch
        torch.ones(1)
        if {leads_group}:
            os.setpgrp()
        termios.tcdrain(0)  # Only the foreground may.
        print("foreground", os.tcgetpgrp(0) == os.getpgrp(), "pid", os.getpid(), "ready")
        print("got", input())
        try:
            print("napping")
            while True:  # Python sleeps through a signal that comes just before the system call.
                time.sleep(0.05)
        except KeyboardInterrupt:
            time.sleep(0.5)  # A second delivery would cut this short.
            print("cleaned", "up")
            raise
    """)
    terminal = Terminal(any_optap)
    words = terminal.type(" ".join(map(str, command)) + "\n", until="ready").split()
    assert words[-3] == "True"
    terminal.type("\x1a", until="Stopped")
    assert state_of(int(words[-1])) == "T"
    terminal.type("fg\n", until="job.py")
    wait_until(lambda: state_of(int(words[-1])) != "T")
    assert "got hello" in terminal.type("hello\n", until="napping")
    assert "cleaned up" in terminal.type("\x03", until="next: optap summary")
    terminal.type("echo status=$?\n", until="status=130")

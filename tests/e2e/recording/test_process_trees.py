"""Jobs that shed descriptors, parents or variables, or start very many threads or processes."""

import os
import re
import signal

import pytest
from fault_support import bare, closed_summary, messages, power
from support import PATIENCE, collector_of, state_of, wait_until

pytestmark = pytest.mark.faults


def finish(launcher, line="\n"):
    output, errors = launcher.communicate(line, PATIENCE)
    assert launcher.returncode == 0, errors
    return output, errors


@pytest.mark.parametrize("options", [[], ["--keep-last", "1h"]], ids=["plain", "flight"])
def test_a_job_may_close_all_descriptors(any_optap, options):
    job = bare("""
        tensor = Power()
        tensor.mul(100)
        os.closerange(0, 1 << 16)
        numbers = [os.open("result", os.O_CREAT | os.O_WRONLY) for _ in range(9)]
        tensor.mul(100)
        in_thread(tensor.mul, 100)
        os.write(0, f"{tensor.mul(0)} {numbers == list(range(9))}".encode())
    """)
    any_optap.run(job, *options)
    assert (any_optap.folder / "result").read_text() == f"{power(300)} True"
    summary = any_optap.summary()
    assert (summary["ops"], summary["kinds"]) == (300, set())


def test_no_warning_goes_into_a_file_that_took_the_place_of_standard_error(any_optap):
    job = bare("""
        os.close(2)
        assert os.open("checkpoint", os.O_CREAT | os.O_WRONLY) == 2
        (tensor := Power()).mul()
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
        in_thread(tensor.mul)
    """)
    assert "went untraced" in any_optap.run(job).stderr
    assert (any_optap.folder / "checkpoint").read_text() == ""


def test_no_warning_goes_into_a_log_that_is_at_its_size_limit(any_optap):
    job = bare("""
        import signal
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (3, 3))
        os.write(2, b"own")
        in_thread(Power().mul)
    """)
    command = ["sh", "-c", 'exec "$@" 2>log', "sh", *any_optap.job(job)]
    assert "File too large" in any_optap.run(command).stderr
    assert (any_optap.folder / "log").read_text() == "own"


DAEMONISE = """
def daemonise():
    for _ in range(2):
        if os.fork():
            os._exit(0)
        os.setsid()
    os.closerange(0, 1 << 16)
    open("go").read()
"""


def release_daemon(optap):
    """Lets it run its ops, now that `optap run` has ended."""
    (optap.folder / "go").write_text("")
    result = optap.folder / "result"
    assert wait_until(lambda: result.exists() and result.read_text()) == str(power(100))


@pytest.mark.parametrize("options", [[], ["--keep-last", "1h"]], ids=["plain", "flight"])
def test_a_daemon_is_traced_after_the_run_has_ended(any_optap, options):
    os.mkfifo(any_optap.folder / "go")
    job = DAEMONISE + bare("daemonise(); open('result', 'w').write(str(Power().mul(100)))")
    errors = any_optap.run(job, *options).stderr
    release_daemon(any_optap)
    assert "still running; the collector stays" in errors
    summary = closed_summary(any_optap)
    assert (summary["ops"], summary["kinds"]) == (100, set())


def test_a_daemon_that_loads_torch_after_the_run_is_not_and_the_user_is_told(any_optap):
    os.mkfifo(any_optap.folder / "go")
    work = bare("open('result', 'w').write(str(Power().mul(100)))")
    errors = any_optap.run(f"import os\n{DAEMONISE}\ndaemonise(){work}").stderr
    release_daemon(any_optap)
    assert "only after the command had ended" in errors
    assert any_optap.summary()["kinds"] == {"no_torch"}


def test_a_child_with_a_cleared_environment_is_named_as_untraced(any_optap):
    child = bare("print(os.getpid(), Power().mul(100), flush=True); input()")
    launcher = any_optap.start(
        bare(f"""
            import subprocess
            Power().mul(10)
            in_thread(lambda: subprocess.run([sys.executable, "-c", {child!r}], env={{}}))
        """)
    )
    pid, result = map(int, launcher.stdout.readline().split())
    assert result == power(100)
    wait_until(lambda: "untraced" in any_optap.summary()["kinds"])
    errors = finish(launcher)[1]
    summary = any_optap.summary()
    assert (summary["ops"], summary["kinds"]) == (10, {"untraced"})
    (message,) = messages(summary, "untraced")
    assert re.match(f"process {pid} .*LD_PRELOAD", message)
    assert message in errors


SHORT_THREADS = bare("""
    tensor = Power()
    print(flush=True), input()
    for _ in range(1000):
        in_thread(tensor.mul, 10)
    print(tensor.mul(0), open("/proc/self/maps").read().count("optap-ring") < 50, flush=True)
""")


@pytest.mark.parametrize("stopped", [False, True], ids=["running", "stopped"])
@pytest.mark.slow
def test_a_thousand_short_threads_are_traced_or_counted(any_optap, stopped):
    launcher = any_optap.start(SHORT_THREADS)
    launcher.stdout.readline()
    if stopped:
        os.kill(collector := collector_of(launcher), signal.SIGSTOP)
        wait_until(lambda: state_of(collector) == "T")
    output, errors = finish(launcher)
    assert output == f"{power(10_000)} True\n"
    summary = any_optap.summary()
    # A collector that gets no processor time is as one that is stopped.
    told = messages(summary, "untraced")
    missed = sum(int(re.match(r"(\d+) threads? .* could not reach", text)[1]) for text in told)
    assert summary["ops"] == 10 * (1000 - missed) > 1000
    assert summary["kinds"] == ({"untraced"} if stopped or missed else set())
    assert all(text in errors for text in told)


@pytest.mark.slow
def test_two_hundred_short_processes_are_all_traced(any_optap):
    job = bare("""
        tensor = Power()
        tensor.mul()
        for _ in range(200):
            if os.fork() == 0:
                os._exit(tensor.mul(10) != 3**11)
            assert os.wait()[1] == 0
    """)
    any_optap.run(job)
    summary = any_optap.summary()
    assert [process["ops"] for process in summary["processes"]] == [1] + [10] * 200
    assert not summary["kinds"]

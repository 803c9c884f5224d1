"""`run --dynolog` against a stand-in daemon, which the first test checks against torch's client.

tests/unit/tools/dynolog_test.cpp has the grammar of replies and the rules for files.
"""

import json
import os
import signal
import sys
import tempfile
from pathlib import Path

import pytest
from conftest import PYTHONS
from distributed_support import torchrun
from dynolog_support import Daemon, datagram, gputrace_config
from support import (
    AS_NOBODY,
    PATIENCE,
    PRELOAD,
    Optap,
    children_of,
    collector_of,
    needs_root,
    state_of,
    wait_until,
)
from window_support import PUPPET, TRAINER, Puppet

JOB_ID = 4242


def with_daemon(optap):
    """Yields a daemon that is yet to start. A socket's path must be short."""
    with tempfile.TemporaryDirectory(prefix="dyno") as sockets:
        optap.environment |= {
            "KINETO_IPC_SOCKET_DIR": sockets,
            "KINETO_ONDEMAND_TRACE_DIR": str(optap.folder),
            "SLURM_JOB_ID": str(JOB_ID),
        }
        daemon = Daemon(sockets)
        yield daemon
        optap.end_started()
        daemon.stop()


@pytest.fixture
def daemon(any_optap):
    yield from with_daemon(any_optap)


class Job(Puppet):
    def meet(self, daemon):
        self.daemon, self.pid = daemon, self("train(1); answer = os.getpid()")
        return self

    def log(self):
        return "".join(path.read_text() for path in self.optap.capture.glob("*/dynolog.log"))

    def wait_for_line(self, text):
        wait_until(lambda: text in self.log())

    def ask(self, name, **flags):
        """Returns the file that dyno would announce."""
        config = gputrace_config(self.optap.folder / f"{name}.json", **flags)
        self.daemon.client(self.pid)
        assert self.daemon.request(config, JOB_ID) == [self.pid]
        return self.optap.folder / f"{name}_{self.pid}.json"

    def trace(self, name, **flags):
        with self.busy():
            return events_in(self.ask(name, **flags))


def events_in(path):
    wait_until(path.exists)
    return json.loads(path.read_text())["traceEvents"]


def named(events, start):
    return [event for event in events if event.get("name", "").startswith(start)]


def steps_in(events):
    return sorted(int(event["name"][5:]) for event in named(events, "body "))


def client_sockets(daemon):
    return [path.name for path in daemon.path.parent.iterdir() if path != daemon.path]


def test_the_standin_serves_the_client_in_torch(any_optap, daemon):
    (any_optap.folder / "base.conf").write_text("ON_DEMAND_CONFIG_UPDATE_INTERVAL_SECS=1\n")
    variables = {"KINETO_USE_DAEMON": "1", "KINETO_CONFIG": "base.conf", "KINETO_LOG_LEVEL": "5"}
    daemon.start()
    job = Job(any_optap, any_optap.spawn(any_optap.job(PUPPET), variables))
    job(TRAINER)
    client = job.meet(daemon).daemon.client(job.pid)
    assert (client.job_id, client.pids[:2]) == (JOB_ID, (job.pid, os.getpid()))
    assert Path(client.address).name.startswith("dynoconfigclient")
    assert named(job.trace("kineto", iterations=2), "aten::tanh")


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """It starts before its daemon, and asks for torch's client too."""
    optap = Optap(tmp_path_factory.mktemp("dynolog"), PYTHONS[0])
    optap.environment["KINETO_USE_DAEMON"] = "1"
    for daemon in with_daemon(optap):
        job = Job.start(optap, "--dynolog").meet(daemon)
        job.wait_for_line("no daemon listens")
        daemon.start()
        yield job


def test_a_paused_job_registers_with_a_late_daemon_in_place_of_torch(job):
    client = job.daemon.client(job.pid)
    assert (client.job_id, client.pids[:3]) == (JOB_ID, (job.pid, job.process.pid, os.getpid()))
    assert [name[:6] for name in client_sockets(job.daemon)] == ["optap-"]
    job.wait_for_line(f"--job-id {JOB_ID} --pids {job.pid}")
    assert job.state()["state"] == "paused"


def test_a_daemon_may_talk_nonsense(job):
    windows = set(job.optap.capture.glob("*/window-*"))
    job.daemon.replies += [b"\xff" * 50, datagram(b"\x1b[2J"), datagram(b"SOME_KEY=1")]
    job.wait_for_line("names no file")
    assert "its type is unknown" in job.log()
    assert "expected KEY=value" in job.log()
    assert "\x1b" not in job.log()
    assert set(job.optap.capture.glob("*/window-*")) == windows


def test_a_restarted_daemon_gets_a_trace_by_time_with_no_more_than_it_asks_for(job):
    job.daemon.stop()
    job.daemon.start()
    events = job.trace("timed", duration_ms=200)
    assert not named(events, "aten::tanh")[0]["args"].get("Input Dims")
    assert not [event for event in events if event.get("cat") == "python_function"]


def test_a_trace_by_iterations_has_its_stacks_and_shapes(job):
    events = job.trace("steps", iterations=2, roundup=10, stacks=True, shapes=True)
    first, second = steps_in(events)
    assert (first % 10, second) == (0, first + 1)
    assert named(events, "aten::tanh")[0]["args"]["Input Dims"] == [[2, 3]]
    frames = {event["name"] for event in events if event.get("cat") == "python_function"}
    assert any(name.startswith("orders.py") and name.endswith("train") for name in frames)
    assert "REQUEST_TRACE_ID" not in job.log()


@pytest.mark.slow
def test_a_second_request_waits_in_the_daemon_while_the_first_is_served(job):
    job("train(1)")
    first = job.ask("first", iterations=1)
    client = job.daemon.client(job.pid)
    wait_until(lambda: not client.config and not client.is_ready)
    second = job.ask("second", iterations=1)
    with job.busy():
        assert steps_in(events_in(first)) < steps_in(events_in(second))


@pytest.mark.slow
def test_a_file_that_exists_stays_and_costs_no_window(job):
    windows = set(job.optap.capture.glob("*/window-*"))
    taken = job.optap.folder / f"taken_{job.pid}.json"
    taken.write_text("mine")
    job.ask("taken")
    job.wait_for_line(f"cannot write {taken}: it exists")
    assert taken.read_text() == "mine"
    assert set(job.optap.capture.glob("*/window-*")) == windows


def test_a_flight_recorder_is_traced_up_to_the_end_of_its_job(any_optap, daemon):
    job = Job.start(any_optap, "--dynolog", "--keep-last", "30s").meet(daemon.start())
    assert job.state()["state"] == "keeping_last"
    with job.busy():
        file = job.ask("last", duration_ms=3_600_000)
        wait_until(lambda: list(any_optap.capture.glob("*/window-1/*.segment")))
    last = job("train(1); answer = step - 1")
    said = job.end()
    assert "the job ended before the window did" in said
    assert "the duration is cut to 10 minutes" in said
    assert f"dynolog: wrote {file}" in said
    assert steps_in(json.loads(file.read_text())["traceEvents"])[-1] == last
    assert client_sockets(daemon) == []


@pytest.mark.slow
def test_a_job_without_a_launcher_that_asks_for_torchs_client_itself(any_optap, daemon):
    variables = {"LD_PRELOAD": str(PRELOAD), "OPTAP_OUTPUT": "cap", "OPTAP_OPTIONS": "--dynolog"}
    daemon.start()
    job = Job(any_optap, any_optap.spawn(any_optap.job(PUPPET), variables))
    job("import os; os.environ['KINETO_USE_DAEMON'] = '1'")
    job(TRAINER)
    assert len(steps_in(job.meet(daemon).trace("bare", iterations=2))) == 2
    assert [name[:6] for name in client_sockets(daemon)] == ["optap-"]
    job.end()
    wait_until(lambda: client_sockets(daemon) == [])


@pytest.mark.slow
def test_a_job_without_steps_is_not_kept_busy_by_a_request_for_iterations(any_optap, daemon):
    job = Job.start(any_optap, "--dynolog")
    job.daemon, job.pid = daemon.start(), job("answer = os.getpid()")
    with job.busy("x.sin()"):
        job.ask("never", iterations=1)
        job.wait_for_line("none has been counted so far")
        assert named(events_in(job.ask("timed", duration_ms=200)), "aten::sin")
    assert "no trace: the job ended before the window opened" in job.end()


@pytest.mark.slow
def test_the_oldest_request_for_iterations_makes_room(any_optap, daemon):
    job = Job.start(any_optap, "--dynolog")
    job.daemon, job.pid = daemon.start(), job("x.sin(); answer = os.getpid()")
    files = []
    with job.busy("x.sin()"):
        for number in range(17):
            files.append(job.ask(f"never-{number}", iterations=1))
            wait_until(lambda: not daemon.client(job.pid).config)
        job.wait_for_line(f"the request for {files[0]} is ended, since too many")
    job.end()


@pytest.mark.slow
def test_a_flight_recorder_runs_on_while_a_request_waits_for_its_step(any_optap, daemon):
    job = Job.start(any_optap, "--dynolog", "--keep-last", "30s").meet(daemon.start())
    job.ask("far", iterations=1, roundup=1000)
    job.wait_for_line("waiting for step 1000")
    job("import torch; torch.ones(1).cos()")
    job.end()
    assert any_optap.summary()["calls"]["aten::cos"] == 1


RANKS = """
    import os, time, torch, torch.distributed as dist
    from torch.profiler import record_function
    dist.init_process_group("gloo")
    rank, x = dist.get_rank(), torch.ones(2, requires_grad=True)
    optimizer = torch.optim.SGD([x], lr=0.1)
    open(f"rank-{rank}.{os.getpid()}.pid", "w").close()
    for _ in torch.utils.data.DataLoader(range(10**6), num_workers=1):
        with record_function(f"rank {rank}"):
            done = torch.tensor([float(os.path.exists("done"))])
            dist.all_reduce(done)
        optimizer.step()
        time.sleep(0.02)
        if done.item():
            break
    dist.destroy_process_group()
"""


@pytest.mark.slow
def test_each_rank_that_is_asked_gets_its_own_trace_of_one_window(any_optap, daemon):
    folder = any_optap.folder
    command = torchrun(any_optap, "--standalone", "--nproc-per-node=2", any_optap.job(RANKS)[1])
    # The variable is set below the launcher, as in a batch script.
    launcher = any_optap.start(["env", "SLURM_JOB_ID=7", *command], "--dynolog")
    daemon.start()
    wait_until(lambda: len(list(folder.glob("*.pid"))) == 2)
    pids = [int(path.suffixes[0][1:]) for path in sorted(folder.glob("*.pid"))]
    for pid in pids:
        daemon.client(pid)

    def ask(name, **choice):
        return daemon.request(gputrace_config(folder / f"{name}.json", iterations=2), 7, **choice)

    assert sorted(ask("both", pids=[launcher.pid])) == sorted(pids)
    for rank, pid in enumerate(pids):
        ranges = named(events_in(folder / f"both_{pid}.json"), "rank ")
        assert [event["name"] for event in ranges if event["ph"] == "X"] == [f"rank {rank}"] * 2
    assert len(list(any_optap.capture.glob("*/window-*"))) == 1

    assert ask("one", pids=pids[1:]) == pids[1:]
    assert named(events_in(folder / f"one_{pids[1]}.json"), "rank 1")
    (folder / "done").touch()
    errors = launcher.communicate(timeout=PATIENCE)[1]
    assert launcher.returncode == 0, errors
    assert len(list(folder.glob("one_*"))) == 1
    assert set(daemon.registered()) == set(pids)


@pytest.mark.slow
def test_the_agent_leaves_with_a_collector_that_is_killed(any_optap, daemon):
    job = Job.start(any_optap, "--dynolog").meet(daemon.start())
    daemon.client(job.pid)
    collector = collector_of(job.process)
    agent = children_of(collector)["optap-dynolog"]
    os.kill(collector, signal.SIGKILL)
    wait_until(lambda: state_of(agent) is None)
    assert client_sockets(daemon) == []
    job("train(1)")
    assert "the collector has died" in job.end()


@pytest.mark.slow
@needs_root
def test_a_daemon_of_another_user_is_not_obeyed(any_optap, daemon):
    reply = datagram(gputrace_config(any_optap.folder / "theirs.json").encode())
    source = f"""if True:
        import socket
        link = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        link.bind({str(daemon.path)!r})
        while True:
            link.sendto({reply!r}, link.recvfrom(4096)[1])
    """
    any_optap.spawn([*AS_NOBODY, sys.executable, "-c", source])
    job = Job.start(any_optap, "--dynolog").meet(daemon)
    job.wait_for_line("is ignored, since it runs as user")
    job.end()
    assert list(any_optap.capture.glob("*/window-*")) == []

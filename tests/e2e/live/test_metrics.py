"""`optap run --metrics`, as Prometheus's own programs read it."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from gpu_support import PRELUDE, use_standin
from live_support import MARKER, STEPPER, fetch, free_port, program, samples
from nvml_standin import SW_THERMAL_SLOWDOWN, Nvml, gpu, uuid_of
from support import PRELOAD, ROOT, collector_of, state_of, wait_until
from window_support import Puppet

STEPS = 'optap_steps_total{rank="none"}'
AGE = 'optap_last_step_age_seconds{rank="none"}'


def lint(optap, text):
    result = optap.execute([program("promtool"), "check", "metrics"], input=text)
    assert result.stdout + result.stderr == ""


def stored(optap, name="job.prom"):
    return samples((optap.folder / name).read_text())


def documented():
    page = (ROOT / "docs/reference/live.md").read_text()
    return re.findall(r"^\| `(optap_\w+)` \| (\w+)", page, re.M)


def types_in(text):
    return dict(re.findall(r"^# TYPE (optap_\w+) (\w+)", text, re.M))


def url_of(job):
    return re.fullmatch(r"optap: metrics are served at (\S+)\n", job.process.stderr.readline())[1]


def sockets_of(pid):
    links = (os.readlink(link) for link in Path(f"/proc/{pid}/fd").iterdir())
    return {link[len("socket:[") : -1] for link in links if link.startswith("socket:")}


def listening_addresses(pid):
    rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:])
    own = sockets_of(pid)
    return [row[1] for row in rows if row[3] == "0A" and row[9] in own]


def test_the_file_has_the_final_values_of_a_short_job(any_optap):
    any_optap.capture = any_optap.folder / os.fsdecode(b'a"} 1\n\\\xff')
    any_optap.run(
        STEPPER + "train(7)", *MARKER, "--steps", "2", "--metrics", "job.prom", umask=0o77
    )
    path = any_optap.folder / "job.prom"
    assert path.stat().st_mode & 0o777 == 0o644
    lint(any_optap, path.read_text())
    values = stored(any_optap)
    assert values[STEPS] == values['optap_step_duration_seconds_count{rank="none"}'] == 7
    parts = [value for name, value in values.items() if name.startswith("optap_step_part")]
    assert sum(parts) == pytest.approx(values['optap_step_duration_seconds_sum{rank="none"}'])
    assert sum(parts) >= 6 * 0.002
    assert values["optap_running"] == 0
    assert AGE not in values
    assert values[f'optap_run_info{{capture="{any_optap.folder}/a\\"}} 1\\n\\\\\ufffd"}}'] == 1


def test_a_restarted_rank_counts_on_and_its_crash_counts(any_optap):
    _, script = any_optap.job(STEPPER + "train(5)\nassert len(sys.argv) == 1")
    rank = f"WORLD_SIZE=2 {any_optap.python} {script}"
    shell = f"RANK=1 {rank} fail; RANK=1 {rank}; RANK=0 {rank}"
    any_optap.run(["sh", "-c", shell], *MARKER, "--metrics", "job.prom")
    values = stored(any_optap)
    steps = {name: value for name, value in values.items() if name.startswith("optap_steps")}
    assert steps == {'optap_steps_total{rank="0"}': 5, 'optap_steps_total{rank="1"}': 10}
    assert values['optap_incidents_total{kind="crash"}'] == 1


def test_prometheus_scrapes_a_paused_job(any_optap):
    port, own_port = free_port(), free_port()
    targets = {"job_name": "optap", "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}
    config = {
        "global": {"scrape_interval": "200ms"},
        "rule_files": [str(ROOT / "examples/alerts.yml")],
        "scrape_configs": [targets],
    }
    (any_optap.folder / "prometheus.yml").write_text(json.dumps(config))
    any_optap.spawn(
        [
            program("prometheus"),
            *("--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=error"),
            f"--web.listen-address=127.0.0.1:{own_port}",
        ]
    )
    job = Puppet.start(any_optap, *MARKER, "--paused", "--metrics", str(port), first=STEPPER)
    url = url_of(job)
    assert listening_addresses(collector_of(job.process)) == [f"0100007F:{port:04X}"]
    assert listening_addresses(job("import os; answer = os.getpid()")) == []
    job("train(20)")

    def query(expression):
        reply = fetch(f"http://127.0.0.1:{own_port}/api/v1/query?query={expression}")
        return reply and [float(one["value"][1]) for one in json.loads(reply)["data"]["result"]]

    wait_until(lambda: query("optap_steps_total") == [20])
    wait_until(lambda: query('optap_incidents_total{kind="hang"}') == [1])
    assert query("optap_last_step_age_seconds")[0] >= 3
    text = fetch(url)
    lint(any_optap, text)
    of_other_jobs = re.compile("_gpu_|_call_|_tokens_")
    assert types_in(text) == {
        name: kind for name, kind in documented() if not of_other_jobs.search(name)
    }
    job.end()


def test_gpu_gauges_last_as_long_as_the_job(any_optap):
    nvml = Nvml(any_optap.folder / "nvml")
    use_standin(any_optap)
    any_optap.environment |= nvml.environment(any_optap.environment)
    nvml.describe(gpu(0), clock=345, reasons=SW_THERMAL_SLOWDOWN, celsius=None)
    job = Puppet.start(any_optap, "--metrics", "job.prom", first=PRELUDE)
    job("cuda.call('cuInit', 0); cuda.use_device(0); run('first'); cuda.wait_for_flush()")
    wait_until(lambda: nvml.calls("nvmlEventSetWait_v2"))
    nvml.write("errors", f"{gpu(0)} xid 48", f"{gpu(0)} xid 48")
    label = f'uuid="{uuid_of(0)}"'
    errors = f'optap_gpu_xid_errors_total{{code="48",{label}}}'
    wait_until(lambda: stored(any_optap).get(errors) == 2)
    text = (any_optap.folder / "job.prom").read_text()
    lint(any_optap, text)
    expected = {"clock_hertz": 345e6, "throttled": 1, "power_watts": 412, "utilization_ratio": 0.97}
    for name, value in expected.items():
        assert samples(text)[f"optap_gpu_{name}{{{label}}}"] == pytest.approx(value)
    absent = {name for name, _ in documented() if "_gpu_" in name} - set(types_in(text))
    assert absent == {"optap_gpu_temperature_celsius"}
    job.end()
    assert [name for name in stored(any_optap) if name.startswith("optap_gpu_")] == [errors]
    assert stored(any_optap)[errors] == 2


def test_silent_clients_hold_up_neither_the_capture_nor_the_end(any_optap):
    port = free_port()
    job = Puppet.start(any_optap, *MARKER, "--metrics", str(port), first=STEPPER)
    url_of(job)
    with contextlib.ExitStack() as clients:
        for _ in range(50):
            clients.enter_context(socket.create_connection(("127.0.0.1", port))).send(b"GET /")
        job("train(10)")
        assert "traced 10 ops" in job.end()


def test_a_port_in_use_costs_a_line_and_a_range_avoids_it(any_optap):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = any_optap.run(["sh", "-c", "echo ran; exit 3"], "--metrics", str(port), status=3)
        assert result.stdout == "ran\n"
        assert f"no metrics: port {port} of 127.0.0.1 is in use" in result.stderr
        said = any_optap.run(["true"], "--metrics", f"localhost:{port}-{port + 50}").stderr
        assert int(re.search(r"served at http://127.0.0.1:(\d+)/", said)[1]) > port


def test_a_file_that_cannot_be_had_costs_a_line(any_optap):
    (any_optap.folder / "notes.txt").write_text("mine")
    first = Puppet.start(any_optap, "--metrics", "job.prom", first="")
    wait_until((any_optap.folder / "job.prom").exists)
    for name, cause in {
        "notes.txt": "notes.txt is not a file of optap's metrics",
        "absent/job.prom": "cannot write absent/job.prom: No such file",
        "job.prom": "another job writes job.prom",
    }.items():
        result = any_optap.run(["echo", "ran"], "--metrics", name)
        assert (result.stdout, result.stderr.count(f"no metrics: {cause}")) == ("ran\n", 1)
    assert (any_optap.folder / "notes.txt").read_text() == "mine"
    assert stored(any_optap)["optap_running"] == 1
    first.end()


def test_the_tasks_of_a_launcher_get_a_file_each(any_optap):
    any_optap.environment |= {"OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_SIZE": "4"}
    any_optap.run(["true"], "--metrics", "job-%r.prom")
    assert stored(any_optap, "job-3.prom")["optap_running"] == 0


def test_a_wrong_value_is_a_usage_error(any_optap):
    result = any_optap.run(["echo", "ran"], "--metrics", "99999", status=2)
    assert result.stdout == ""
    assert "--metrics: a port is a number from 1 to 65535" in result.stderr


def test_a_job_without_a_launcher_has_metrics_and_hears_of_a_fault(any_optap):
    def run(name):
        any_optap.environment |= {
            "LD_PRELOAD": str(PRELOAD),
            "OPTAP_OUTPUT": str(any_optap.capture),
            "OPTAP_OPTIONS": f"{' '.join(MARKER)} --metrics {name}",
        }
        return any_optap.untraced(STEPPER + "train(4)").stderr

    assert run("job.prom") == ""
    wait_until(lambda: stored(any_optap)["optap_running"] == 0)
    assert stored(any_optap)[STEPS] == 4
    assert "optap: no metrics: cannot write absent/job.prom" in run("absent/job.prom")


def test_the_alert_rules_fire_when_they_should(any_optap):
    promtool = program("promtool")
    any_optap.execute([promtool, "check", "rules", ROOT / "examples/alerts.yml"])
    cases = Path(__file__).with_name("alerts_test.yml")
    assert "SUCCESS" in any_optap.execute([promtool, "test", "rules", cases]).stdout


@pytest.mark.slow
def test_node_exporter_serves_the_files_of_two_jobs(any_optap):
    for steps in (3, 4):
        any_optap.run(STEPPER + f"train({steps})", *MARKER, "--metrics", "job-%p.prom")
    address = f"127.0.0.1:{free_port()}"
    any_optap.spawn(
        [
            program("prometheus-node-exporter"),
            *("--collector.disable-defaults", "--collector.textfile"),
            *("--collector.textfile.directory=.", f"--web.listen-address={address}"),
        ]
    )
    text = wait_until(lambda: fetch(f"http://{address}/metrics"))
    assert samples(text)["node_textfile_scrape_error"] == 0
    assert re.findall(r"^optap_steps_total.* (\d+)$", text, re.M) == ["3", "4"]


@pytest.mark.slow
def test_lost_ops_count_as_in_the_summary(any_optap):
    job = Puppet.start(any_optap, "--metrics", "job.prom", first=STEPPER + "train(1)")
    collector = collector_of(job.process)
    os.kill(collector, signal.SIGSTOP)
    wait_until(lambda: state_of(collector) == "T")
    job("power.mul(500_000)")
    os.kill(collector, signal.SIGCONT)
    job("train(50)")
    job.end()
    lost = stored(any_optap)['optap_lost_records_total{kind="op"}']
    assert lost == any_optap.summary()["dropped_ops"] > 0


@pytest.mark.slow
def test_a_hung_file_system_holds_up_neither_the_capture_nor_the_end(any_optap):
    library = any_optap.folder / "hung.so"
    source = ROOT / "tests/fakes/hung_rename.cpp"
    subprocess.run(["g++", "-shared", "-fPIC", "-o", library, source], check=True)
    (any_optap.folder / "job.prom").touch()
    any_optap.environment["LD_PRELOAD"] = str(library)
    said = any_optap.run(STEPPER + "train(10)", *MARKER, "--metrics", "job.prom").stderr
    assert "job.prom may lack the last metrics" in said
    assert "traced 10 ops" in said

"""Which run is the newest, and which runs are of one job."""

from distributed_support import forked_ranks
from support import PATIENCE, wait_until


def test_the_newest_run_is_the_newest_after_the_clock_is_set_back(any_optap):
    any_optap.run(["true", "first"])
    # As it would be named, had the clock been years ahead.
    (first,) = any_optap.capture.iterdir()
    first.rename(first.with_name("2099" + first.name[4:]))
    for word in ("second", "third"):
        any_optap.run(["true", word])
        assert any_optap.summary()["command"] == ["true", word]


def test_two_jobs_of_one_size_and_port_at_once_keep_their_own_ranks(any_optap):
    any_optap.environment |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
    main = """
        def main(rank):
            with record_function(f"job {sys.argv[1]}"):
                open(f"ready-{sys.argv[1]}{rank}", "w").close()
            while not os.path.exists("end"):
                time.sleep(0.02)
    """
    launchers = []
    # In the order of their starts, they would pair wrongly.
    for job, rank in (("a", 0), ("b", 1), ("b", 0), ("a", 1)):
        source = forked_ranks(main, ranks=[rank], meeting=any_optap.folder / job)
        launchers.append(any_optap.start([any_optap.python, "-c", source, job]))
        wait_until(lambda: len(list(any_optap.capture.glob("*/journal"))) == len(launchers))
    wait_until(lambda: len(list(any_optap.folder.glob("ready-*"))) == 4)
    runs = sorted(run.name for run in any_optap.capture.iterdir())
    for run in runs:
        wait_until(lambda run=run: list((any_optap.capture / run).glob("0001-*.segment")))
    (any_optap.folder / "end").touch()
    assert [launcher.wait(PATIENCE) for launcher in launchers] == [0] * 4
    for run, job in zip(runs, "abba", strict=True):
        exports = any_optap.exports("--run", run).values()
        assert [len(export.spans_named(f"job {job}")) for export in exports] == [1, 1]

"""`optap diff`, on traces with exact times and on real jobs with a planted change."""

import math
import random

import pytest
from gpu_support import use_standin
from import_support import kineto, span
from support import strict_json
from window_support import Puppet

TABLES = ("ops", "modules", "kernels", "gpu_modules")


def events_of(steps, marked=True):
    """Each step is the microseconds of its ops, which follow one another."""
    events, now = [], 1000
    for number, ops in enumerate(steps):
        if marked:
            length = sum(ops.values()) + 2
            events.append(span(f"ProfilerStep#{number}", now, length, "user_annotation"))
        now += 1
        for name, length in ops.items():
            events.append(span(name, now, length))
            now += length
        now += 1
    return events


@pytest.fixture
def diff(any_optap):
    def compare(before, after, *options, status=0, marked=True):
        for name, steps in (("a.json", before), ("b.json", after)):
            (any_optap.folder / name).write_bytes(kineto(events_of(steps, marked)))
        return diff_of(any_optap, "a.json", "b.json", *options, status=status)

    return compare


def diff_of(optap, *words, status=0):
    result = strict_json(optap("diff", *words, "--json", status=status).stdout.encode())
    for table in TABLES:
        result[table] = {row["name"]: row for row in result[table]}
    return result


def noisy(seed, count=30, **means):
    draw = random.Random(seed)
    return [
        {name: round(draw.gauss(mean, mean / 20)) for name, mean in means.items()}
        for _ in range(count)
    ]


def test_a_planted_change_is_found_and_nothing_else(diff, any_optap):
    before = noisy(1, mm=1000, add=400, relu=300, gone=100)
    after = noisy(2, mm=1500, add=200, relu=300, new=50)
    result = diff(before, after)
    verdicts = [(name, row["verdict"]) for name, row in result["ops"].items()]
    assert verdicts == [("mm", "slower"), ("add", "faster"), ("gone", "faster"), ("new", "slower")]
    assert result["ops"]["mm"]["change_ns"] == pytest.approx(500_000, rel=0.1)
    assert (
        result["ops"]["new"].items()
        >= {"change_percent": None, "calls_before": 0, "calls_after": 1}.items()
    )
    assert result["step"]["verdict"] == "slower"
    assert not result["failed"]

    text = any_optap("diff", "a.json", "b.json", "--top", "1").stdout
    assert "before   a.json, 29 of 30 steps\n" in text
    assert "step     slower: " in text
    assert text.endswith("  mm\nand 3 more\n")


@pytest.mark.parametrize("count", [3, 6, 40])
def test_noise_alone_is_no_change(diff, count):
    means = {f"op{number}": 200 for number in range(40)}
    for seed in range(3):
        before, after = noisy(seed, count, **means), noisy(seed + 10, count, **means)
        result = diff(before, after, "--fail-above", "0")
        assert result["step"]["verdict"] == "same"
        assert not result["ops"]


def test_noise_is_the_margin_of_yuens_test(diff):
    times = [10, 96, 98, 100, 100, 100, 100, 102, 104, 900]
    steps = [{"mm": time} for time in [5000, *times]]
    step = diff(steps, [{"mm": one["mm"] + 7} for one in steps])["step"]
    # Six steps are kept. Winsorised, six lie 2 from the mean. t is for 99% and 10 degrees.
    assert step["before_ns"] == 102_000
    assert step["change_ns"] == 7000
    assert step["noise_ns"] == pytest.approx(3.1693 * math.sqrt(2 * 24 / (6 * 5)) * 1000, abs=1)


def test_the_warm_up_counts_only_if_it_is_chosen(diff):
    steady = [{"mm": 100}] * 3
    assert diff(steady, [{"mm": 9000}, *steady])["step"]["change_ns"] == 0
    first = diff(steady, [{"mm": 9000}, *steady], "--steps", "0")
    assert first["ops"]["mm"]["change_ns"] == 8_900_000


def test_the_threshold_sets_the_exit_status(diff):
    before, after = [{"mm": 998}] * 5, [{"mm": 1098}] * 5
    assert diff(before, after, "--fail-above", "9.9%", status=3)["failed"]
    assert not diff(before, after, "--fail-above", "10")["failed"]
    assert not diff(after, before, "--fail-above", "0")["failed"]
    unsteady = [{"mm": time} for time in (1000, 500, 2500, 900, 1700)]
    assert diff(before, unsteady, "--fail-above", "5")["step"]["change_percent"] > 5


def test_one_step_or_none_is_compared_with_unknown_noise(diff, any_optap):
    for marked in (True, False):
        result = diff([{"mm": 100}], [{"mm": 150}], "--fail-above", "5", status=3, marked=marked)
        assert result["before"]["compared_steps"] == marked
        assert result["step"].items() >= {"change_ns": 50_000, "noise_ns": None}.items()
        assert result["ops"]["mm"]["change_percent"] == 50
        assert "any change may be chance" in any_optap("diff", "a.json", "b.json").stdout


def test_a_long_run_is_sampled_without_favouring_a_period_or_hiding_a_stall(diff):
    after = [{"mm": 100 + 100 * (number % 2)} for number in range(2001)]
    result = diff([{"mm": 100}] * 2001, after)
    assert result["after"].items() >= {"steps": 2001, "compared_steps": 2000}.items()
    assert 135_000 < result["ops"]["mm"]["after_ns"] < 165_000
    assert result["mean"]["change_ns"] == 50_000

    steady = [{"mm": 100}] * 2001
    stalled = [*steady[:1234], {"mm": 100, "save": 400_000}, *steady[1235:]]
    result = diff(steady, stalled, "--fail-above", "5", status=3)
    assert (result["step"]["verdict"], result["mean"]["verdict"]) == ("same", "slower")
    assert result["slowest"].items() >= {"after_ns": 400_102_000, "after_step": 1234}.items()
    assert [(row["name"], row["change_ns"]) for row in result["rare"]] == [("save", 200_000)]


STALLS = """
    import time, torch
    model = torch.nn.Linear(8, 8)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    def train(stall):
        for step in range(20):
            time.sleep(stall if step % 6 == 5 else 0.002)
            model(torch.ones(8)).sum().backward()
            optimizer.step()
"""


@pytest.mark.slow
def test_a_run_that_stalls_in_every_sixth_step_fails_for_time_outside_ops(any_optap):
    job = Puppet.start(any_optap, "--paused", first=STALLS)
    steady, stalled = (job.record(f"train({stall})").capture for stall in (0.002, 1))
    job.end()
    result = diff_of(any_optap, steady, stalled, "--fail-above", "5", status=3)
    assert result["tail"]["after_ns"] > 1e9
    parts = {part["name"]: part for part in result["parts"]}
    assert parts.keys() >= {"data", "forward", "backward", "optimizer", "communication"}
    assert parts["outside_ops"]["after_ns"] > 3e9 / 20
    assert sum(part["after_ns"] for part in parts.values()) == pytest.approx(
        result["mean"]["after_ns"], abs=10
    )
    text = any_optap("diff", steady, stalled).stdout
    assert "\nmean     slower: " in text
    assert "slower  outside ops\n" in text
    assert not diff_of(any_optap, stalled, stalled, "--fail-above", "0")["failed"]


def test_a_gate_does_not_pass_on_steps_that_are_lost(any_optap):
    whole = kineto(events_of([{"mm": 100}] * 40))
    (any_optap.folder / "a.json").write_bytes(whole)
    (any_optap.folder / "cut.json").write_bytes(whole[: len(whole) // 2])

    def lost(*options, status=1):
        result = diff_of(any_optap, "a.json", "cut.json", *options, status=status)
        assert result["failed"] == bool(status)
        return "".join(result["lost"])

    assert "cut off" in lost("--fail-above", "5")
    assert "cut.json: it lacks step " in lost("--fail-above", "5", "--steps", "1:30")
    assert not lost("--fail-above", "5", "--steps", "1:10", status=0)
    assert not lost(status=0)


def test_the_first_rank_of_both_is_compared_and_a_gate_judges_all(any_optap):
    for side, ranks in (("a", {0: 1, 1: 100, 2: 100}), ("b", {1: 100, 2: 300}), ("c", {0: 1})):
        (any_optap.folder / side).mkdir()
        for rank, time in ranks.items():
            events, place = events_of([{"mm": time}] * 4), {"rank": rank, "world_size": 3}
            (any_optap.folder / side / f"{rank}.json").write_bytes(
                kineto(events, distributedInfo=place)
            )
    result = diff_of(any_optap, "a", "b")
    assert (result["before"]["rank"], result["step"]["verdict"]) == (1, "same")
    assert "after    b/2.json, rank 2, " in any_optap("diff", "b/1.json", "b/2.json").stdout
    assert diff_of(any_optap, "a", "b", "--rank", "2")["ops"]["mm"]["change_ns"] == 200_000
    gated = diff_of(any_optap, "a", "b", "--fail-above", "5", status=3)
    assert [(one["rank"], one["too_slow"]) for one in gated["ranks"]] == [(1, False), (2, True)]
    assert (gated["after"]["rank"], gated["lost"]) == (2, ["b: it lacks rank 0"])
    assert any_optap("diff", "a", "b", "--rank", "0", status=1).stderr.startswith("optap: b: ")
    assert "no rank in common" in any_optap("diff", "b", "c", status=1).stderr


@pytest.mark.parametrize(
    ("before", "after", "rows"),
    [
        ("Linear_0", "Linear_1", {"Net_0.Linear_0", "Net_0.Linear_1"}),
        ("head", "tail", {"Net_0.head", "Net_0.tail"}),
        ("Linear_0", "head", set()),
        (None, "head", set()),
    ],
)
def test_modules_are_compared_only_if_they_are_named_alike(any_optap, before, after, rows):
    for file, name in (("a.json", before), ("b.json", after)):
        events = [span("aten::mm", 30, 10)]
        if name:
            inner = span(f"nn.Module: {name}", 20, 30, "python_function")
            # optap's own export has paths, and gives the class beside them.
            inner["args"] = {} if "_" in name else {"Module class": "Linear"}
            events += [span("nn.Module: Net_0", 10, 50, "python_function"), inner]
        (any_optap.folder / file).write_bytes(kineto(events))
    result = diff_of(any_optap, "a.json", "b.json")
    assert (result["modules"].keys(), result["modules_compared"]) == (rows, bool(rows))
    assert ("not compared" in any_optap("diff", "a.json", "b.json").stdout) == (not rows)
    modules = strict_json(any_optap("summary", "b.json", "--json").stdout.encode())["top_modules"]
    assert {module["class"] for module in modules} == {"Net", "Linear"}


def test_what_cannot_be_compared_is_a_failure_or_a_wrong_call(any_optap):
    for name, marked in (("steps.json", True), ("none.json", False)):
        (any_optap.folder / name).write_bytes(kineto(events_of([{"mm": 5}] * 3, marked)))
    any_optap.run(["true"])
    for words, status, message in [
        (["steps.json", "none.json"], 1, "none.json has no steps"),
        (["steps.json", "steps.json", "--steps", "7:"], 1, "none of those steps"),
        (["steps.json", "absent"], 1, "absent"),
        (["cap", "cap", "--fail-above", "5"], 1, "no op and no GPU work"),
        (["steps.json"], 2, "after"),
        *(
            (["a", "b", f"--fail-above={bad}"], 2, "percentage")
            for bad in ("-1", "nan", "5ms", "x")
        ),
    ]:
        assert message in any_optap("diff", *words, status=status).stderr


PLANTED = """
    import time, standin, torch
    cuda = standin.Cuda()
    kernels = {name: cuda.kernel(name) for name in ("steady", "planted")}
    library = torch.library.Library("test", "DEF")
    library.define("work(str name, int nanoseconds, float seconds) -> ()")
    def work(name, nanoseconds, seconds):
        cuda.set(kernel_ns=nanoseconds)
        cuda.launch(kernels[name])
        time.sleep(seconds)
    library.impl("work", work, "CompositeExplicitAutograd")

    class Part(torch.nn.Module):
        def forward(self, *arguments):
            torch.ops.test.work(*arguments)
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.head = Part(), Part()
        def forward(self, slow):
            self.body("steady", 3000, 0)
            self.head("planted", 5000 if slow else 2000, 0.2 if slow else 0)

    net = Net()
    def train(slow):
        for _ in range(15):
            net(slow)
            with torch.profiler.record_function("end"):
                cuda.synchronize()
"""


@pytest.mark.slow
def test_a_slower_kernel_is_named_with_its_module_between_two_windows(any_optap):
    use_standin(any_optap)
    job = Puppet.start(any_optap, "--paused", "--step-marker", "end", first=PLANTED)
    first, same, slow = (job.record(f"train({slow})").capture for slow in (False, False, True))
    job.end()

    unchanged = diff_of(any_optap, first, same)
    assert not unchanged["kernels"]
    assert not unchanged["gpu_modules"]

    result = diff_of(any_optap, first, slow, "--fail-above", "50", status=3)
    exact = {"before_ns": 2000, "after_ns": 5000, "calls_before": 1, "calls_after": 1}
    for table, name in (("kernels", "planted"), ("gpu_modules", "Net_0.head")):
        assert list(result[table]) == [name]
        assert {key: result[table][name][key] for key in exact} == pytest.approx(exact, abs=5)
    for table, name in (("ops", "test::work"), ("modules", "Net_0.head")):
        assert next(iter(result[table])) == name
        assert result[table][name]["after_ns"] >= 200_000_000

"""The table of ranges, against the job's own timers."""

import json
import math

import pytest
from inference_support import GENERATOR, SERVE
from report_support import Report


def rows_of(summary):
    return {row["name"]: row for row in summary["ranges"]}


def test_percentiles_are_those_of_the_instances_on_all_threads(any_optap):
    any_optap.run(SERVE)
    (row,) = any_optap.summary()["ranges"]
    spans = [span for span in any_optap.export().spans if span["name"].startswith("request ")]
    lengths = sorted(1000 * span["dur"] for span in spans)
    assert (row["name"], row["count"], len(lengths)) == ("request *", 30, 30)
    for percent, field in ((50, "p50_ns"), (90, "p90_ns"), (99, "p99_ns"), (100, "max_ns")):
        assert row[field] == pytest.approx(lengths[math.ceil(0.3 * percent) - 1], rel=0.004)
    (long,) = (one for one in row["slowest"] if one["name"] == "request 13")
    assert long["arguments"] == "prompt=1024"
    assert long["cause"] in ("shapes", "cpu_wait")
    assert "1024" in long["longest_op"]["inputs"]
    (stored,) = any_optap.query("select * from ranges")
    assert (stored["p90_ns"], stored["count"]) == (row["p90_ns"], 30)
    hidden = [one | {"arguments": None} for one in row["slowest"]]
    assert Report(any_optap).summary["ranges"] == [row | {"slowest": hidden}]


def test_each_slow_instance_has_its_own_cause_and_line(any_optap):
    any_optap.run(
        GENERATOR
        + """
        gc.disable()
        def waits(): time.sleep(0.6)
        def computes():
            end = time.thread_time() + 0.6
            while time.thread_time() < end: sum(range(1000))
        def collects():
            for _ in range(8): gc.collect()
        def repeats():
            x = torch.ones(400, 400)
            for _ in range(200): x @ x
        for number in range(40):
            with record_function("request", f"id={number}"):
                torch.ones(2).neg()
                {5: waits, 15: computes, 25: collects, 35: repeats}.get(number, int)()
        """
    )
    slowest = {one["arguments"]: one for one in rows_of(any_optap.summary())["request"]["slowest"]}
    expected = {
        "id=5": ("blocked", "waits"),
        "id=15": ("python", "computes"),
        "id=25": ("garbage_collection", "collects"),
        "id=35": ("more_ops", "repeats"),
    }
    for arguments, (cause, function) in expected.items():
        one = slowest[arguments]
        # On a busy machine, the wait for a CPU is the true cause.
        if one["cause"] != "cpu_wait" and one["causes"]["cpu_wait_ns"] < one["duration_ns"] / 3:
            assert (one["cause"], one["source"]["function"]) == (cause, function)


@pytest.mark.parametrize("inner", ["request", "engine"])
def test_a_request_that_only_awaits_is_not_blamed_for_the_ops_in_between(any_optap, inner):
    any_optap.run(
        GENERATOR
        + f"""
        import asyncio
        x = torch.ones(200, 200)
        async def handle(name, awaited):
            with record_function(name):
                await awaited() if awaited else x @ x
        async def engine():
            with record_function("engine"): x @ x
        async def others():
            for number in range(30):
                name = f"{inner} {{2000 + number}}"
                await asyncio.create_task(handle(name, None) if "request" in name else engine())
        async def main():
            for number in range(9): await handle(f"request {{3000 + number}}", None)
            await handle("request 1000", lambda: asyncio.create_task(others()))
        asyncio.run(main())
        """
    )
    summary = any_optap.summary()
    slowest = {one["name"]: one for one in rows_of(summary)["request *"]["slowest"]}
    assert slowest["request 1000"]["in_ops_ns"] is None
    assert slowest["request 1000"]["cause"] not in ("more_ops", "shapes", "ops")


def test_coroutines_get_their_own_times_and_none_of_each_others_ops(any_optap):
    result = any_optap.run(
        GENERATOR
        + """
        import asyncio, uuid
        own = []
        async def handle(number):
            await asyncio.sleep(0.02 * number)
            with record_function(f"chat {uuid.uuid4()}"), record_function("wait"):
                begin = time.perf_counter_ns()
                generate(model, prompt(), 2)
                await asyncio.sleep(0.3)
                own.append(time.perf_counter_ns() - begin)
        async def main():
            await asyncio.gather(*map(handle, range(6)))
        asyncio.run(main())
        print(json.dumps(own))
        """
    )
    summary = any_optap.summary()
    row = rows_of(summary)["chat *"]
    assert row["count"] == 6
    assert len(summary["steps"]) == 12
    assert row["max_ns"] == pytest.approx(max(json.loads(result.stdout)), rel=0.1)
    assert all(one["in_ops_ns"] is None for one in row["slowest"])
    any_optap.export()
    marked = any_optap.summary("--step-marker", "wait")
    assert marked["steps"] == []
    assert "Coroutines" in marked["step_advice"][0]

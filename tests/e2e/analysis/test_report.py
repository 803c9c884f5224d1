"""The report, as headless Chromium shows it and as a user works it."""

import json
import re
from collections import Counter

import pytest
from browser import CONTROL
from conftest import PYTHONS
from gpu_support import build_library, cuda_job, use_standin
from report_support import Report
from support import E2E, NVIDIA_HEADERS, Optap, nanoseconds

JOB = E2E / "jobs/reported.py"
HOSTILE = [
    "</script><script>window.broken=1</script>",
    "<!--<script>",
    '"><img src=x onerror="window.broken=1">',
    "{{data}} ${x} &amp; \\",
    "__proto__",
]
UNITS = {"ns": 1, "µs": 1e3, "ms": 1e6, "s": 1e9}


def time_in(text):
    amount, unit = re.search(r"([\d.]+) (ns|µs|ms|s)\b", text).groups()
    return float(amount) * UNITS[unit]


def as_shown(time):
    return pytest.approx(time, rel=0.006)


def spans_in(timeline, *kinds):
    """Gives (begin, length, name, source) for the spans of these kinds."""
    names = timeline["names"]
    return [
        (begin, length, names[name], names[source])
        for _, begin, length, kind, name, _, source in timeline["spans"]
        if names[kind] in kinds
    ]


def line_of(text):
    return JOB.read_text().partition(text)[0].count("\n") + 1


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    optap = Optap(tmp_path_factory.mktemp("trained"), PYTHONS[0])
    optap.run([optap.python, JOB, *HOSTILE, "a\u202eb\x07"], "--memory")
    return Report(optap)


@pytest.fixture
def page(browser, trained):
    browser.open(trained.path)
    yield browser
    browser.check_quiet()


def test_it_holds_the_summary_and_leads_with_its_findings(page, trained):
    output = trained.optap("summary", trained.optap.capture, "--json", "--top", "200").stdout
    assert trained.summary == json.loads(output)
    findings = trained.summary["findings"]
    assert {"data_loader", "blocked"} <= {finding["kind"] for finding in findings}
    assert page.each("section", "it.id")[0] == "findings"
    for text, finding in zip(page.texts("#findings .finding"), findings, strict=True):
        assert finding["message"].replace("\u202e", "\\u202e").replace("\x07", "\\u0007") in text
        assert time_in(text.replace("a step", " ")) == as_shown(finding["per_step_ns"])
    assert any(place.startswith("reported.py:") for place in page.texts(".finding .place"))
    assert "left out" not in page.text("main")


def test_the_chart_tells_each_step(page, trained):
    box = page.box_of("#steps .chart")
    titles = [page.tip_at(box["x"] + 100 + 80 * step, box["y"] + 100)[0] for step in (0, 7, 11)]
    for title, index in zip(titles, (0, 7, 11), strict=True):
        step = trained.summary["steps"][index]
        assert title.startswith(f"Step #{step['number']}:")
        assert time_in(title) == as_shown(step["duration_ns"])


def test_the_flame_graph_is_the_folded_export(trained):
    flame, lines, own = trained.data["host_flame"], [()], Counter()
    for parent, name, _, time in flame["boxes"][1:]:
        lines.append((*lines[parent], flame["names"][name]))
        own[lines[-1]] = time
    assert +own == +Counter({tuple(parts): time for parts, time in trained.optap.folded(True)})


def test_the_flame_graph_zooms_and_highlights(page):
    def width_of(name):
        return page.box_of(".box", name)["width"]

    whole = width_of("all")
    assert width_of("enumerate(DataLoader)") < whole / 2
    page.click(".box", "enumerate(DataLoader)")
    assert width_of("enumerate(DataLoader)") == whole
    assert "checkpoint" not in page.texts(".box")
    page.click("#flame button", "Reset zoom")
    page.type("#flame input", "CHECKPOINT")
    assert page.texts(".box:not(.unmatched)") == ["checkpoint"]
    share = float(page.text("#flame [role=status]").partition("%")[0]) / 100
    assert share == pytest.approx(width_of("checkpoint") / whole, abs=0.002)
    assert "dataloader.py" not in page.text(".box")
    page.click("#flame button", "All frames")
    assert "__next__ (dataloader.py:" in page.text(".box")


def test_each_timeline_has_the_spans_of_its_step_in_the_kineto_export(trained):
    export, steps = trained.optap.export(), trained.summary["steps"]
    lengths = sorted(step["duration_ns"] for step in steps)
    assert trained.timelines["slowest"]["duration_ns"] == lengths[-1]
    assert trained.timelines["typical"]["duration_ns"] in lengths[5:7]
    for timeline in trained.timelines.values():
        begin, end = nanoseconds(*export.spans_named(f"ProfilerStep#{timeline['step']}"))
        times = [(span["name"], *nanoseconds(span)) for span in export.spans]
        expected = sorted((b - begin, e - b, name) for name, b, e in times if b < end and e > begin)
        found = sorted(span[:3] for span in spans_in(timeline, "step", "range", "op", "backward"))
        assert [span[1:] for span in found] == [span[1:] for span in expected]
        assert [span[0] for span in found] == pytest.approx([one[0] for one in expected], abs=4)


def test_a_finding_opens_its_worst_step_with_the_modules_python_and_states(page, trained):
    finding = next(one for one in trained.summary["findings"] if one["kind"] == "blocked")
    (worst,) = [one for one in trained.data["timelines"] if one["step"] == 7]
    assert finding["worst_step"] == 7
    page.click(".finding button", "Show its worst step, #7")
    assert "#7," in page.text("#timeline .choice [aria-pressed=true]")

    _, asleep, state, _ = max(spans_in(worst, "asleep"), key=lambda span: span[1])
    assert (state, asleep) == ("asleep: sleep", pytest.approx(3e9, rel=0.1))
    _, length, function, source = max(spans_in(worst, "Python"), key=lambda span: span[1])
    assert (function, length) == ("train", pytest.approx(3e9, rel=0.1))
    assert f"reported.py:{line_of('time.sleep(3)')} " in source
    modules = [name for _, _, name, _ in sorted(spans_in(worst, "module"))]
    assert modules[:4] == ["Sequential_0", "0", "1", "2"]
    assert [name for name in modules[4:] if name.isdigit()] == ["2", "1", "0"]


def test_the_timeline_zooms_pans_and_names_what_is_under_the_pointer(page, trained):
    def in_view():
        return time_in(page.text("#timeline [role=status]"))

    slowest = next(one for one in trained.timelines.values() if one["step"] == 7)
    (checkpoint,) = [one for one in slowest["spans"] if slowest["names"][one[4]] == "checkpoint"]
    index = trained.data["timelines"].index(slowest)
    page.click(f"#timeline .choice button:nth-child({index + 1})")
    assert in_view() == as_shown(slowest["duration_ns"])
    box = page.box_of("canvas")
    middle = (checkpoint[1] + checkpoint[2] / 2) / slowest["duration_ns"]
    x = box["x"] + box["width"] * middle
    y = next(
        box["y"] + down
        for down in range(56, 300, 12)
        if page.tip_at(x, box["y"] + down)[:1] == ["checkpoint"]
    )
    name, times, source = page.tip_at(x, y)
    assert (name, time_in(times)) == ("checkpoint", as_shown(checkpoint[2]))
    assert "reported.py:" in source

    page.click_at(x, y, count=2)
    assert in_view() == as_shown(min(checkpoint[2] * 1.1, slowest["duration_ns"]))
    before = in_view()
    page.mouse("Wheel", x, y, deltaX=0, deltaY=-50, modifiers=CONTROL)
    page.settle()
    assert in_view() < before * 0.7
    picture = page.each("canvas", "it.toDataURL()")
    page.mouse("Pressed", x, y, button="left")
    page.mouse("Moved", x + 200, y, button="left")
    page.mouse("Released", x + 200, y, button="left")
    assert page.each("canvas", "it.toDataURL()") != picture
    page.click("#timeline button", "Reset zoom")
    assert in_view() == as_shown(slowest["duration_ns"])


def test_tables_sort_by_value_and_filter(page, trained):
    ops = trained.summary["top_ops"]
    page.click("#totals .more")
    for descending in (True, False):
        page.click("#totals th button", "Calls")
        calls = [int(row[2].replace(",", "")) for row in page.rows("#totals")]
        assert calls == sorted((op["calls"] for op in ops), reverse=descending)
    page.click("#totals th button", "Self time")
    times = sorted((op["self_ns"] for op in ops), reverse=True)
    assert [time_in(row[1]) for row in page.rows("#totals")] == as_shown(times)
    page.type("#totals input", "ADDMM")
    names = {row[0] for row in page.rows("#totals")}
    assert names == {op["name"] for op in ops if "addmm" in op["name"].lower()}
    page.click("#totals button", "Shapes")
    assert any("[16, 32]" in row[1] and row[-2].endswith("FLOP/s") for row in page.rows("#totals"))


def test_memory_shows_the_peak_and_its_holder(page, trained):
    (process, curve), (peak,) = trained.data["memory"], trained.summary["memory"]
    assert (process["device"], curve["device"]) == (None, "cpu")
    assert max(one[1] for one in curve["bins"]) == peak["peak_bytes"]
    hoarding = [at for at, one in enumerate(curve["bins"]) if one[3] == 8 << 20]
    begin, end = (curve["begin_ns"] + at * curve["each_ns"] for at in (hoarding[0], hoarding[-1]))
    marks = dict(trained.data["step_marks"])
    assert marks[7] < begin < begin + 2.9e9 < end < marks[8]
    assert {one[3] for one in curve["bins"]} == {0, 8 << 20}
    holder = f"reported.py:{line_of('hoard')} (train)"
    assert page.rows("#memory")[0][:2] == [holder, "8.00 MiB"]
    assert page.texts("#memory .legend span")[0] == holder
    assert "#7" in page.each("#memory svg text", "it.textContent")
    page.click("#memory button", "Whole process")
    assert "resident memory" in page.text("#memory .note")


def test_names_stay_text(page):
    page.click("#totals .more")
    assert {*HOSTILE, "a\\u202eb\\u0007"} <= {row[0] for row in page.rows("#totals")}
    page.click("#totals button", "Lines")
    assert any(title.startswith(HOSTILE[0]) for title in page.each("#totals td", "it.title"))
    page.click("#flame button", "All frames")
    page.run(
        f"[...document.querySelectorAll('.box')].find(it => it.node.name == '{HOSTILE[2]}').click()"
    )
    box = page.box_of(".box", HOSTILE[2])
    assert page.tip_at(box["x"] + 9, box["y"] + 9)[0] == HOSTILE[2]
    assert HOSTILE[0] in page.text("h1")
    assert page.run("[window.broken, document.scripts.length, document.images.length]") == [
        None,
        2,
        0,
    ]


def test_the_policy_would_stop_a_script_that_got_in(browser, trained, tmp_path):
    planted = tmp_path / "planted.html"
    planted.write_text(
        trained.path.read_text().replace("<main>", "<script>broken=1</script><main>")
    )
    browser.open(planted)
    assert browser.run("window.broken") is None
    assert "Content Security Policy" in str(browser.seen("Log.entryAdded"))
    with pytest.raises(AssertionError, match="TrustedHTML"):
        browser.run("document.body.innerHTML = '<b>'")


def test_it_follows_the_colour_scheme_and_fits_a_phone(browser, trained):
    def looks():
        (color,) = browser.each("#steps", "getComputedStyle(it).backgroundColor")
        return int(re.search(r"\d+", color)[0]) < 128, browser.each("canvas", "it.toDataURL()")

    browser.open(trained.path, "dark", width=400)
    is_dark, picture = looks()
    assert is_dark
    assert browser.run("document.documentElement.scrollWidth") == 400
    browser.click("#theme")
    assert not looks()[0]
    assert looks()[1] != picture
    browser.check_quiet()


def test_nothing_is_replaced_without_force(trained):
    optap, kept = trained.optap, trained.optap.folder / "kept.html"
    kept.write_text("mine")
    assert "--force" in optap("report", optap.capture, "-o", kept, status=1).stderr
    optap("report", "nowhere", "-o", kept, "--force", status=1)
    assert kept.read_text() == "mine"
    assert "is a folder" in optap("report", optap.capture, "-o", "cap", "--force", status=1).stderr
    assert "--output" in optap("report", optap.capture, status=2).stderr
    optap("report", optap.capture, "-o", "new/folder/report.html")
    assert (optap.folder / "new/folder/report.html").read_bytes() == trained.path.read_bytes()


def test_an_execution_trace_alone_is_refused(any_optap, trained):
    trained.optap("convert", trained.optap.capture, "--to", "et", "-o", any_optap.folder)
    assert "no times" in any_optap("report", "rank-0.json", "-o", "out.html", status=1).stderr
    assert not (any_optap.folder / "out.html").exists()


def test_a_kineto_file_gets_a_report_too(any_optap, browser, trained):
    trained.optap("convert", trained.optap.capture, "--to", "kineto", "-o", any_optap.folder)
    any_optap.capture = any_optap.folder / "rank-0.pt.trace.json"
    report = Report(any_optap)
    assert len(report.timelines["slowest"]["spans"]) >= len(trained.timelines["slowest"]["spans"])
    browser.open(report.path)
    assert "checkpoint" in browser.texts(".box")
    assert not {"null", "undefined", "NaN"} & set(re.findall(r"\w+", browser.text("main")))
    browser.check_quiet()


RANGES = """
    #include <nvtx3/nvToolsExt.h>
    extern "C" void push(const char* name) { nvtxRangePushA(name); }
    extern "C" void pop() { nvtxRangePop(); }
"""
FLOOD = """
    nvtx = ctypes.CDLL("./ranges.so")
    def span(name):
        nvtx.push(name.encode()), nvtx.pop()
    for step in range(3000):
        if step == 2000:
            for number in range(25000):
                span(f"{number}" + "<" * (4000 if number < 300 else 40))
            run(*(f"k{number}" + "<" * 4000 for number in range(300)))
            for _ in range(60):
                on_a_thread(lambda: span("on a thread")).join()
            nvtx.push(b"needle"), time.sleep(2), nvtx.pop()
        span("end")
"""


@pytest.mark.slow
def test_a_flood_of_steps_spans_and_long_names_is_thinned_and_says_so(any_optap, browser):
    build_library(any_optap, "ranges.so", RANGES, "-isystem", NVIDIA_HEADERS)
    use_standin(any_optap)
    any_optap.run(cuda_job(FLOOD), "--nvtx", "--step-marker", "end")
    report = Report(any_optap)
    assert 1_000_000 < report.path.stat().st_size < 5_000_000

    groups, slowest = report.data["step_groups"], report.timelines["slowest"]
    steps = any_optap.summary()["steps"]
    assert sum(group["count"] for group in groups) == len(steps) > 2990
    assert max(group["most_ns"] for group in groups) == max(step["duration_ns"] for step in steps)
    assert "needle" in slowest["names"]
    assert len(slowest["spans"]) + slowest["left_out"] > 25000 - report.summary["dropped_ops"]

    browser.open(report.path)
    browser.click("#timeline button", "Slowest")
    assert f"{slowest['left_out']:,} spans of up to" in browser.text("#timeline .note")
    assert "on further tracks are left out" in browser.text("#timeline .note")
    assert "Each column stands for 8 steps" in browser.text("#steps .note")
    assert "narrowest boxes are left out" in browser.text("#flame .note")
    assert "Only the top" in browser.text("#totals .note")
    assert "long texts" in browser.text("#run .note")
    assert browser.run("document.documentElement.scrollWidth") == 1280
    browser.check_quiet()


def test_a_run_with_nothing_in_it_says_why(any_optap, browser):
    any_optap.run(["true"])
    report = Report(any_optap)
    browser.open(report.path)
    assert report.summary["problems"][0]["message"] in browser.text("header .warning")
    browser.check_quiet()

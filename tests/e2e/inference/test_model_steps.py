"""Steps of jobs without an optimizer. docs/reference/steps.md states the rules."""

import json
import statistics

import pytest
from inference_support import GENERATOR, SERVE, forms, kinds_of_findings
from report_support import Report

# Each part leaves a range behind, so that one job can hold them all.
STYLES = {
    "back to back": ("m = mlp(); x = torch.ones(4, 8)\nfor _ in range(6): m(x)", 6),
    "one layer": ("m = nn.Linear(8, 8); x = torch.ones(4, 8)\nfor _ in range(6): m(x)", 6),
    "a loss module": (
        "m, loss = mlp(), nn.MSELoss(); x = torch.ones(4, 8)\nfor _ in range(6): loss(m(x), x)",
        6,
    ),
    "two stages": ("a, b = mlp(), mlp(); x = torch.ones(4, 8)\nfor _ in range(6): b(a(x))", 6),
    "a loop inside": (
        """class Recurrent(nn.Module):
    def forward(self, x):
        for _ in range(5): x = x.tanh()
m = Recurrent(); x = torch.ones(3)
for _ in range(6): m(x)""",
        6,
    ),
    "a warm-up": (
        """m = mlp(); x = torch.ones(4, 8)
def warm_up():
    for _ in range(3): m(x)
warm_up()
with record_function("warmup"): m(x), m(x)
for _ in range(6): m(x)""",
        6,
    ),
    "a dataset's modules": (
        """change, m = mlp(), mlp()
class Data(torch.utils.data.Dataset):
    def __len__(self): return 24
    def __getitem__(self, index): return change(torch.ones(8))
for x in torch.utils.data.DataLoader(Data(), batch_size=4): m(x)""",
        6,
    ),
}


def test_each_call_of_the_outermost_model_is_one_step_however_it_is_called(any_optap):
    parts = [source for source, _ in STYLES.values()]
    any_optap.run(
        GENERATOR
        + f"""
        kept = []
        for number, source in enumerate({parts!r}):
            time.sleep(0.05)
            with record_function(f"style {{chr(97 + number)}}"):
                # The modules stay, so that none gets the address of an earlier one.
                kept.append(dict(globals()))
                exec(source, kept[-1])
        """
    )
    export = any_optap.export()
    steps = [node for node in export.nodes.values() if node["name"].startswith("ProfilerStep#")]
    found = {
        name: sum(f"style {chr(97 + number)}" in export.ancestors(step) for step in steps)
        for number, name in enumerate(STYLES)
    }
    assert found == {name: count for name, (_, count) in STYLES.items()}


@pytest.mark.parametrize("options", [(), ("--stacks", "none"), ("--no-direct-hooks",)])
def test_generation_has_a_prefill_and_then_decodes_and_no_idle_time(any_optap, options):
    any_optap.run(
        GENERATOR
        + """
        for length, batch in ((8, 1), (20, 3)):
            generate(model, prompt(length, batch), 5)
            time.sleep(1)
        """,
        *options,
    )
    summary = any_optap.summary()
    assert summary["step_source"] == "model"
    assert forms(summary) == [
        ("prefill", 1, 8, 1),
        ("decode", 1, 1, 4),
        ("prefill", 3, 60, 1),
        ("decode", 3, 3, 4),
    ]
    assert [step["number"] for step in summary["steps"]] == list(range(10))
    assert (
        max(step["duration_ns"] for step in summary["steps"]) < 1e9 <= summary["between_steps_ns"]
    )
    assert [(one["kind"], one["steps"]) for one in summary["step_kinds"]] == [
        ("prefill", 2),
        ("decode", 8),
    ]
    export = any_optap.export()
    sampled = [export.ancestors(node) for node in export.nodes_named("aten::argmax")]
    assert sampled == [[f"ProfilerStep#{number}"] for number in range(10)]


def test_the_figures_of_serving_agree_with_the_jobs_own_timer(any_optap):
    result = any_optap.run(
        GENERATOR
        + """
        model.head.register_forward_hook(lambda *_: time.sleep(0.02))
        ends = []
        for _ in range(3):
            tokens, cache = prompt(batch=2), {}
            ends.append([])
            for _ in range(8):
                tokens = model(tokens, cache).argmax(-1, keepdim=True)
                ends[-1].append(time.perf_counter_ns())
            time.sleep(0.2)
        print(json.dumps([b - a for one in ends for a, b in zip(one, one[1:])]))
        """
    )
    own, summary = json.loads(result.stdout), any_optap.summary()
    serving = summary["serving"]
    assert serving["time_per_token"]["p50_ns"] == pytest.approx(statistics.median(own), rel=0.05)
    decode = summary["step_kinds"][1]
    assert decode["tokens_per_second"] == pytest.approx(2e9 * len(own) / sum(own), rel=0.05)

    layers = {row["name"]: row for row in summary["top_layers"]}
    modules = {row["name"]: row["forward_ns"] for row in summary["top_modules"]}
    mlp = layers["layers.*.mlp"]
    assert (mlp["modules"], mlp["class"]) == (2, "Sequential")
    assert mlp["forward_ns"] == modules["layers.0.mlp"] + modules["layers.1.mlp"]
    assert mlp["forward_ns"] == mlp["prefill_ns"] + mlp["decode_ns"]
    assert mlp["prefill_ns"] > 0
    classes = {row["name"]: row["modules"] for row in summary["top_module_classes"]}
    assert (classes["Linear"], classes["Layer"]) == (7, 2)
    rows = any_optap.query("select kind, sum(tokens) as tokens from steps group by 1 order by 1")
    assert rows == [{"kind": "decode", "tokens": 42}, {"kind": "prefill", "tokens": 48}]


def test_an_encoder_that_is_called_directly_is_part_of_the_prefill(any_optap):
    any_optap.run(
        GENERATOR
        + """
        model.encoder = LanguageModel(2)
        for _ in range(3):
            model.encoder(prompt(30), {})
            time.sleep(0.02)
            generate(model, prompt(1), 3)
        """
    )
    assert forms(any_optap.summary()) == [("prefill", 1, 30, 1), ("decode", 1, 1, 2)] * 3


def test_a_recommender_generates_nothing_but_a_model_with_custom_attention_does(any_optap):
    any_optap.run(
        GENERATOR
        + """
        torch.library.define("engine::attention", "(Tensor x) -> Tensor")
        torch.library.impl("engine::attention", "cpu", torch.clone)
        ranker = nn.Sequential(nn.Embedding(50, 8), nn.Linear(8, 50))
        for _ in range(3): ranker(torch.arange(4)).topk(5)
        time.sleep(0.2)
        ranker[0].register_forward_hook(lambda module, ids, x: torch.ops.engine.attention(x))
        for _ in range(3): ranker(torch.arange(4)).argmax(-1)
        """
    )
    assert forms(any_optap.summary()) == [("forward", 4, 4, 3), ("decode", 4, 4, 3)]


def test_the_tokens_of_two_models_are_not_added_up(any_optap):
    job = """
        for one in (model, LanguageModel(2)) * 2:
            generate(one, prompt(), 3)
            time.sleep(0.02)
    """
    any_optap.run(GENERATOR + job)
    summary = any_optap.summary()
    assert (len(summary["steps"]), summary["serving"]) == (12, None)


def test_the_summary_says_that_it_leaves_out_other_workers(any_optap):
    result = any_optap.run(
        GENERATOR
        + """
        import os
        torch.set_num_threads(1)
        child = os.fork()
        generate(model, prompt(), 3)
        if child: os.waitpid(child, 0)
        """
    )
    assert [one["steps"] for one in any_optap.summary()["processes"]] == [3, 3]
    for text in (result.stderr, any_optap("summary", any_optap.capture).stdout):
        assert "leave out 3 recorded steps of 1 more" in text


def test_steps_train_or_evaluate_without_an_optimizer(any_optap):
    any_optap.run(
        GENERATOR
        + """
        m, x = mlp(), torch.ones(4, 8)
        for _ in range(3):
            with torch.enable_grad():
                m(x).sum().backward()
            for weight in m.parameters():
                weight -= weight.grad
        for _ in range(2):
            m(torch.ones(5, 8))
        """
    )
    assert forms(any_optap.summary()) == [("train", 4, None, 3), ("eval", 5, None, 2)]


def test_calls_before_an_optimizer_leave_the_numbers_of_its_steps_alone(any_optap):
    any_optap.run(
        GENERATOR
        + """
        generate(model, prompt(), 3)
        time.sleep(0.7)
        torch.set_grad_enabled(True)
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        for _ in range(2):
            for _ in range(4):
                model(prompt(6, 2), {}).sum().backward()
            optimizer.step()
        """,
        "--keep-last",
        "1h",
    )
    summary = any_optap.summary()
    assert (summary["step_source"], forms(summary)) == ("optimizer", [("train", 8, 48, 2)])
    assert [step["number"] for step in summary["steps"]] == [0, 1]


def test_an_optimizer_that_never_steps_hides_no_calls(any_optap):
    any_optap.run(
        GENERATOR
        + """
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        generate(model, prompt(), 3)
        generate(model, prompt(), 3)
        """
    )
    assert [form[0] for form in forms(any_optap.summary())] == ["prefill", "decode"] * 2


MARKED = (
    GENERATOR
    + """
        class Engine:
            def answer(self):
                generate(model, prompt(), 4)
        for _ in range(3):
            Engine().answer()
            time.sleep(0.01)
        """
)
MARKERS = {"answer": 3, "Engine.answer": 3, "job.py:answer": 3, "Layer": 24, "head": 12}


def test_a_function_or_a_module_is_a_marker_when_a_capture_is_read(any_optap):
    any_optap.run(MARKED)
    found = {name: any_optap.summary("--step-marker", name) for name in MARKERS}
    assert {name: len(summary["steps"]) for name, summary in found.items()} == MARKERS
    assert forms(found["answer"]) == [("mixed", 1, 11, 3)]
    assert "no_marker" in any_optap.summary("--step-marker", "other.py:answer")["kinds"]


@pytest.mark.parametrize("marker", ["Engine.answer", "Layer"])
def test_a_function_or_a_class_is_a_marker_for_the_job(any_optap, marker):
    any_optap.run(MARKED, "--step-marker", marker, "--start-step", "1", "--steps", "1")
    assert [step["number"] for step in any_optap.summary()["steps"]] == [1]


def test_a_function_that_begins_with_a_loop_is_one_step_for_each_call(any_optap):
    job = (
        GENERATOR
        + """
        tokens = prompt()
        for _ in range(3): generate(model, tokens, 4)
        """
    )
    any_optap.run(job, "--step-marker", "serve.py:generate")
    assert forms(any_optap.summary()) == [("mixed", 1, 11, 3)]


def test_a_function_whose_first_op_varies_is_one_step_for_each_call(any_optap):
    job = (
        GENERATOR
        + """
        def answer(number):
            if number % 4 == 0: torch.zeros(1)
            tokens = prompt()
            generate(model, tokens, 2)
        for number in range(8): answer(number)
        """
    )
    any_optap.run(job, "--step-marker", "answer")
    assert forms(any_optap.summary()) == [("mixed", 1, 9, 8)]


def test_a_function_that_begins_with_a_numbered_range_is_a_marker_for_a_reader(any_optap):
    any_optap.run([any_optap.python, SERVE, "--requests", "6"])
    assert forms(any_optap.summary("--step-marker", "handle")) == [("mixed", 1, 41, 6)]


def test_a_range_on_several_threads_at_once_gives_a_step_for_each_instance(any_optap):
    job = (
        GENERATOR
        + """
        together = threading.Barrier(3)
        def serve(seconds):
            for _ in range(4):
                with record_function("request"):
                    together.wait()
                    torch.ones(2).neg()
                    time.sleep(seconds)
                time.sleep(0.01)
        threads = [threading.Thread(target=serve, args=(0.01 * n,)) for n in range(3)]
        for thread in threads: thread.start()
        for thread in threads: thread.join()
        """
    )
    any_optap.run(job, "--step-marker", "request")
    summary, export = any_optap.summary(), any_optap.export()
    assert [step["number"] for step in summary["steps"]] == list(range(12))
    lengths = sorted(1000 * span["dur"] for span in export.spans_named("request"))
    assert sorted(step["duration_ns"] for step in summary["steps"]) == pytest.approx(lengths, abs=9)
    rows = any_optap.query("select step from ops where name = 'aten::neg' order by 1")
    assert [row["step"] for row in rows] == list(range(12))


@pytest.mark.parametrize(
    "loop",
    [
        "for n in range(8): [x.abs() for _ in range(n)], [x.neg().exp() for _ in range(12)]",
        "for _ in range(3): x.abs()\nfor _ in range(20): x.abs(), [x.neg() for _ in range(3)]",
        "torch.nn.ModuleList(torch.nn.Linear(2, 2) for _ in range(20))",
    ],
    ids=["layers", "set-up calls it too", "building a model"],
)
def test_no_op_is_suggested_that_would_give_false_steps(any_optap, loop):
    any_optap.run(f"import torch; x = torch.ones(2)\n{loop}")
    summary = any_optap.summary()
    assert summary["steps"] == []
    assert not any("aten::" in one for one in summary["step_advice"])


def test_a_slow_token_is_found_and_a_long_prompt_is_no_outlier(any_optap, browser):
    any_optap.run(
        GENERATOR
        + """
        def stream(number):
            if number == 27: time.sleep(1.5)
        calls = iter(range(999))
        model.head.register_forward_pre_hook(lambda *_: stream(next(calls)))
        for request in range(8):
            generate(model, prompt(1024 if request == 5 else 8), 10)
            time.sleep(0.2)
        """
    )
    summary = any_optap.summary()
    (blocked,) = (one for one in summary["findings"] if one["kind"] == "blocked")
    assert (blocked["worst_step"], blocked["source"]["function"]) == (27, "stream")
    assert all(50 not in one["steps"] for one in summary["findings"])
    assert kinds_of_findings(summary) <= {"blocked", "outlier_steps", "python"}
    report = Report(any_optap)
    assert report.timelines["prefill"]["step"] % 10 == 0
    browser.open(report.path)
    assert "Time per token" in browser.text("body")
    browser.check_quiet()


def test_diff_compares_like_with_like(any_optap):
    def record(name, batches, delay):
        any_optap.capture = any_optap.folder / name
        any_optap.run(
            GENERATOR
            + f"""
        def wait(module, inputs):
            batch, length = inputs[0].shape
            time.sleep(0.01 * batch + ({delay} if length > 1 else 0))
        model.register_forward_pre_hook(lambda *both: (torch.ones(1), wait(*both), None)[2])
        for batch in {batches}:
            generate(model, prompt(8, batch), 4)
        """
        )

    record("before", [1] * 8 + [4] * 4, 0)
    record("larger", [1] * 4 + [4] * 8, 0)
    record("slower", [1] * 8 + [4] * 4, 0.08)
    any_optap("diff", "before", "larger", "--fail-above", "50")
    changes = json.loads(
        any_optap("diff", "before", "slower", "--json", "--fail-above", "50", status=3).stdout
    )
    kinds = {one["kind"]: one["step"]["change_percent"] for one in changes["kinds"]}
    assert kinds["prefill"] > 100
    assert kinds["decode"] < 50
    assert changes["only_kind"] == "decode"

"""Real models, each trained under optap and under torch.profiler, and the two traces compared."""

from collections.abc import Callable
from dataclasses import replace

from resources import check_against_driver, kernel_table
from step import Step, job
from timeline import OPS, Timeline, Work
from tracers import Traced, trace

SHAPE = ("grid", "block", "registers per thread", "shared memory", "bytes")


def compare_work(step: Step, ours: list[Work], theirs: list[Work], shapes: bool = True) -> None:
    """Coarse differences first, since each would show again in the finer comparisons."""
    views: dict[str, Callable[[Work], object]] = {
        "work": lambda one: one.name,
        "work with its op": lambda one: (one.op, one.name),
    }
    if shapes:
        views["work with its shape"] = lambda one: ([one.args.get(key) for key in SHAPE], one.name)
    for what, view in views.items():
        before = len(step.failures)
        step.expect_same(what, map(view, ours), map(view, theirs))
        if what == "work" and len(step.failures) > before:
            return


def without_profilers_own_ops(
    ours: list[Work], theirs: list[Work], our_ops: set[str]
) -> tuple[list[Work], list[Work]]:
    """Compiled code opens some ranges only under torch.profiler. Work in those has no like op."""
    names = {one.name for one in theirs if one.op is not None and one.op not in our_ops}

    def blanked(work: list[Work]) -> list[Work]:
        return [replace(one, op=None) if one.name in names else one for one in work]

    return blanked(ours), blanked(theirs)


def train(step: Step, workload: str, is_compiled: bool = False) -> Traced:
    path = step.folder / "profiler.json"
    profiled = step.start("profiler", job("train_workload", workload, path))
    if is_compiled:
        profiled.wait()  # The second run then finds the kernels in the cache.
    traced = trace(step, job("train_workload", workload))
    step.expect_equal("the first loss", traced.answer["loss"], profiled.last_answer()["loss"])
    step.expect_equal("copies of libcupti", len(traced.answer["cuptis"]), 1)
    ours, theirs = traced.timeline.measured(), Timeline(path).measured()
    step.expect_none("work in no op", (one.name for one in ours if one.op is None))
    if is_compiled:
        our_ops = {op["name"] for op in traced.timeline.of(OPS)}
        ours, theirs = without_profilers_own_ops(ours, theirs, our_ops)
    compare_work(step, ours, theirs, shapes=not is_compiled)
    checked = traced.summary["gpu"]["launches_checked"]
    step.expect(checked > 0, "the launch callback saw no launch")
    step.notes.append(f"{len(ours)} compared; {checked} launches checked against the callback")
    return traced


def eager(step: Step) -> None:
    """small steps on two streams have torch.profiler's work, and the driver's resources"""
    check_against_driver(step, kernel_table(train(step, "eager").resources))


def transformer(step: Step) -> None:
    """a bf16 transformer with flash attention has torch.profiler's kernels, with the same ops"""
    work = train(step, "transformer").timeline.measured()
    step.expect(any("flash" in one.name for one in work), "no kernel of flash attention ran")


def convolution(step: Step) -> None:
    """a convolutional net has torch.profiler's kernels, with the same ops"""
    ops = {str(one.op) for one in train(step, "convolution").timeline.measured()}
    step.expect(any("convolution" in op for op in ops), f"no convolution ran, but {sorted(ops)}")


def reduce_overhead(step: Step) -> None:
    """the graphs of torch.compile's reduce-overhead have torch.profiler's kernels"""
    traced = train(step, "reduce_overhead", is_compiled=True)
    replays = {one.args["correlation"] for one in traced.timeline.measured() if one.is_in_graph}
    step.expect(len(replays) >= traced.answer["steps"], f"only {len(replays)} graphs were replayed")

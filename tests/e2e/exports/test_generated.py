"""Triton kernels: their sources and launches. Those for the CPU are in test_replay.py."""

import json
import shutil

import pytest
from gpu_support import GpuRun, compile_cubin, use_standin
from report_support import Report
from support import E2E, read_nodes, wait_until
from test_index_data import ranges_of, values_of


def sources_in(folder):
    return {
        path.name: path.read_text()
        for path in folder.rglob("c*")
        if path.suffix in (".py", ".cpp", ".h") and path.is_file()
    }


@pytest.mark.slow
def test_triton_sources_that_workers_compiled_outlive_the_cache(any_optap):
    job = json.loads(any_optap.run(E2E / "jobs/triton_workers.py", "--replay").stdout)
    export, resources = any_optap.export(), any_optap.folder / "out/et/rank-0_resources"
    assert len(job["sources"]) == 3
    assert sources_in(resources) == job["sources"]
    assert any_optap.summary()["kinds"] == set()

    lookup, relu = launches = [node for node in export.main.values() if node["kernel_backend"]]
    assert [node["kernel_file"] for node in launches] == job["launched"]
    assert all(f"def {node['name']}(" in job["sources"][node["kernel_file"]] for node in launches)
    assert lookup["inputs"]["shapes"][:3] == [[3], [10, 8], [3, 8]]
    assert values_of(resources, lookup) == {"0": [9, 0, 4]}

    # The lookup fills a new buffer for the product, whose result the second kernel changes.
    *_, filled, result = (
        one["outputs"]["values"][0] for one in export.nodes_named("empty_strided_cpu")
    )
    product = export.nodes_named("aten::mm")[-1]
    assert lookup["inputs"]["values"][2] == filled == product["inputs"]["values"][0]
    assert relu["inputs"]["values"][0] == result == product["outputs"]["values"][0]


LAUNCHES = E2E / "jobs/triton_launches.py"


@pytest.fixture(scope="module")
def cubin(tmp_path_factory):
    text = """
        extern "C" __global__ void triton_poi_0(float* x) { *x = 1; }
        extern "C" __global__ void triton_red_1(float* x) { *x = 2; }
    """
    return compile_cubin(tmp_path_factory.mktemp("cubin"), "kernels", text)


def prepare(optap, cubin):
    use_standin(optap)
    shutil.copy(cubin, optap.folder)
    optap.environment["TORCHINDUCTOR_COMPILE_THREADS"] = "1"


def launch(optap, cubin, commands, *options):
    """The run, and the job's answers."""
    prepare(optap, cubin)
    result = optap.run(LAUNCHES, *options, input="".join(f"{one}\n" for one in commands))
    shutil.rmtree(optap.environment["TORCHINDUCTOR_CACHE_DIR"])
    return GpuRun(optap, result), map(json.loads, result.stdout.splitlines())


@pytest.mark.slow
def test_gpu_kernels_are_joined_to_their_sources_by_name(any_optap, cubin, request):
    run, (job, state) = launch(any_optap, cubin, ["launch_all"])
    first, second, third = (source["file"] for source in job["sources"].values())
    assert state == {"as_torch_left_it": True, "gate": False}
    assert not [name for name in run.names("cpu_op") if name.startswith("triton")]
    for source in job["sources"].values():
        assert (run.resources / source["file"]).read_text() == source["text"]
    assert {
        row["name"]: (row["source"], row["candidate_sources"]) for row in run.kernel_table()
    } == {
        "triton_poi_0": (None, sorted([first, second])),
        "triton_red_1": (third, [third]),
    }
    assert [kernel.get("kernel_file") for kernel in run.of("kernel")] == [None] * 4 + [third] * 2

    browser = request.getfixturevalue("browser")
    browser.open(Report(any_optap).path)
    browser.click("#kernels tr", "triton_red_1")
    assert browser.texts("#kernels pre") == [job["sources"]["3"]["text"]]
    (kernel,) = [row for row in run.kernel_table() if row["name"] == "triton_red_1"]
    assert kernel["cubin"] in browser.text("#kernels dl")
    assert str(kernel["registers"]) in next(
        row for row in browser.rows("#kernels") if row[0] == "triton_red_1"
    )
    browser.click("#flame button", "GPU time")
    assert {"triton_poi_0", "triton_red_1"} <= set(browser.each(".box", "it.node.name"))
    browser.check_quiet()


def test_each_triton_launch_is_a_node_tied_to_its_kernel_and_cubin(optap, cubin):
    commands = ["launch_all", "fail", "launch_from_odd_files", "profile_a_launch", "launch_all"]
    run, (job, state, failure, _, profiled, after) = launch(optap, cubin, commands, "--replay")
    nodes = read_nodes(optap.folder / "out/et/rank-0.json")
    launches = [node for node in nodes.values() if node["kernel_backend"] == "triton"]
    assert len(launches) == 6 + 1 + 3 + 1 + 6
    assert failure == "the launch failed"
    assert profiled == ["triton_poi_0"]
    assert state == after == {"as_torch_left_it": False, "gate": False}

    for node, kernel in zip(launches[:6], run.of("kernel"), strict=False):
        source = job["sources"][nodes[node["ctrl_deps"]]["name"].removeprefix("kernel ")]
        assert node["kernel_file"] == kernel["kernel_file"] == source["file"]
        assert (run.resources / node["kernel_file"]).read_text() == source["text"]
        assert (node["id"], node["name"]) == (kernel["External id"], kernel["name"])
        assert (run.resources / kernel["cubin"]).read_bytes() == cubin.read_bytes()
        inputs = node["inputs"]
        assert inputs["values"][3:] == [6, 0.5, *["(4, 1, 1)"] * job["grid"], job["stream"]]
        assert inputs["types"][:3] == ["Tensor(long int)", "Tensor(float)", "Tensor(long int)"]
        assert inputs["shapes"][:3] == [[3], [3, 2], [3]]
        assert inputs["strides"][:3] == [[1], [1, 3], [1]]
        assert values_of(run.resources, node) == {"0": [4, 2, 7]}
        assert ranges_of(node) == {"0": [2, 7]}
    rows = [row["source"] for row in run.kernel_table() if row["name"] == "triton_poi_0"]
    assert sorted(rows) == sorted(job["sources"][mark]["file"] for mark in "12")

    # Whatever a job calls its files, they are plain files of the one folder.
    folder, *odd = (node["kernel_file"] for node in launches[7:10])
    assert [folder, *odd] == ["_._.txt", "kernels.json_.txt", "a___.py"]
    assert [(run.resources / name).read_text() for name in odd] == ["odd", "odd"]
    assert {path.name for path in run.resources.parent.iterdir()} == {
        "rank-0.json",
        run.resources.name,
    }
    assert "lacks 1 source file" in run.problems


@pytest.mark.parametrize("way", ["trigger", "attach"])
@pytest.mark.slow
def test_a_window_has_what_was_compiled_before_it_and_leaves_torch_as_it_was(any_optap, cubin, way):
    optap = any_optap
    prepare(optap, cubin)
    if way == "trigger":
        process = optap.start(LAUNCHES, "--paused")
        words = [optap.capture]
    else:
        process = optap.spawn(optap.job(LAUNCHES))
        words = [str(process.pid), "-o", optap.capture, "--no-gpu"]
    sources = json.loads(process.stdout.readline())["sources"].values()
    if way == "trigger":
        shutil.rmtree(optap.environment["TORCHINDUCTOR_CACHE_DIR"])

    def is_as_torch_left_it():
        print("launch_all", file=process.stdin, flush=True)
        return json.loads(process.stdout.readline())["as_torch_left_it"]

    def record(*options):
        """The launches of one round, and whether torch was left alone in every round."""
        when = ["--steps", "1", "--step-marker", "round"]
        window = optap.spawn([optap.command, way, *words, *when, *options])
        states = []
        wait_until(lambda: states.append(is_as_torch_left_it()) or window.poll() is not None)
        assert window.returncode == 0, window.stderr.read()
        windows.append(options)
        export = optap.export(*["--window", str(len(windows))] * (way == "trigger"))
        assert sources_in(resources).items() >= {(one["file"], one["text"]) for one in sources}
        return [node for node in export.main.values() if node["kernel_backend"]], all(states)

    windows, resources = [], optap.folder / "out/et/rank-0_resources"
    assert record() == ([], True)
    for _ in range(2):
        launches, left_alone = record("--replay")
        assert not left_alone
        assert [node["kernel_file"] for node in launches[::2]] == [one["file"] for one in sources]
        assert [values_of(resources, node) for node in launches] == [{"0": [4, 2, 7]}] * 6
        assert is_as_torch_left_it()

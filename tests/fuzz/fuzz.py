"""Runs the fuzzers, one at a time. Exits 1 if one finds anything.

Without --seconds, each runs its seeds, the inputs in found/, and a fixed row of changes to those:
coverage steers nothing, so every run tries the same inputs.
"""

import argparse
import gzip
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
NVCC = ROOT / ".venv/cuda-tools/nvidia/cu13/bin/nvcc"
# These also export and summarise what they read, which takes far longer.
BRIEF_RUNS = {"ring": 200, "capture": 100, "import": 100, "handshake": 100}
OTHER_BRIEF_RUNS = 2000
# The strings in these files are words that the inputs are likely to need.
VOCABULARY = {
    "import": ["formats/import/**/*.cpp", "tools/processor/collective_tracker.cpp"],
    "config": ["formats/kineto_config/config.cpp"],
    "messages": ["collector/host/rank_env.cpp"],
}


def write_seeds(program: Path, target: str, folder: Path) -> list[Path]:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    subprocess.run(
        [program, f"--target={target}", f"--seeds={HERE.parent}"], cwd=folder, check=True
    )
    if target == "cubin":
        options = ["-cubin", "-arch=sm_90", "-o", "kernels.cubin"]
        subprocess.run([NVCC, *options, ROOT / "tests/cubin/kernels.cu"], cwd=folder, check=True)
    for found in (HERE / "found").glob(f"{target}-*.gz"):
        (folder / found.stem).write_bytes(gzip.decompress(found.read_bytes()))
    return sorted(folder.iterdir())


def write_dictionary(target: str, path: Path) -> Path:
    files = (file for pattern in VOCABULARY.get(target, []) for file in ROOT.glob(pattern))
    words = {word for file in files for word in re.findall(r'"\w[\w :#.]{1,40}"', file.read_text())}
    path.write_text("".join(f"{word}\n" for word in sorted(words)) + '"-1"\n')
    return path


def fuzz(program: Path, target: str, seconds: int | None) -> bool:
    folder = program.parent / target
    seeds = write_seeds(program, target, folder / "seeds")
    options = [f"-seed_inputs={','.join(map(str, seeds))}", "-keep_seed=1", "-len_control=0"]
    if seconds is None:
        # libFuzzer runs the empty input first.
        kept = len(seeds) + 1
        runs = kept + BRIEF_RUNS.get(target, OTHER_BRIEF_RUNS)
        options += [f"--keep={kept}", f"-runs={runs}", "-seed=1", "-shuffle=0", "-entropic=0"]
        options += ["-use_cmp=0", "-use_memmem=0", "-detect_leaks=0"]
    else:
        (folder / "corpus").mkdir(exist_ok=True)
        dictionary = write_dictionary(target, folder / "dictionary")
        options += [f"-max_total_time={seconds}", "-timeout=120", f"-dict={dictionary}"]
        options += ["-entropic_scale_per_exec_time=1", str(folder / "corpus")]
    longest = max(seed.stat().st_size for seed in seeds)
    options += [f"-max_len={longest + 4096}", f"-artifact_prefix={folder}/", "-print_final_stats=1"]
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch, (folder / "log").open("w") as log:
        status = subprocess.run(
            [program, f"--target={target}", *options],
            cwd=scratch,
            env=os.environ | {"TMPDIR": scratch},
            stderr=log,
            check=False,
        ).returncode
    said = (folder / "log").read_text(errors="backslashreplace")
    if status != 0:
        print(re.sub(r"(?m)^#\d+\t.*\n", "", said), f"\n{target}: FAILED", flush=True)
        return False
    inputs, edges = re.findall(r"(?m)^#(\d+)\tDONE +cov: (\d+)", said)[-1]
    took = time.monotonic() - began
    print(f"{target}: {int(inputs):,} inputs in {took:.0f} s, {int(edges):,} edges", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("--seconds", type=int, help="for each target")
    parser.add_argument("targets", nargs="*")
    args = parser.parse_intermixed_args()
    program = args.program.resolve()
    known = subprocess.run([program], capture_output=True, text=True, check=True).stdout.split()
    if not set(args.targets) <= set(known):
        parser.error(f"the targets are {', '.join(known)}")
    results = [fuzz(program, target, args.seconds) for target in args.targets or known]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

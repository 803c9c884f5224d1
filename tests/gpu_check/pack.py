"""Gathers what check.py needs from the build into one folder, the kit, for a machine with a GPU."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
NVCC = ROOT / ".venv/cuda-tools/nvidia/cu13/bin/nvcc"
# optap finds its preload by this layout.
BUILT = ("tools/optap", "preload/liboptap_preload.so", "tests/gpu_check/libgpu_probe.so")
# A cubin runs on every GPU of its major version.
MAJORS = (8, 9, 10, 12)
SOURCES = {"": ROOT / "tests/cubin/kernels.cu", "spin_": ROOT / "tests/gpu_check/spin.cu"}
# These work only with the loader that they came with.
GLIBC = re.compile(r"lib(c|m|dl|rt|pthread)\.so")


def pack(kit: Path) -> None:
    for name in BUILT:
        (kit / name).parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(
            ["strip", "--strip-debug", ROOT / "build" / name, "-o", kit / name], check=True
        )
    (kit / "lib").mkdir(exist_ok=True)
    needed = subprocess.check_output(["ldd", kit / "tools/optap"], text=True)
    for name, path in re.findall(r"(\S+) => (/.*) \(", needed):
        if not GLIBC.match(name):
            shutil.copy(path, kit / "lib" / name)
    for major in MAJORS:
        for prefix, source in SOURCES.items():
            cubin = kit / f"{prefix}sm_{major}0.cubin"
            subprocess.run([NVCC, "-cubin", f"-arch=sm_{major}0", source, "-o", cubin], check=True)


if __name__ == "__main__":
    pack(Path(sys.argv[1]))

"""Compiles C++ programs against a torch."""

from support import E2E, ROOT

FLAGS = """
    import pathlib, torch
    root = pathlib.Path(torch.__file__).parent
    lib = (root / "lib/libtorch_cpu.so").resolve().parent
    # conda-forge keeps some headers with the libraries, and some with the Python package.
    print(f"-isystem{root}/include", f"-isystem{lib.parent}/include", sep="\\n")
    print(f"-L{lib}", f"-Wl,-rpath,{lib}", sep="\\n")
    print(f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}")
"""


def compile_program(optap, name, *more, folder=E2E / "programs"):
    flags = optap.untraced(FLAGS).stdout.splitlines()
    compiler = ["g++", "-std=c++20", "-DNDEBUG", "-w", f"-I{ROOT}", folder / f"{name}.cpp"]
    libraries = ["-ltorch_cpu", "-lc10", "-pthread", "-Wl,--allow-shlib-undefined"]
    optap.execute([*compiler, *more, *flags, *libraries, "-o", name])
    return [optap.folder / name]

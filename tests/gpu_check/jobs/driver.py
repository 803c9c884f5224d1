"""The CUDA driver through ctypes, so that a plain CUDA job needs no compiler where it runs."""

import ctypes
import os
from collections.abc import Callable
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path

COMPUTE_MAJOR = 75
MAX_DYNAMIC_SHARED = 8


class Driver:
    """The primary context of device 0, and one stream."""

    def __init__(self) -> None:
        self.library = ctypes.CDLL("libcuda.so.1")
        self.call("cuInit", 0)
        self.device = c_int(self.number("cuDeviceGet", 0))
        self.context = self.handle("cuDevicePrimaryCtxRetain", self.device)
        self.enter_thread()
        self.stream = self.handle("cuStreamCreate", 0)

    def call(self, name: str, *arguments: object) -> None:
        if status := getattr(self.library, name)(*arguments):
            raise OSError(f"{name} returned {status}")

    def number(self, name: str, *arguments: object) -> int:
        result = c_int()
        self.call(name, byref(result), *arguments)
        return result.value

    def handle(self, name: str, *arguments: object) -> c_void_p:
        result = c_void_p()
        self.call(name, byref(result), *arguments)
        return result

    def enter_thread(self) -> None:
        self.call("cuCtxSetCurrent", self.context)

    def kit_cubin(self, prefix: str = "") -> Path:
        """One of pack.py's sources, compiled for this device."""
        major = self.number("cuDeviceGetAttribute", COMPUTE_MAJOR, self.device)
        return Path(os.environ["GPU_CHECK_KIT"]) / f"{prefix}sm_{major}0.cubin"

    def load(self, cubin: Path | None = None) -> c_void_p:
        return self.handle("cuModuleLoadData", (cubin or self.kit_cubin()).read_bytes())

    def kernel(self, module: c_void_p, name: str, dynamic_shared: int = 0) -> c_void_p:
        kernel = self.handle("cuModuleGetFunction", module, name.encode())
        if dynamic_shared:
            self.call("cuFuncSetAttribute", kernel, MAX_DYNAMIC_SHARED, dynamic_shared)
        return kernel

    def launch(
        self,
        kernel: c_void_p,
        *values: c_void_p | c_int | c_uint64,
        blocks: int = 1,
        threads: int = 1,
        dynamic_shared: int = 0,
    ) -> None:
        pointers = (c_void_p * len(values))(*map(ctypes.addressof, values)) if values else None
        shape = (blocks, 1, 1, threads, 1, 1, dynamic_shared)
        self.call("cuLaunchKernel", kernel, *shape, self.stream, pointers, None)

    def zeros(self, size: int) -> c_void_p:
        memory = self.handle("cuMemAlloc_v2", c_size_t(size))
        self.call("cuMemsetD8_v2", memory, 0, c_size_t(size))
        return memory

    def graph_of(self, kernel: c_void_p, nodes: int) -> c_void_p:
        """Node N, from 1, has N blocks."""

        def body() -> None:
            for node in range(nodes):
                self.launch(kernel, blocks=node + 1)

        return self.capture(body)

    def capture(self, body: Callable[[], None]) -> c_void_p:
        self.call("cuStreamBeginCapture_v2", self.stream, 0)
        body()
        graph = c_void_p()
        self.call("cuStreamEndCapture", self.stream, byref(graph))
        return self.handle("cuGraphInstantiateWithFlags", graph, c_uint64(0))

    def set_standin_kernel_time(self, nanoseconds: int) -> None:
        """The stand-in runs no code, so it must be told how long a kernel takes."""
        if hasattr(self.library, "standin_set"):
            self.library.standin_set(b"kernel_ns=%d" % nanoseconds)

    def synchronize(self) -> None:
        self.call("cuCtxSynchronize")

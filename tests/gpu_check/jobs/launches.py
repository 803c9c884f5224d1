"""A plain CUDA program: a memset, two copies, and kernels that use each resource."""

import ctypes
from ctypes import c_int, c_size_t

from driver import Driver
from job import answer, mapped_cuptis

SIZE = 65536
ROUNDS = 20
# Each has a name, a demangled name, threads and dynamic shared memory.
KERNELS = (
    ("shared_4000", "shared_4000", 256, 0),
    ("dynamic_shared", "dynamic_shared", 128, 65536),
    ("spills", "spills", 768, 0),
    ("_ZN6shapes7reverseIdLi128EEEvPT_", "void shapes::reverse<double, 128>(double*)", 128, 0),
)

driver = Driver()
module = driver.load()
memory = driver.zeros(SIZE)
host = ctypes.create_string_buffer(SIZE)
driver.call("cuMemcpyHtoD_v2", memory, host, c_size_t(SIZE))
work: list[list[object]] = [["gpu_memset", SIZE], ["gpu_memcpy", SIZE]]
for name, demangled, threads, shared in KERNELS:
    kernel = driver.kernel(module, name, shared)
    values = (memory, c_int(1)) if name == "spills" else (memory,)
    for blocks in range(1, ROUNDS + 1):
        driver.launch(kernel, *values, blocks=blocks, threads=threads, dynamic_shared=shared)
        work.append([demangled, blocks, threads])
driver.synchronize()
driver.call("cuMemcpyDtoH_v2", host, memory, c_size_t(SIZE // 2))
work.append(["gpu_memcpy", SIZE // 2])
answer(work=work, cubin=str(driver.kit_cubin()), cuptis=mapped_cuptis())

"""The job behind the stored captures of GPU work. On the stand-in for CUDA:
`optap run --nvtx --stacks all --python-calls -- python gpu_job.py libnvtx3interop.so.1`.
"""

import ctypes
import struct
import sys

import standin

nvtx = ctypes.CDLL(sys.argv[1])
cuda = standin.Cuda()
cuda.load_bytes(b"the bytes of a module")
kernel = cuda.kernel("_Z3addPf", registers=40)
# This nvtxEventAttributes_t has category 7, the payload 0.5 and the message "mark".
name = ctypes.create_string_buffer(b"mark")
event = struct.pack("HHIiIiidiP", 3, 48, 7, 0, 0, 3, 0, 0.5, 1, ctypes.addressof(name))
nvtx.nvtxMarkEx(event)


def work():
    nvtx.nvtxRangePushA(b"range")
    cuda.launch(kernel, grid=(8, 1, 1))
    cuda.call("cuMemsetD8Async", cuda.allocate(64), 0, 64, None)
    nvtx.nvtxRangePop()


work()
cuda.set(untimed=1)
work()
cuda.synchronize()

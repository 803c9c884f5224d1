"""Real ops through torch's dispatcher, for a tenth of what `import torch` costs.

It loads libtorch alone, and runs no op to set up, so a job knows exactly how many it has run.
"""

import ctypes
import importlib.util
import os

PACKAGE = os.path.dirname(importlib.util.find_spec("torch").origin)
# As an extension module would, it depends on libtorch_cpu and starts after it.
library = ctypes.PyDLL(f"{PACKAGE}/lib/libshm.so")
MUL = library["_ZN2at4_ops11mul__Tensor4callERNS_6TensorERKS2_"]
MULTIPLY = library["_ZN2at4_ops16multiply__Tensor4callERNS_6TensorERKS2_"]


def tensor_over(number):
    handle, one, zero = ctypes.c_void_p(), ctypes.c_int64(1), ctypes.c_int64(0)
    shape = (one, ctypes.byref(one), ctypes.byref(one), zero)
    kind = (library.aoti_torch_dtype_int64(), library.aoti_torch_device_type_cpu(), -1)
    make = library.aoti_torch_create_tensor_from_blob
    assert make(ctypes.byref(number), *shape, *kind, ctypes.byref(handle)) == 0
    return handle


class Power:
    """A tensor that holds 3 to the power of the calls so far, modulo 2**64."""

    def __init__(self):
        self.numbers = ctypes.c_uint64(1), ctypes.c_uint64(3)
        self.tensors = [tensor_over(number) for number in self.numbers]

    def mul(self, times=1):
        """One op each time: aten::mul_."""
        for _ in range(times):
            MUL(*self.tensors)
        return self.numbers[0].value

    def multiply(self):
        """Two ops: aten::multiply_, and aten::mul_ inside it."""
        MULTIPLY(*self.tensors)
        return self.numbers[0].value

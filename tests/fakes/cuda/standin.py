"""Runs jobs on stand-ins for NVIDIA's driver and CUPTI, where there is no GPU.

The target `test_helpers` builds them into build/tests/fakes/cuda/:

    driver/libcuda.so.1      the driver API; a program linked to it also runs on the real one
    12/libcupti.so.12        CUPTI 12.4, and 13/libcupti.so.13, CUPTI 13.0
    12/libjob_profiler.so    a job's own profiler, and likewise in 13/

Start the job, traced or not, with the variables of `environment()`. In a Python job:

    import standin
    cuda = standin.Cuda()                      # cuInit, and a context on device 0
    kernel = cuda.kernel("_Z3addPf", registers=40)
    cuda.launch(kernel, grid=(8, 1, 1))        # cudaLaunchKernel, with cuLaunchKernel inside
    cuda.synchronize()
    cuda.call("cuMemsetD8Async", cuda.allocate(64), 0, 64, None)    # any driver function

Kernels take time and compute nothing. A client that breaks a rule of CUPTI is aborted with
"cuda stand-in: FUNCTION: RULE". The rules that only a tracer must keep do not bind calls from
libjob_profiler.so.

Settings go to `environment()`, which puts them in CUDA_STANDIN, or to `set()` in the job:

    devices=N           how many H100s there are; `describe()` makes one something else
    kernel_ns=N         how long the kernels launched from now on take (2000)
    init_ms=N           how long cuInit goes on after InitializeInjection
    disable_ms=N        how long cuptiActivityDisable takes
    lazy=1              a module is announced inside its first launch
    correlation=N       the next correlation id; ids wrap at 32 bits
    clock_step=N        nanoseconds added to CUPTI's clock
    cupti_version=N     what cuptiGetVersion claims, and whose faults CUPTI has (see below)
    pool_records=N      a buffer of the device's pool holds N records and is used once a session;
                        past the pool's limit, GPU work has no times
    pool_stays_spent=1  a new session does not empty that pool
    ctypes_profiler=1   calls through ctypes are those of a job's own profiler
    subscribed=1        another tool has subscribed already
    shuffle=SEED        records and buffers arrive out of order
    buffer_records=N    a buffer is full after N records; an unreadable page follows the last
    worker_only=1       flushed buffers too come back on CUPTI's own thread
    fail=FUNCTION:N     the Nth call from now of a CUPTI or driver function fails; with 0, each
    log=PATH            appends the name of each call to a file
    drop=N, untimed=N, backwards=N, incomplete=N, nameless=N
                        does that to the next N records of GPU work
    unknown=N           adds N records of a kind that nobody asked for

`get()` also reads the counts: injections, flushes, pending and delivered (records), kinds (that
are enabled), subscribers, pool_buffers (in use), pool_limit, and completion_ns (processor time in
the client's completion callback).

It has these faults, which NVIDIA or CUPTI's users report:

    every release       work that is unfinished when its kind is disabled stays in CUPTI, and ends
                        at the next enable
    130000              disabling the kernel kind may deadlock, so that aborts a tracer
    before 130101       once the kernel kind has been enabled twice, a graph's launch and work have
                        the id of the call before
    before 130303       a timestamp callback that comes after a session does not apply to GPU work
"""

import contextlib
import ctypes
import os
import time
from ctypes import byref, c_char_p, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILT = HERE.parents[2] / "build/tests/fakes/cuda"
DRIVER = BUILT / "driver/libcuda.so.1"

# The values of NVIDIA's enumerations.
KINDS = {
    "memcpy": 1,
    "memset": 2,
    "driver": 4,
    "runtime": 5,
    "context": 9,
    "kernel": 10,
    "peer_copy": 22,
    "event": 36,
    "sync": 38,
}
RUNTIME_CALLS = {
    "cudaGetLastError": 10,
    "cudaSetDevice": 16,
    "cudaGetDevice": 17,
    "cudaMemcpyAsync": 41,
    "cudaMemsetAsync": 51,
    "cudaStreamSynchronize": 131,
    "cudaEventCreateWithFlags": 134,
    "cudaEventRecord": 135,
    "cudaEventDestroy": 136,
    "cudaEventSynchronize": 137,
    "cudaStreamWaitEvent": 147,
    "cudaDeviceSynchronize": 165,
    "cudaLaunchKernel": 211,
    "cudaGraphLaunch": 311,
}
# By their names in a Kineto file's deviceProperties.
ATTRIBUTES = {
    "maxThreadsPerBlock": 1,
    "sharedMemPerBlock": 8,
    "warpSize": 10,
    "regsPerBlock": 12,
    "numSms": 16,
    "maxThreadsPerMultiprocessor": 39,
    "computeMajor": 75,
    "computeMinor": 76,
    "sharedMemPerMultiprocessor": 81,
    "regsPerMultiprocessor": 82,
    "sharedMemPerBlockOptin": 97,
}


def cupti(version):
    return BUILT / f"{version}/libcupti.so.{version}"


def settings_text(settings):
    return ",".join(f"{name}={value}" for name, value in settings.items())


def environment(version=13, **settings):
    """The variables that put a job on the stand-ins, and let it import this module."""

    def first(name, path):
        return {name: os.pathsep.join(filter(None, [str(path), os.environ.get(name)]))}

    return (
        first("LD_LIBRARY_PATH", DRIVER.parent)
        | first("PYTHONPATH", HERE)
        | {"OPTAP_CUPTI": str(cupti(version)), "CUDA_STANDIN": settings_text(settings)}
    )


class Activity(ctypes.Structure):
    """As in link.hpp. `kind` is one of KINDS, and times are nanoseconds on the clock of now()."""

    _fields_ = (
        *((name, c_uint64) for name in ("start", "end", "bytes", "graph_node", "event_sync")),
        ("name", c_char_p),
        *((name, c_uint32) for name in ("kind", "cbid", "correlation", "thread", "result")),
        *((name, c_uint32) for name in ("device", "context", "stream", "graph", "event")),
        *((name, c_uint32) for name in ("sync_type", "copy_kind", "source_kind", "target_kind")),
        *((name, c_uint32) for name in ("target_device", "target_context", "value", "registers")),
        *((name, c_uint32) for name in ("static_shared", "dynamic_shared", "local")),
        *((name, c_uint32 * 3) for name in ("grid", "block", "cluster")),
    )


class Cuda:
    """With start=False, describe the devices and then call start()."""

    def __init__(self, start=True):
        self.library = ctypes.CDLL("libcuda.so.1")
        self.library.standin_get.restype = ctypes.c_int64
        self.library.standin_now.restype = c_uint64
        self.library.standin_function.restype = c_void_p
        if start:
            self.start()

    def start(self):
        self.call("cuInit", 0)
        self.use_device(0)

    def call(self, function, *arguments):
        """Integers go as 64 bits, which suits parameters of either width."""
        wide = [c_uint64(value) if isinstance(value, int) else value for value in arguments]
        if error := getattr(self.library, function)(*wide):
            raise RuntimeError(f"{function}: error {error}")

    def make(self, function, *arguments):
        """Calls a function whose first parameter receives a handle."""
        handle = c_void_p()
        self.call(function, byref(handle), *arguments)
        return handle

    @contextlib.contextmanager
    def runtime(self, name, graph=None):
        """Nests the driver calls inside in a call of the CUDA runtime. None adds no such call."""
        if name:
            self.library.standin_enter_runtime(RUNTIME_CALLS[name], graph)
        try:
            yield
        finally:
            if name:
                self.library.standin_leave_runtime()

    def use_device(self, ordinal):
        """Gives this thread the device's context. Each new thread needs that."""
        context = self.make("cuDevicePrimaryCtxRetain", ordinal)
        self.call("cuCtxSetCurrent", context)
        return context

    def stream(self):
        return self.make("cuStreamCreate", 0)

    def event(self):
        return self.make("cuEventCreate", 0)

    def allocate(self, size):
        return self.make("cuMemAlloc_v2", size)

    def kernel(self, name, registers=32, static_shared=0, local=0):
        """A kernel of no module."""
        name = os.fsencode(name)
        return c_void_p(self.library.standin_function(name, registers, static_shared, local))

    def module(self, cubin):
        return self.make("cuModuleLoadData", Path(cubin).read_bytes())

    def function(self, module, name):
        return self.make("cuModuleGetFunction", module, name.encode())

    def load_bytes(self, image):
        """Announces any bytes as a cubin."""
        self.library.standin_load(image, c_size_t(len(image)))

    def launch(
        self, kernel, grid=(1, 1, 1), block=(128, 1, 1), shared=0, stream=None, runtime=True
    ):
        with self.runtime("cudaLaunchKernel" if runtime else None):
            self.call("cuLaunchKernel", kernel, *grid, *block, shared, stream, None, None)

    def capture(self, stream, body):
        """An executable graph of what body() puts on the stream."""
        self.call("cuStreamBeginCapture_v2", stream, 0)
        body()
        graph = c_void_p()
        self.call("cuStreamEndCapture", stream, byref(graph))
        return self.make("cuGraphInstantiateWithFlags", graph, 0)

    def launch_graph(self, graph, stream=None):
        with self.runtime("cudaGraphLaunch", graph):
            self.call("cuGraphLaunch", graph, stream)

    def synchronize(self):
        with self.runtime("cudaDeviceSynchronize"):
            self.call("cuCtxSynchronize")

    def set(self, **settings):
        self.library.standin_set(settings_text(settings).encode())

    def get(self, name):
        return self.library.standin_get(name.encode())

    def now(self):
        return self.library.standin_now()

    def describe(self, properties):
        """Takes an entry of a Kineto file's deviceProperties."""
        ordinal, memory = properties["id"], c_size_t(properties["totalGlobalMem"])
        self.set(devices=max(self.get("devices"), ordinal + 1))
        self.library.standin_set_device(ordinal, properties["name"].encode(), memory)
        for name in ATTRIBUTES.keys() & properties.keys():
            self.library.standin_set_attribute(ordinal, ATTRIBUTES[name], properties[name])

    def replay(self, activities):
        """Hands a list of Activity to CUPTI as it is, without callbacks."""
        array = (Activity * len(activities))(*activities)
        # CUPTI reads the names as late as the flush at exit.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(array))
        self.library.standin_replay(array, c_size_t(len(array)))

    def wait_for_flush(self):
        """Returns once the client has got every record so far by flushes of its own."""
        self.wait_for(pending=0)

    def wait_for(self, **counts):
        """Returns once `get()` gives these."""
        while any(self.get(name) != count for name, count in counts.items()):
            time.sleep(0.005)

    def fail_fatally(self):
        self.library.standin_fail_fatally()


class JobProfiler:
    """Uses CUPTI as torch.profiler does: the older kind subscribes, and the newer does not."""

    def __init__(self, version, subscribes):
        self.library = ctypes.CDLL(str(cupti(version).with_name("libjob_profiler.so")))
        self.subscribes = subscribes

    def start(self):
        """CUPTI's first error, or 0."""
        return self.library.job_profiler_start(int(self.subscribes))

    def stop(self):
        """How many kernels it saw, or -1 if it got records that it had not asked for."""
        return self.library.job_profiler_stop()

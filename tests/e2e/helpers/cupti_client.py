"""A CUPTI client in Python, for jobs that test the stand-in itself."""

import ctypes
import os
import struct
import threading
from collections import namedtuple
from ctypes import CFUNCTYPE, POINTER, byref, c_int, c_size_t, c_void_p

import standin

cupti = ctypes.CDLL(os.environ["OPTAP_CUPTI"])
Callback = CFUNCTYPE(None, c_void_p, c_int, c_int, c_void_p)
Request = CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t))
Completion = CFUNCTYPE(None, c_void_p, c_int, c_void_p, c_size_t, c_size_t)
Kernel = namedtuple("Kernel", "name start end correlation name_address")
SIZE = 1 << 16
FORCED = 1
RESOURCE, MODULE_LOADED = 3, 6


def read(form, address):
    return struct.unpack(form, ctypes.string_at(address, struct.calcsize(form)))


def walk(library, buffer, size):
    """The address of each record, and the status that ends the walk."""
    record, found = c_void_p(), []
    arguments = c_void_p(buffer), c_size_t(size), byref(record)
    while not (status := library.cuptiActivityGetNextRecord(*arguments)):
        found.append(record.value)
    return found, status


def kind_of(record):
    names = {value: name for name, value in standin.KINDS.items()}
    return names.get(read("I", record)[0], "unknown")


class Client:
    """A job replaces memory(), on_callback() or on_buffer() to have it behave otherwise."""

    def __init__(self):
        self.handle = c_void_p()
        self.buffers, self.kernels, self.kinds, self.statuses = [], [], [], []
        self.threads, self.completed_on = set(), set()
        self.callback = Callback(lambda *arguments: self.on_callback(*arguments[1:]))
        self.request = Request(self.lend)
        self.completion = Completion(lambda *arguments: self.on_buffer(*arguments[2::2]))

    def subscribe(self):
        return cupti.cuptiSubscribe(byref(self.handle), self.callback, None)

    def register(self):
        return cupti.cuptiActivityRegisterCallbacks(self.request, self.completion)

    def enable(self, *kinds):
        for kind in kinds:
            cupti.cuptiActivityEnable(standin.KINDS[kind])

    def start(self, *kinds):
        self.subscribe()
        self.register()
        self.enable(*kinds or ["kernel"])

    def listen(self, domain, cbid):
        cupti.cuptiEnableCallback(1, self.handle, domain, cbid)

    def set_attribute(self, attribute, value):
        cupti.cuptiActivitySetAttribute(
            attribute, byref(c_size_t(ctypes.sizeof(value))), byref(value)
        )

    def memory(self):
        self.buffers.append(ctypes.create_string_buffer(b"dirty", SIZE))
        return ctypes.addressof(self.buffers[-1])

    def lend(self, buffer, size, max_records):
        buffer[0], size[0], max_records[0] = self.memory(), SIZE, 0

    def on_callback(self, domain, cbid, data):
        pass

    def on_buffer(self, buffer, size):
        records, status = walk(cupti, buffer, size)
        self.statuses.append(status)
        self.completed_on.add(threading.get_native_id())
        for record in records:
            self.kinds.append(kind := kind_of(record))
            if kind == "kernel":
                start, end, correlation, name = read("16xQQ60xI8xP", record)
                text = ctypes.string_at(name) if name else None
                self.kernels.append(Kernel(text, start, end, correlation, name))
            elif kind in ("runtime", "driver"):
                self.threads.add(read("28xI", record)[0])

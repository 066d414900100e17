"""The CUDA driver of a Jetson that is not here. Memory is the host's, and work is done at once."""

import ctypes
import time
from types import SimpleNamespace

from cuda.bindings import driver as real

OK = real.CUresult.CUDA_SUCCESS


class Driver:
    def __init__(self):
        self.buffers, self.pinned, self.captures = {}, set(), 0
        self.multiprocessors, self.integrated = 16, 1
        self.before_free = lambda address: None
        self._captured = None

    is_capturing = property(lambda self: self._captured is not None)

    def memory_at(self, address):
        return self.buffers[address]

    def is_pinned(self, address):
        return address in self.pinned

    def __getattr__(self, name):
        """Enums are the real ones, and a call that only orders or releases work succeeds."""
        found = getattr(real, name)
        return (lambda *_: (OK, 1)) if name.startswith("cu") else found

    def do(self, work):
        if self._captured is None:
            work()
        else:
            self._captured.append(work)
        return (OK,)

    def cuDeviceGetName(self, *_):
        return OK, b"Orin\0"

    def cuDeviceGetAttribute(self, attribute, _):
        values = {
            "INTEGRATED": self.integrated,
            "COUNT": self.multiprocessors,
            "MAJOR": 8,
            "MINOR": 7,
        }
        return OK, values[attribute.name.rpartition("_")[2]]

    def cuMemAlloc(self, size):
        buffer = ctypes.create_string_buffer(size)
        self.buffers[ctypes.addressof(buffer)] = buffer
        return OK, ctypes.addressof(buffer)

    def cuMemHostAlloc(self, size, _):
        _, address = self.cuMemAlloc(size)
        self.pinned.add(address)
        return OK, address

    def cuMemHostGetDevicePointer(self, address, _):
        return OK, address

    def cuMemFree(self, address):
        self.before_free(address)
        del self.buffers[address]
        self.pinned.discard(address)

    cuMemFreeHost = cuMemFree

    def cuMemcpyAsync(self, target, source, size, _):
        assert size <= len(self.buffers[target])
        return self.do(lambda: ctypes.memmove(target, source, size))

    cuMemcpyHtoDAsync = cuMemcpyAsync

    def cuEventCreate(self, _):
        return OK, SimpleNamespace()

    def cuEventRecordWithFlags(self, event, _, flags):
        assert bool(flags) == (self._captured is not None)
        return self.do(lambda: setattr(event, "time", time.perf_counter()))

    def cuEventElapsedTime(self, first, second):
        return OK, (second.time - first.time) * 1e3

    def cuStreamBeginCapture(self, *_):
        self._captured = []
        self.captures += 1
        return (OK,)

    def cuStreamEndCapture(self, _):
        graph, self._captured = self._captured, None
        return OK, graph

    def cuGraphInstantiate(self, graph, _):
        return OK, graph

    def cuGraphLaunch(self, graph, _):
        for work in graph:
            work()
        return (OK,)

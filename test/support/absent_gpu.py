"""The CUDA driver of a Jetson that is not here. Memory is the host's, and work is done at once."""

import ctypes
import threading
import time
from types import SimpleNamespace

from cuda.bindings import driver as real

OK = real.CUresult.CUDA_SUCCESS
NOT_READY = real.CUresult.CUDA_ERROR_NOT_READY
CONTEXT = "primary"
NEED_NO_CONTEXT = ("cuInit", "cuDriver", "cuDevice", "cuCtxPush", "cuCtxPop", "cuCtxSetCurrent")


class Contexts(threading.local):
    """Each thread has its own stack of current contexts, which starts empty."""

    def __init__(self):
        self.stack = []


class Driver:
    def __init__(self):
        self.buffers, self.pinned, self.captures = {}, set(), 0
        self.multiprocessors, self.integrated = 16, 1
        self.shares_addresses = 1
        self.before_free = lambda address: None
        self._captured = None
        self.contexts, self.retained = Contexts(), 0
        self.priorities = []  # of each stream that was made
        self.answers = []  # what the next queries of an event get, before it is done
        self.calls = None  # a list, to be given the name of each call

    def __getattribute__(self, name):
        """A call on a thread without a current context is a bug, even where none checks it."""
        try:
            found = super().__getattribute__(name)
        except AttributeError:  # enums are real, and a call that only orders or releases succeeds
            found = getattr(real, name)
            if name.startswith("cu"):
                found = lambda *_: (OK, 1)  # noqa: E731
        if not name.startswith("cu"):
            return found

        def call(*arguments):
            if not name.startswith(NEED_NO_CONTEXT):
                assert self.contexts.stack, f"{name} needs a current context"
                assert self.retained, f"{name} came after the context's last release"
            if self.calls is not None:
                self.calls.append(name)
            return found(*arguments)

        return call

    is_capturing = property(lambda self: self._captured is not None)

    def memory_at(self, address):
        return self.buffers[address]

    def is_pinned(self, address):
        return address in self.pinned

    def do(self, work):
        assert self.contexts.stack, "work needs a current context"
        if self._captured is None:
            work()
        else:
            self._captured.append(work)
        return (OK,)

    def cuDevicePrimaryCtxRetain(self, _):
        self.retained += 1
        return OK, CONTEXT

    def cuDevicePrimaryCtxRelease(self, _):
        assert self.retained
        self.retained -= 1
        return (OK,)

    def cuCtxPushCurrent(self, context):
        self.contexts.stack.append(context)
        return (OK,)

    def cuCtxPopCurrent(self):
        return OK, self.contexts.stack.pop()

    def cuCtxSetCurrent(self, context):
        self.contexts.stack[-1:] = [context]
        return (OK,)

    def cuCtxCreate(self, *arguments):
        """The new context is made current, and destroying it gives back the one before."""
        assert len(arguments) == (3 if self.CUDA_VERSION >= 13000 else 2)
        self.contexts.stack.append("another")
        return OK, "another"

    def cuCtxDestroy(self, context):
        assert self.contexts.stack.pop() == context != CONTEXT
        return (OK,)

    def cuCtxGetStreamPriorityRange(self):
        return OK, 0, -5

    def cuStreamCreateWithPriority(self, _, priority):
        self.priorities.append(priority)
        return OK, len(self.priorities)

    def cuEventQuery(self, _):
        return (self.answers.pop(0) if self.answers else OK,)

    def cuDeviceGetName(self, *_):
        return OK, b"Orin\0"

    def cuDeviceGetAttribute(self, attribute, _):
        values = {
            "INTEGRATED": self.integrated,
            "COUNT": self.multiprocessors,
            "MAJOR": 8,
            "MINOR": 7,
            "MEM": self.shares_addresses,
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

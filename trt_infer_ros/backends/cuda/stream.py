"""Streams, the events that time them, and the graphs that replay them."""

import ctypes
import time
from collections import deque
from collections.abc import Callable

from trt_infer_ros.backends.cuda.bindings import check, driver
from trt_infer_ros.backends.cuda.gpu import Gpu

SHORTEST_NAP_S = 30e-6
NAP_SHARE = 0.03  # of the time waited so far
FIRST_NAP_SHARE = 0.6  # of the shortest of the latest waits
WAITS_REMEMBERED = 16
PR_SET_TIMERSLACK = 29
TIMER_SLACK_NS = 1000


def shorten_timer_slack() -> None:
    """Makes this thread's naps exact. Linux would stretch each by 50 us."""
    ctypes.CDLL(None).prctl(PR_SET_TIMERSLACK, *map(ctypes.c_ulong, (TIMER_SLACK_NS, 0, 0, 0)))


class Event:
    """A point in a stream's work, which can be waited for and timed."""

    def __init__(self, gpu: Gpu, *, sleeps: bool = False) -> None:
        """`sleeps` makes `wait` give up the core instead of spinning on it."""
        self._cu = cu = driver()
        flags = int(cu.CUevent_flags.CU_EVENT_BLOCKING_SYNC) if sleeps else 0
        self.handle = gpu.own(check(cu.cuEventCreate(flags)), cu.cuEventDestroy)

    def wait(self) -> None:
        check(self._cu.cuEventSynchronize(self.handle))

    def ms_until(self, later: "Event") -> float:
        return check(self._cu.cuEventElapsedTime(self.handle, later.handle))


class PolledEvent(Event):
    """Waits in short naps: the driver's own wake-up takes 0.3 ms, and spinning takes the core."""

    def __init__(self, gpu: Gpu) -> None:
        """It shortens this thread's timer slack. Any other that waits must shorten its own."""
        super().__init__(gpu)
        shorten_timer_slack()
        self._waits_s = deque([0.0], maxlen=WAITS_REMEMBERED)

    def wait(self) -> None:
        start = time.perf_counter()
        not_ready = self._cu.CUresult.CUDA_ERROR_NOT_READY
        nap_s = FIRST_NAP_SHARE * min(self._waits_s)
        waited_s = 0.0
        while (result := self._cu.cuEventQuery(self.handle))[0] == not_ready:
            waited_s = time.perf_counter() - start  # it was not ready then, so this is not too long
            time.sleep(max(SHORTEST_NAP_S, NAP_SHARE * waited_s, nap_s))
            nap_s = 0.0
        self._waits_s.append(waited_s)
        check(result)


class Stream:
    """A queue of work that the GPU does in order. One thread at a time uses it."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._cu = cu = driver()
        self._capturing = False
        flags = int(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)
        # CUDA counts down: the lower number goes first.
        least, greatest = check(cu.cuCtxGetStreamPriorityRange())
        priority = max(least - gpu.urgency, greatest)
        handle = check(cu.cuStreamCreateWithPriority(flags, priority))
        self.handle = gpu.own(handle, cu.cuStreamDestroy)

    def record(self, event: Event) -> None:
        # A plain record inside a capture only orders work, and holds no time.
        flags = (
            int(self._cu.CUevent_record_flags.CU_EVENT_RECORD_EXTERNAL) if self._capturing else 0
        )
        check(self._cu.cuEventRecordWithFlags(event.handle, self.handle, flags))

    def follow(self, event: Event) -> None:
        """Holds this stream's later work until `event` has happened."""
        check(self._cu.cuStreamWaitEvent(self.handle, event.handle, 0))

    def upload(self, target: int, source: int, size: int) -> None:
        check(self._cu.cuMemcpyHtoDAsync(target, source, size, self.handle))

    def upload_rows(
        self, target: int, target_step: int, source: int, source_step: int, length: int, rows: int
    ) -> None:
        """`length` bytes of each row, from pinned memory."""
        if rows == 1:
            self.upload(target, source, length)
            return
        copy, kinds = self._cu.CUDA_MEMCPY2D(), self._cu.CUmemorytype
        copy.srcMemoryType, copy.dstMemoryType = (
            kinds.CU_MEMORYTYPE_HOST,
            kinds.CU_MEMORYTYPE_DEVICE,
        )
        copy.srcHost, copy.srcPitch = source, source_step
        copy.dstDevice, copy.dstPitch = target, target_step
        copy.WidthInBytes, copy.Height = length, rows
        check(self._cu.cuMemcpy2DAsync(copy, self.handle))

    def copy(self, target: int, source: int, size: int) -> None:
        """Copies between any two buffers that CUDA allocated."""
        check(self._cu.cuMemcpyAsync(target, source, size, self.handle))

    def wait(self) -> None:
        check(self._cu.cuStreamSynchronize(self.handle))

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        """Records what `work` enqueues as a CUDA graph; returns the function that replays it."""
        cu = self._cu
        # Thread-local, so that another device's thread may allocate meanwhile.
        mode = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        check(cu.cuStreamBeginCapture(self.handle, mode))
        self._capturing = True
        try:
            work()
        finally:
            self._capturing = False
            graph = self._gpu.own(check(cu.cuStreamEndCapture(self.handle)), cu.cuGraphDestroy)
        replay = self._gpu.own(check(cu.cuGraphInstantiate(graph, 0)), cu.cuGraphExecDestroy)
        return lambda: check(cu.cuGraphLaunch(replay, self.handle))

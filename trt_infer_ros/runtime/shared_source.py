"""A thread for each camera, which reads its frames from shared memory while they are offered."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from time import perf_counter

from trt_infer_ros.errors import FrameError
from trt_infer_ros.runtime.frame_reader import Arrival, FrameReader
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.runtime.processor import Processor
from trt_infer_ros.telemetry.stamps import delay_ms
from trt_infer_ros.transport.messages.image import CompressedFields, ImageFields
from trt_infer_ros.transport.route import Route
from trt_infer_ros.transport.shared.protocol import JPEG, MAX_HELD
from trt_infer_ros.transport.shared.reader import RingReader, SharedFrame

log = logging.getLogger(__name__)

POLL_S = 0.1
EAGER_POLL_S, EAGER_FOR_S = 0.005, 5.0  # after a camera has gone, since it is likely to return


class SharedSource(threading.Thread):
    """A source: whichever camera listens at `path`, one after another."""

    lossless = False

    def __init__(
        self,
        path: Path,
        reader: FrameReader,
        processor: Callable[[], Processor],
        route: Route,
        *,
        group: int | None = None,
        simulated_ns: Callable[[], int | None] = lambda: None,
    ) -> None:
        """`processor` gives the one that is running now; `simulated_ns` the time on /clock."""
        super().__init__(name=f"{reader.stats.camera} (shared)", daemon=True)
        self._path, self._group, self._simulated_ns = path, group, simulated_ns
        self._reader, self._stats, self._processor = reader, reader.stats, processor
        self.route = route
        self.error: Exception | None = None
        self.refusal: FrameError | None = None  # of the camera that is there now
        self.is_pinned = False  # whether the GPU can read the latest frame where it lies
        self._ring: RingReader | None = None
        self._refused_socket: tuple[int, ...] | None = None
        self._after_duplicate = False
        self._connections = 0
        self._stopping = threading.Event()
        self.start()

    @property
    def is_connected(self) -> bool:
        return self._ring is not None

    def close(self) -> None:
        self._stopping.set()
        if ring := self._ring:
            ring.interrupt()
        self.join()

    def run(self) -> None:
        try:
            for job in self:
                self._processor().offer(job)
                del job  # or its ring would stay mapped while this thread waits
        except Exception as error:
            log.exception("cannot receive %s any more", self.name)
            self.error = error

    def __iter__(self) -> Iterator[Job]:
        wait_s, eager_until = 0.0, 0.0
        while not self._stopping.wait(wait_s):
            socket = self._socket_identity()
            if socket != self._refused_socket:
                self.refusal = self._refused_socket = None
            try:
                if socket and not self.refusal and self._connect():
                    yield from self._read_until_gone()
            except FrameError as error:
                # Without its traceback, which holds the ring.
                self.refusal, self._refused_socket = error.with_traceback(None), socket
                self._refuse(error)
            except EOFError:
                eager_until = perf_counter() + EAGER_FOR_S * self.route.is_shared
            finally:
                self._disconnect()
            wait_s = EAGER_POLL_S if perf_counter() < eager_until else POLL_S

    def _socket_identity(self) -> tuple[int, ...] | None:
        try:
            file = self._path.lstat()
        except OSError:
            return None
        # A camera can create the file and change its mode and group within one tick of ctime.
        return file.st_ino, file.st_ctime_ns, file.st_mode, file.st_gid

    def _connect(self) -> bool:
        gpu = self._processor().gpu
        register = gpu.registered if gpu else None
        self._ring = RingReader.connect(self._path, group=self._group, register=register)
        self._connections += self.is_connected
        return self.is_connected

    def _disconnect(self) -> None:
        ring, self._ring = self._ring, None
        if ring:
            ring.close()
        if self.route.is_shared and not self._stopping.is_set():
            log.info("reading %s from DDS: its shared frames have ended", self._stats.camera)
            self._stats.loss.clear()
            self.route.leave_shared()

    def _read_until_gone(self) -> Iterator[Job]:
        while not self._stopping.is_set():
            yield from filter(None, [self._receive()])

    def _receive(self) -> Job | None:
        arrival = self._take(wait=True)
        # Decoding takes milliseconds, so it is spent only on the newest of a backlog.
        is_compressed = arrival and isinstance(arrival.message, CompressedFields)
        for _ in range(MAX_HELD if is_compressed else 0):
            assert arrival and arrival.lease
            try:
                newer = self._take(wait=False)
            except EOFError:  # the next call will find that too
                break
            except FrameError:
                self._stats.drop("stopped")
                arrival.lease.release()
                raise
            if newer is None:
                break
            self._stats.drop("superseded")
            arrival.lease.release()
            arrival = newer
        return self._reader(arrival, self._processor().settings) if arrival else None

    def _take(self, *, wait: bool) -> Arrival | None:
        assert self._ring
        try:
            frame = self._ring.receive(wait=wait)
        except FrameError as error:
            if error.reason != "bad_descriptor":
                raise
            self._refuse(error)
            return None
        return frame and self._arrival(frame)

    def _arrival(self, frame: SharedFrame) -> Arrival | None:
        image, now_ns, received_at = frame.image, time.time_ns(), perf_counter()
        if not self.route.is_shared:
            log.info("reading %s from shared memory", self._stats.camera)
        was_duplicate = self._after_duplicate
        self._after_duplicate = not self.route.admits(image.header, frame.sent_ns, shared=True)
        if self._after_duplicate:
            frame.lease.release()
            return None
        # While the ring was being pinned, DDS brought the frames that it skipped.
        self._stats.receive(missed=0 if was_duplicate else frame.missed)
        self.is_pinned = frame.device_address is not None
        stage_ms = {"take": 0.0}
        if (transport := delay_ms(frame.sent_ns, now_ns)) is not None:
            stage_ms["transport"] = transport
        message: ImageFields | CompressedFields = image
        if image.encoding == JPEG:
            message = CompressedFields(image.header, JPEG, image.data)
        simulated_ns = self._simulated_ns()
        clock = now_ns if simulated_ns is None else simulated_ns
        when = clock, received_at, simulated_ns is not None
        return Arrival(
            message, stage_ms, *when, frame.lease, frame.device_address, self._connections
        )

    def _refuse(self, error: FrameError) -> None:
        self._stats.receive()
        self._stats.reject(error.reason, error)

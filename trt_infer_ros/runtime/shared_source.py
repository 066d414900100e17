"""A thread for each topic, which reads its frames from shared memory while they are offered."""

import logging
import threading
import time
from pathlib import Path
from time import perf_counter

from trt_infer_ros.errors import FrameError
from trt_infer_ros.runtime.receiver import Arrival, Receiver
from trt_infer_ros.telemetry.stamps import delay_ms
from trt_infer_ros.transport.messages.image import CompressedFields, ImageFields
from trt_infer_ros.transport.route import Route
from trt_infer_ros.transport.shared.protocol import JPEG, MAX_HELD
from trt_infer_ros.transport.shared.reader import RingReader, SharedFrame

log = logging.getLogger(__name__)

POLL_S = 0.1
# After a camera has gone, since it is likely to return.
EAGER_POLL_S = 0.005
EAGER_FOR_S = 5.0


class SharedSource(threading.Thread):
    """Reads whichever camera listens at `path`, one after another.

    It does all that is slow: connecting, pinning, checking a new format, and decoding. For frames
    that need none of that, the receiver may have a device's thread read in its place.
    """

    def __init__(
        self, path: Path, receiver: Receiver, route: Route, *, group: int | None = None
    ) -> None:
        super().__init__(name=f"{receiver.arrivals.topic} (shared)", daemon=True)
        self.route = route
        self.error: Exception | None = None
        self.refusal: FrameError | None = None  # of the camera that is there now
        self.is_pinned = False  # whether the GPU can read the latest frame where it lies
        self._path = path
        self._group = group
        self._receiver = receiver
        self._arrivals = receiver.arrivals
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
        while self.is_alive():
            if ring := self._ring:
                ring.interrupt()
            self._receiver.hand_back()
            self.join(POLL_S)

    def run(self) -> None:
        try:
            self._follow_cameras()
        except Exception as error:
            log.exception("cannot receive %s any more", self.name)
            self.error = error

    def _follow_cameras(self) -> None:
        wait_s = 0.0
        eager_until = 0.0
        while not self._stopping.wait(wait_s):
            socket = self._socket_identity()
            if socket != self._refused_socket:
                self.refusal = None
                self._refused_socket = None
            try:
                if socket and not self.refusal:
                    self._read_until_gone()
            except FrameError as error:
                self.refusal = error.with_traceback(None)  # which holds the ring
                self._refused_socket = socket
                self._refuse(error)
            except EOFError:
                if self.route.is_shared:
                    eager_until = perf_counter() + EAGER_FOR_S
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

    def _disconnect(self) -> None:
        if ring := self._ring:
            self._ring = None
            ring.close()
        if self.route.is_shared and not self._stopping.is_set():
            log.info("reading %s from DDS: its shared frames have ended", self._arrivals.topic)
            self._arrivals.loss.clear()
            self.route.leave_shared()

    def _read_until_gone(self) -> None:
        ring = RingReader.connect(self._path, group=self._group, register=self._receiver.register)
        if not ring:
            return
        self._ring = ring
        self._connections += 1
        while not self._stopping.is_set():
            if self._receive(ring) and (wait := self._receiver.take_over(ring, self.route)):
                wait()

    def _receive(self, ring: RingReader) -> bool:
        """Whether the receiver was given the ring's latest frame."""
        arrival = self._take(ring, wait=True)
        if not arrival:
            return False
        self._receiver.receive(self._newest(ring, arrival))
        return True

    def _newest(self, ring: RingReader, arrival: Arrival) -> Arrival:
        for _ in range(MAX_HELD):
            assert arrival.lease
            if not self._receiver.wants_only_newest(arrival):
                break
            try:
                newer = self._take(ring, wait=False)
            except EOFError:  # the next call will find that too
                break
            except FrameError:
                self._receiver.skip("stopped")
                arrival.lease.release()
                raise
            if newer is None:
                break
            self._receiver.skip("superseded")
            arrival.lease.release()
            arrival = newer
        return arrival

    def _take(self, ring: RingReader, *, wait: bool) -> Arrival | None:
        try:
            frame = ring.receive(wait=wait)
        except FrameError as error:
            if error.reason != "bad_descriptor":
                raise
            self._refuse(error)
            return None
        return self._arrival(frame) if frame else None

    def _arrival(self, frame: SharedFrame) -> Arrival | None:
        image = frame.image
        now_ns = time.time_ns()
        received_at = perf_counter()
        if not self.route.is_shared:
            log.info("reading %s from shared memory", self._arrivals.topic)
        was_duplicate = self._after_duplicate
        self._after_duplicate = not self.route.admits(image.header, frame.sent_ns, shared=True)
        if self._after_duplicate:
            frame.lease.release()
            return None
        # While the ring was being pinned, DDS brought the frames that it skipped.
        self._arrivals.count(0 if was_duplicate else frame.missed)
        self.is_pinned = frame.device_address is not None
        stage_ms = {"take": 0.0}
        if (transport := delay_ms(frame.sent_ns, now_ns)) is not None:
            stage_ms["transport"] = transport
        message: ImageFields | CompressedFields = image
        if image.encoding == JPEG:
            message = CompressedFields(image.header, JPEG, image.data)
        return Arrival(
            message,
            stage_ms,
            now_ns,
            received_at,
            is_compressed=image.encoding == JPEG,
            lease=frame.lease,
            device_address=frame.device_address,
            sender=self._connections,
        )

    def _refuse(self, error: FrameError) -> None:
        self._arrivals.count()
        self._receiver.refuse(error)

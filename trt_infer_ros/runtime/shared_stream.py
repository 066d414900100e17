"""The hot path: shared frames of one format, read on the thread of the device that runs them."""

import threading
from collections.abc import Sequence
from functools import lru_cache
from time import perf_counter, time_ns
from typing import NamedTuple, Protocol

from trt_infer_ros.errors import FrameError
from trt_infer_ros.images.encodings import Encoding
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.region import Region
from trt_infer_ros.runtime.device import DeviceThread
from trt_infer_ros.runtime.frame_reader import FrameReader
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.runtime.lane import Lane
from trt_infer_ros.telemetry.stamps import CREDIBLE_DELAY_MS
from trt_infer_ros.telemetry.stats import Arrivals
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.route import Route
from trt_infer_ros.transport.shared.protocol import MAX_HELD
from trt_infer_ros.transport.shared.reader import Notice, RingReader

MOST_SLOTS = 256  # whose views are kept
FRESH_S = 0.001  # no newer frame can be waiting behind one that was sent this recently


class StreamFormat(NamedTuple):
    """All that is the same for each of a camera's frames, and has been checked once."""

    width: int
    height: int
    step: int
    encoding: Encoding

    @staticmethod
    def of(frame: Frame) -> "StreamFormat":
        """Cameras of one format get the very same object, so a device sees that they are alike."""
        return _shared_format(frame.width, frame.height, frame.step, frame.encoding)

    def view(self, data: memoryview) -> Frame:
        frame = Frame.from_buffer(
            data, width=self.width, height=self.height, step=self.step, encoding=self.encoding.name
        )
        return Frame(frame.pixels, self.encoding, frame.chroma)


_shared_format = lru_cache(maxsize=256)(StreamFormat)


class StreamCamera(Protocol):
    """What a stream needs of its camera."""

    index: int
    arrivals: Arrivals
    reader: FrameReader
    listener: DeviceThread | None

    def lanes_due(self, now: float) -> Sequence[Lane]: ...

    def offer(self, job: Job, lanes: Sequence[Lane]) -> None: ...

    def refuse(self, error: Exception, lanes: Sequence[Lane] | None = None) -> None: ...


class SharedStream:
    """Ends at the first message that is anything but another such frame, and leaves that unread."""

    def __init__(
        self,
        camera: StreamCamera,
        device: DeviceThread,
        ring: RingReader,
        route: Route,
        format: StreamFormat,
    ) -> None:
        self._camera = camera
        self._device = device
        self._ring = ring
        self._route = route
        self._format = format
        self._views: dict[int, Frame] = {}  # by their offset in the ring
        self._socket = ring.fileno()
        self._lock = threading.RLock()  # another thread may end it, and then close the ring
        self._has_ended = False
        self._ended = threading.Event()
        self._error: Exception | None = None
        device.listen(self._socket, self)

    def wait(self) -> None:
        self._ended.wait()
        if self._error:
            raise self._error

    def end(self) -> None:
        with self._lock:
            if not self._has_ended:
                self._has_ended = True
                self._device.stop_listening(self._socket)
                self._ended.set()

    def on_readable(self, busy_from: float, busy_until: float) -> None:
        with self._lock:
            if self._has_ended:
                return
            if self._route.has_other_publishers or self._camera.listener is not self._device:
                self.end()
                return
            try:
                for _ in range(MAX_HELD):
                    notice = self._ring.receive_alike()
                    if not notice:
                        self.end()
                        return
                    if self._take(notice, busy_from, busy_until):
                        return
            except BlockingIOError:  # that was the newest
                pass
            except Exception as error:
                self._error = error
                self.end()

    def _take(self, notice: Notice, busy_from: float, busy_until: float) -> bool:
        """Offers the frame to its lanes. Returns whether it is surely the newest."""
        offset, stamp_ns, sent_ns, frame_id, missed, lease, address = notice
        camera = self._camera
        now = received_at = perf_counter()
        clock_ns = time_ns()
        stage_ms = {"take": 0.0}
        transport_s = (clock_ns - sent_ns) / 1e9
        is_credible = 0 <= transport_s < CREDIBLE_DELAY_MS / 1e3
        if is_credible:
            sent_at = now - transport_s
            if sent_at < busy_until:  # it has waited for this thread, which is the node's time
                received_at = max(sent_at, busy_from)
                clock_ns -= round((now - received_at) * 1e9)
            stage_ms["transport"] = (received_at - sent_at) * 1e3
        is_newest = is_credible and transport_s < FRESH_S and received_at == now

        camera.arrivals.count(missed)
        lanes = camera.lanes_due(received_at)
        if not lanes:
            lease.release()
            return is_newest
        try:
            age_ms = camera.reader.age_ms(stamp_ns, clock_ns, stage_ms.get("transport", 0.0))
        except FrameError as error:
            lease.release()
            camera.refuse(error, lanes)
            return is_newest

        format = self._format
        view = self._views.get(offset) or self._view(offset)
        frame = Frame(view.pixels, format.encoding, view.chroma, lease, address, None, format)
        regions = [Region(frame, 0, 0, format.width, format.height)]
        header = Header(*divmod(stamp_ns, 1_000_000_000), frame_id)
        decode_s = perf_counter() - now
        stage_ms["decode"] = decode_s * 1e3
        queued_at = received_at + decode_s
        job = Job(camera.index, header, frame, received_at, queued_at, stage_ms, age_ms, regions)
        camera.offer(job, lanes)
        return is_newest

    def _view(self, offset: int) -> Frame:
        if len(self._views) >= MOST_SLOTS:
            self._views.clear()
        view = self._views[offset] = self._format.view(self._ring.bytes_alike(offset))
        return view

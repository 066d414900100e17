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
from trt_infer_ros.runtime.worker import Worker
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

    def view(self, data: memoryview, device_address: int | None) -> Frame:
        frame = Frame.from_buffer(
            data, width=self.width, height=self.height, step=self.step, encoding=self.encoding.name
        )
        return Frame(frame.pixels, self.encoding, frame.chroma, None, device_address, None, self)


_shared_format = lru_cache(maxsize=256)(StreamFormat)


class StreamCamera(Protocol):
    """What a stream needs of its camera."""

    index: int
    arrivals: Arrivals
    reader: FrameReader
    listener: DeviceThread | None
    sole_worker: Worker | None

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
        self._slots: dict[int, list[Region]] = {}  # what a device takes of each, by its offset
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
        """Gives the frame to its lanes. Returns whether it is surely the newest."""
        sequence, offset, stamp_ns, sent_ns, frame_id = notice
        camera = self._camera
        now = perf_counter()
        clock_ns = time_ns()
        sent_at = now - (clock_ns - sent_ns) / 1e9
        is_newest = busy_until <= sent_at <= now < sent_at + FRESH_S
        slot = self._slots.get(offset) or self._add_slot(offset)
        worker = camera.sole_worker
        if not (worker and is_newest and worker.launch_at_once(slot)):
            worker = None

        # With that worker, the device is running the frame from here on.
        missed, lease = self._ring.hold(sequence)
        camera.arrivals.count(missed)
        received_at = now
        stage_ms = {"take": 0.0}
        if 0 <= now - sent_at < CREDIBLE_DELAY_MS / 1e3:
            if sent_at < busy_until:  # it has waited for this thread, which is the node's time
                received_at = max(sent_at, busy_from)
                clock_ns -= round((now - received_at) * 1e9)
            stage_ms["transport"] = (received_at - sent_at) * 1e3
        view, _, _, width, height, _ = slot[0]
        address = view.device_address
        frame = Frame(view.pixels, view.encoding, view.chroma, lease, address, None, self._format)
        header = Header(*divmod(stamp_ns, 1_000_000_000), frame_id)
        regions = [Region(frame, 0, 0, width, height)]
        job = Job(camera.index, header, frame, received_at, received_at, stage_ms, None, regions)
        if worker:
            worker.adopt(job)
            job.age_on_arrival_ms = camera.reader.age_ms(job.header, clock_ns, stage_ms)
        else:
            self._offer(job, clock_ns, read_from=now)
        return is_newest

    def _offer(self, job: Job, clock_ns: int, read_from: float) -> None:
        camera = self._camera
        lanes = camera.lanes_due(job.received_at)
        if not lanes:
            job.finish()
            return
        job.age_on_arrival_ms = camera.reader.age_ms(job.header, clock_ns, job.stage_ms)
        try:
            camera.reader.check_age(job.age_on_arrival_ms)
        except FrameError as error:
            camera.refuse(error, lanes)
            job.finish()
            return
        decode_s = perf_counter() - read_from
        job.stage_ms["decode"] = decode_s * 1e3
        job.queued_at += decode_s
        camera.offer(job, lanes)

    def _add_slot(self, offset: int) -> list[Region]:
        if len(self._slots) >= MOST_SLOTS:
            self._slots.clear()
        frame = self._format.view(*self._ring.locate_alike(offset))
        self._slots[offset] = [Region.whole(frame)]
        return self._slots[offset]

"""Shared frames of one format, read on the thread of the device that runs them."""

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
from trt_infer_ros.runtime.direct import FRESH_S, DirectRun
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
FRAMES_BETWEEN_TRIES = 8  # at running directly, which most models never can
NEWEST_S = 0.002  # no newer frame can be waiting behind one that was sent this recently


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

    def view(self, data: memoryview, device_address: int) -> Frame:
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
    direct_lane: Lane | None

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
        self._pictures: dict[int, Region] = {}  # by their offset in the ring
        self._ring_address = ring.device_address or 0
        self._frames_until_try = 0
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
        self._device.wake()  # a direct run holds the lock until it sees that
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
                self._read(busy_from, busy_until)
            except BlockingIOError:  # there is no newer frame
                pass
            except Exception as error:
                self._error = error
                self.end()

    def _read(self, busy_from: float, busy_until: float) -> None:
        for _ in range(MAX_HELD):
            notice = self._ring.receive_alike(False)
            if not notice:
                self.end()
                return
            if self._camera.direct_lane and (direct := self._direct_run(notice, busy_until)):
                notice, busy_from, busy_until, is_unlike = direct.serve(notice, self._device)
                if is_unlike:
                    self.end()
            if not notice or self._offer(notice, busy_from, busy_until):
                return

    def _direct_run(self, notice: Notice, busy_until: float) -> DirectRun | None:
        if self._frames_until_try > 0:
            self._frames_until_try -= 1
            return None
        lane = self._camera.direct_lane
        waited_s = (time_ns() - notice[3]) / 1e9
        is_fresh = 0 <= waited_s < min(perf_counter() - busy_until, FRESH_S)
        if not (lane and is_fresh) or self._device.has_news:
            return None
        picture = self._picture_at(notice[1])
        direct = DirectRun.after_batch(
            lane, picture, self._camera.reader, self._ring, self._make_job, self._picture_at
        )
        if not direct:
            self._frames_until_try = FRAMES_BETWEEN_TRIES
        return direct

    def _offer(self, notice: Notice, busy_from: float, busy_until: float) -> bool:
        """Gives the frame to its lanes. Returns whether it is surely the newest."""
        sequence, _, stamp_ns, sent_ns, _ = notice
        camera = self._camera
        now = received_at = perf_counter()
        clock_ns = time_ns()
        sent_at = now - (clock_ns - sent_ns) / 1e9
        transport_ms = None
        if 0 <= now - sent_at < CREDIBLE_DELAY_MS / 1e3:
            if sent_at < busy_until:  # it has waited for this thread, which is the node's time
                received_at = max(sent_at, busy_from)
                clock_ns -= round((now - received_at) * 1e9)
            transport_ms = (received_at - sent_at) * 1e3
        camera.arrivals.count(self._ring.note_sequence(sequence))
        age_ms = camera.reader.age_ms(stamp_ns, clock_ns, transport_ms or 0.0)
        job = self._make_job(notice, received_at, transport_ms, age_ms)
        lanes = camera.lanes_due(received_at)
        try:
            camera.reader.check_age(age_ms if lanes else None)
        except FrameError as error:
            camera.refuse(error, lanes)
            lanes = ()
        if lanes:
            decode_s = perf_counter() - now
            job.stage_ms["decode"] = decode_s * 1e3
            job.queued_at += decode_s
            camera.offer(job, lanes)
        else:
            job.finish()
        return 0 <= now - sent_at < NEWEST_S

    def _make_job(
        self, notice: Notice, received_at: float, transport_ms: float | None, age_ms: float | None
    ) -> Job:
        sequence, offset, stamp_ns, _, frame_id = notice
        view = self._picture_at(offset).frame
        lease = self._ring.hold(sequence)
        format = self._format
        frame = Frame(
            view.pixels, view.encoding, view.chroma, lease, view.device_address, None, format
        )
        regions = [Region(frame, 0, 0, format.width, format.height)]
        header = Header(*divmod(stamp_ns, 1_000_000_000), frame_id)
        stage_ms = {"take": 0.0}
        if transport_ms is not None:
            stage_ms["transport"] = transport_ms
        camera = self._camera.index
        return Job(camera, header, frame, received_at, received_at, stage_ms, age_ms, regions)

    def _picture_at(self, offset: int) -> Region:
        """A view of that slot, which does not hold it."""
        if picture := self._pictures.get(offset):
            return picture
        if len(self._pictures) >= MOST_SLOTS:
            self._pictures.clear()
        view = self._format.view(self._ring.bytes_alike(offset), self._ring_address + offset)
        self._pictures[offset] = Region.whole(view)
        return self._pictures[offset]

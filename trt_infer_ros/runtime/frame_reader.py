"""From one camera's received message to a job, or to a counted drop."""

import logging
import threading
from collections.abc import Hashable
from time import perf_counter
from typing import Any, NamedTuple

from trt_infer_ros.backends.cuda.context import GpuContext
from trt_infer_ros.errors import FrameError, SettingsError
from trt_infer_ros.images.bit_depth import BitDepth
from trt_infer_ros.images.encodings import Encoding, find_encoding
from trt_infer_ros.images.frame import Frame, Lease
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.runtime.picture_decoder import PictureDecoder
from trt_infer_ros.runtime.rate import RateLimit
from trt_infer_ros.settings import CameraSettings
from trt_infer_ros.telemetry.stamps import LOOP_NS, SLOWEST_TICK_NS, delay_ms, doubt_about
from trt_infer_ros.telemetry.stats import CameraStats
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import CompressedFields, ImageFields, read_image

log = logging.getLogger(__name__)


class Arrival(NamedTuple):
    """A frame as it was taken from DDS or from shared memory, and when."""

    message: bytes | ImageFields | CompressedFields
    stage_ms: dict[str, float]
    clock_ns: int  # the node's clock on arrival
    received_at: float
    simulated: bool = False  # whether that clock follows /clock
    lease: Lease | None = None  # of shared memory; the frame reader takes it over
    device_address: int | None = None
    sender: Hashable = None  # tells a topic's publishers apart, and a camera that has restarted


class FrameReader:
    """Reads and checks one camera's messages, on the thread that received each."""

    def __init__(
        self,
        camera: int,
        stats: CameraStats,
        settings: CameraSettings,
        *,
        compressed: bool,
        gpu: GpuContext | None = None,
    ) -> None:
        """With `gpu`, JPEGs are decoded into its memory."""
        self._camera, self.stats = camera, stats
        self.compressed = compressed  # may change between one subscription and the next
        self._encoding = encoding_override(settings, camera)
        self._bit_depth = BitDepth(settings.for_camera("bit_depth", camera))
        self.decoder = PictureDecoder(gpu, self._warn_once, encoding=self._encoding)
        self._rate = RateLimit()
        self.encoding: Encoding | None = None  # of the latest frame
        self._last_stamp_ns = 0
        self._warned: set[str] = set()
        self._lock = threading.Lock()  # two threads meet as a camera changes to shared memory

    def __call__(self, arrival: Arrival, settings: CameraSettings) -> Job | None:
        """`settings` are the current ones, for the limits that change at run time."""
        with self._lock:
            job = self._job(arrival, settings)
        if arrival.lease and not (job and job.frame.lease is arrival.lease):
            arrival.lease.release()
        return job

    def _job(self, arrival: Arrival, settings: CameraSettings) -> Job | None:
        stage_ms, received_at = arrival.stage_ms, arrival.received_at
        if not self._rate.allows(
            received_at, settings.for_camera("max_rate_hz", self._camera) or 0
        ):
            self.stats.drop("rate_limited")
            return None
        try:
            fields = self._fields(arrival.message)
            age = self._age(fields.header, arrival, settings.max_age_ms)
            frame = self._frame(fields, arrival)
        except Exception as error:  # whatever one frame does, the next must not pay for it
            self.stats.reject(error.reason if isinstance(error, FrameError) else "malformed", error)
            return None
        if frame.encoding is not self.encoding:
            self._note_encoding(frame.encoding)
        now, header = perf_counter(), fields.header
        stage_ms["decode"] = (now - received_at) * 1e3
        return Job(self._camera, header, frame, received_at, now, stage_ms, age, is_counted=True)

    def _fields(self, message: Any) -> ImageFields | CompressedFields:
        if isinstance(message, ImageFields | CompressedFields):
            return message
        return (CompressedFields if self.compressed else ImageFields).read(message)

    def _frame(self, fields: ImageFields | CompressedFields, arrival: Arrival) -> Frame:
        if isinstance(fields, CompressedFields):
            return self._bit_depth.apply(self.decoder(fields), sender=arrival.sender)
        _, frame = read_image(fields, encoding=self._encoding)
        frame = self._bit_depth.apply(frame, stated=fields.coding.bit_depth, sender=arrival.sender)
        if not arrival.lease:
            return frame
        return Frame(
            frame.pixels, frame.encoding, frame.chroma, arrival.lease, arrival.device_address
        )

    def _age(self, header: Header, arrival: Arrival, limit_ms: float | None) -> float | None:
        stamp_ns, stage_ms = header.stamp_ns, arrival.stage_ms
        if stamp_ns < self._last_stamp_ns - LOOP_NS:
            self.stats.clear_times()
        self._last_stamp_ns = stamp_ns
        in_transit_ms = stage_ms.get("transport", 0.0) + stage_ms.get("take", 0.0)
        clock_ns = arrival.clock_ns
        if arrival.simulated and 0 < clock_ns < stamp_ns <= clock_ns + SLOWEST_TICK_NS:
            clock_ns = stamp_ns  # the frame is newer than the last tick
        doubt = doubt_about(stamp_ns, clock_ns, in_transit_ms, simulated=arrival.simulated)
        self.stats.doubt = doubt
        if doubt:
            self._warn_once(*doubt)
        age = delay_ms(stamp_ns, clock_ns)
        if limit_ms and age and age > limit_ms:
            raise FrameError(
                "too_old",
                f"the frame is {age:.0f} ms old on arrival, and max_age_ms is {limit_ms:g}.\n"
                "If they all are, check the camera's clock, or raise max_age_ms.",
            )
        return age

    def _note_encoding(self, encoding: Encoding) -> None:
        self.encoding = encoding
        if encoding.caveat:
            self._warn_once(encoding.caveat, encoding.caveat)

    def _warn_once(self, kind: str, text: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            log.warning("%s: %s", self.stats.camera, text)


def encoding_override(settings: CameraSettings, camera: int) -> str | None:
    name = settings.for_camera("camera_encodings", camera)
    if name is None or name.lower() == "auto":
        return None
    try:
        return find_encoding(name).name
    except FrameError as error:
        raise SettingsError(f"camera_encodings: {error}") from None

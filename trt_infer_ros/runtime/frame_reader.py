"""From one camera's received message to a checked frame."""

import logging
from collections.abc import Callable
from time import perf_counter

from trt_infer_ros.backends.cuda.context import GpuContext
from trt_infer_ros.errors import FrameError, SettingsError
from trt_infer_ros.images.bit_depth import BitDepth
from trt_infer_ros.images.encodings import Encoding, find_encoding
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.runtime.picture_decoder import PictureDecoder
from trt_infer_ros.runtime.receiver import Arrival
from trt_infer_ros.settings import CameraSettings
from trt_infer_ros.telemetry import stamps
from trt_infer_ros.telemetry.stats import Arrivals
from trt_infer_ros.transport.messages.image import CompressedFields, ImageFields, read_image

log = logging.getLogger(__name__)


class FrameReader:
    """Reads and checks one camera's messages, one at a time."""

    def __init__(
        self,
        camera: int,
        arrivals: Arrivals,
        settings: CameraSettings,
        on_loop: Callable[[], None],
    ) -> None:
        """`on_loop` is called when the stamps start again, as a looping bag's do."""
        self.max_age_ms = settings.max_age_ms
        self.simulated_ns: Callable[[], int] | None = None  # the time on /clock, if that is used
        self.encoding: Encoding | None = None  # of the latest frame
        self._camera = camera
        self._arrivals = arrivals
        self._on_loop = on_loop
        self._override = encoding_override(settings, camera)
        self._given_bit_depth = settings.for_camera("bit_depth", camera)
        self._bit_depth = BitDepth(self._given_bit_depth)
        self._last_stamp_ns = 0
        self._warned: set[str] = set()
        self.decode_on(None)

    def decode_on(self, gpu: GpuContext | None) -> None:
        """With `gpu`, JPEGs are decoded into its memory."""
        self.decoder = PictureDecoder(gpu, self._warn_once, encoding=self._override)

    def read(self, arrival: Arrival) -> Job:
        """Raises FrameError for a frame that cannot be run."""
        fields = arrival.message
        if not isinstance(fields, ImageFields | CompressedFields):
            kind = CompressedFields if arrival.is_compressed else ImageFields
            fields = kind.read(fields)
        stage_ms = arrival.stage_ms
        in_transit_ms = stage_ms.get("transport", 0.0) + stage_ms.get("take", 0.0)
        age_ms = self.age_ms(fields.header.stamp_ns, arrival.clock_ns, in_transit_ms)
        self.check_age(age_ms)
        frame = self._frame(fields, arrival)
        if frame.encoding is not self.encoding:
            self._note_encoding(frame.encoding)
        now = perf_counter()
        stage_ms["decode"] = (now - arrival.received_at) * 1e3
        return Job(self._camera, fields.header, frame, arrival.received_at, now, stage_ms, age_ms)

    def _frame(self, fields: ImageFields | CompressedFields, arrival: Arrival) -> Frame:
        if isinstance(fields, CompressedFields):
            return self._bit_depth.apply(self.decoder(fields), sender=arrival.sender)
        _, frame = read_image(fields, encoding=self._override)
        frame = self._bit_depth.apply(frame, stated=fields.coding.bit_depth, sender=arrival.sender)
        if not arrival.lease:
            return frame
        return Frame(
            frame.pixels, frame.encoding, frame.chroma, arrival.lease, arrival.device_address
        )

    def reads_pixels_of(self, image: ImageFields, frame: Frame) -> bool:
        """Whether each such frame must be looked at, to find its bit depth."""
        is_known = self._given_bit_depth or image.coding.bit_depth
        return frame.encoding.sample_bytes > 1 and not is_known

    def age_ms(self, stamp_ns: int, clock_ns: int, in_transit_ms: float) -> float | None:
        """A frame's age on arrival, if its stamp is credible."""
        if stamp_ns < self._last_stamp_ns - stamps.LOOP_NS:
            self._on_loop()
        self._last_stamp_ns = stamp_ns
        if simulated_ns := self.simulated_ns:
            clock_ns = simulated_ns()
            if 0 < clock_ns < stamp_ns <= clock_ns + stamps.SLOWEST_TICK_NS:
                clock_ns = stamp_ns  # the frame is newer than the last tick
        age_ms: float | None = (clock_ns - stamp_ns) / 1e6
        problem = None
        if not (stamp_ns > 0 and 0 <= clock_ns - stamp_ns <= stamps.USUAL_CAMERA_DELAY_MS * 1e6):
            age_ms = stamps.delay_ms(stamp_ns, clock_ns)
            problem = stamps.find_stamp_problem(
                stamp_ns, clock_ns, in_transit_ms, simulated=simulated_ns is not None
            )
        self._arrivals.stamp_problem = problem
        if problem:
            self._warn_once(*problem)
        return age_ms

    def check_age(self, age_ms: float | None) -> None:
        if self.max_age_ms and age_ms and age_ms > self.max_age_ms:
            raise FrameError(
                "too_old",
                f"the frame is {age_ms:.0f} ms old on arrival, and max_age_ms is "
                f"{self.max_age_ms:g}.\n"
                "If they all are, check the camera's clock, or raise max_age_ms.",
            )

    def _note_encoding(self, encoding: Encoding) -> None:
        self.encoding = encoding
        if encoding.caveat:
            self._warn_once(encoding.caveat, encoding.caveat)

    def _warn_once(self, kind: str, text: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            log.warning("%s: %s", self._arrivals.topic, text)


def encoding_override(settings: CameraSettings, camera: int) -> str | None:
    """The encoding that `camera_encodings` gives this camera, if any."""
    name = settings.for_camera("camera_encodings", camera)
    if name is None or name.lower() == "auto":
        return None
    try:
        return find_encoding(name).name
    except FrameError as error:
        raise SettingsError(f"camera_encodings: {error}") from None

"""The step that pairs a camera's results with its depth, and places the objects in 3D."""

import logging
import threading
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from trt_infer_ros.errors import FrameError
from trt_infer_ros.images.depth import DepthImage
from trt_infer_ros.images.detections import Detections
from trt_infer_ros.images.geometry import Size
from trt_infer_ros.messages.cdr import Header
from trt_infer_ros.messages.image import CompressedFields, ImageFields
from trt_infer_ros.messages.spatial import Boxes3D, Intrinsics, frame_of
from trt_infer_ros.steps.surfaces import Surfaces, find_surfaces

log = logging.getLogger(__name__)

KEPT_FRAMES = 90  # of depth, while a slow model works on their picture
WAIT_S = 0.3  # for a picture's depth and transform, once its 2D result is out
MOST_WAITING = 100
SAME_STAMP_NS = 2_000_000
ASPECT_TOLERANCE = 0.02  # between the aspect ratios of the picture and of its depth

# The 4x4 transform into the target frame, from a header's frame at its stamp. It raises FrameError.
Lookup = Callable[[Header], np.ndarray]


class DepthFrame(NamedTuple):
    """A depth image that owns its pixels."""

    header: Header
    image: DepthImage


@dataclass
class _Waiting:
    """A frame's 2D result, until its depth and its transform have come."""

    header: Header
    size: Size
    found: Detections
    deadline: float
    depth: DepthFrame | None = None  # that `surfaces` were found in
    surfaces: Surfaces | None = None


class Locator:
    """One camera's 3D results. Any thread may call it; the 2D result never waits for depth."""

    def __init__(
        self,
        topics: tuple[str, str],
        publish: Callable[[Boxes3D], None],
        *,
        tolerance_ms: float,
        target: tuple[str, Lookup] | None = None,
    ) -> None:
        """`topics` are the names of the depth and of its CameraInfo, for messages."""
        self._topics, self._publish, self._target = topics, publish, target
        self._tolerance_ns = tolerance_ms * 1e6
        self._depths = deque[DepthFrame](maxlen=KEPT_FRAMES)
        self._waiting = deque[_Waiting]()
        self._lock = threading.Lock()
        self.camera: Intrinsics | FrameError | None = None
        self.depth_fault: FrameError | None = None  # of the latest depth message
        self.counts = Counter(
            {"frames_located": 0, "objects_located": 0, "objects_without_depth": 0}
        )
        self.last_fault: tuple[float, str] | None = None  # when, and what
        self.last_located_at: float | None = None

    def read_info(self, message: bytes) -> None:
        try:
            self.camera = Intrinsics.read(message)
        except FrameError as error:
            self.camera = error

    def read_depth(
        self, message: bytes | ImageFields | CompressedFields, kind: Any = ImageFields
    ) -> None:
        """The message is kept. `kind` is ImageFields or CompressedFields."""
        try:
            fields = message if isinstance(message, tuple) else kind.read(message)
            if isinstance(fields, CompressedFields):
                image = DepthImage.from_compressed(fields.data, fields.format)
            else:
                shape = fields.width, fields.height, fields.step
                image = DepthImage.from_buffer(
                    fields.data, *shape, fields.encoding, fields.big_endian
                )
        except FrameError as error:
            self.depth_fault = error.with_traceback(None)
        else:
            self.add_depth(DepthFrame(fields.header, image))

    def add_depth(self, frame: DepthFrame) -> None:
        with self._lock:
            depths, self.depth_fault = self._depths, None
            if depths and frame.header.stamp_ns < depths[-1].header.stamp_ns - self._tolerance_ns:
                depths.clear()  # a bag has started again
            depths.append(frame)
        self.flush()

    def place(self, header: Header, size: Size, found: Detections) -> Detections:
        """The objects with `positions`, from the depth that is there now. Then call `flush`."""
        waiting = _Waiting(header, size, found, perf_counter() + WAIT_S)
        positions = np.full((len(found), 3), np.nan)
        with self._lock:
            self._waiting.append(waiting)
            try:
                surfaces = self._surfaces(waiting)
            except FrameError:  # it may still come
                return replace(found, positions=positions)
        positions[surfaces.indices] = surfaces.boxes()[0]
        return replace(found, positions=positions)

    def flush(self, *, give_up: bool = False) -> None:
        """Publishes what is complete, in order, and gives up on what has waited too long."""
        with self._lock:
            while self._waiting:
                waiting = self._waiting[0]
                is_due = (
                    give_up
                    or perf_counter() > waiting.deadline
                    or len(self._waiting) > MOST_WAITING
                )
                if not (is_due or self._has_nearest(waiting.header)):
                    return
                try:
                    boxes = self._boxes(waiting)
                except FrameError as error:
                    if not is_due:
                        return
                    self._count_failure(error)
                else:
                    self._count_located(boxes, waiting)
                    self._publish(boxes)
                self._waiting.popleft()

    def _count_failure(self, error: FrameError) -> None:
        if not self.counts[key := f"frames_{error.reason}"]:
            log.warning("a frame gets no 3D result: %s", error)
        self.counts[key] += 1
        self.last_fault = perf_counter(), str(error)

    def _count_located(self, boxes: Boxes3D, waiting: _Waiting) -> None:
        self.last_located_at, located = perf_counter(), len(boxes.objects)
        lost = len(waiting.found) - located
        self.counts.update(frames_located=1, objects_located=located, objects_without_depth=lost)
        while self._depths and self._depths[0] is not waiting.depth:
            self._depths.popleft()

    def _has_nearest(self, header: Header) -> bool:
        """Whether no depth that is still to come can be nearer in time."""
        stamps = [self._depths[n].header.stamp_ns for n in (-2, -1) if len(self._depths) >= -n]
        half_period = max((stamps[-1] - stamps[0]) / 2.5, SAME_STAMP_NS) if stamps else 0
        return bool(stamps) and stamps[-1] >= header.stamp_ns - min(half_period, self._tolerance_ns)

    def _boxes(self, waiting: _Waiting) -> Boxes3D:
        surfaces, header, transform = self._surfaces(waiting), waiting.header, None
        if self._target and self._target[0] != frame_of(header):
            transform = self._target[1](header)
            header = header._replace(frame_id=self._target[0].encode())
        keypoints = surfaces.keypoints
        if keypoints is not None and transform is not None:
            moved = keypoints[..., :3] @ transform[:3, :3].T + transform[:3, 3]
            keypoints = np.concatenate([moved, keypoints[..., 3:]], axis=2)
        objects = replace(waiting.found, painted=None)[surfaces.indices]
        return Boxes3D(header, objects, *surfaces.boxes(transform), keypoints)

    def _surfaces(self, waiting: _Waiting) -> Surfaces:
        depth = self._nearest(waiting.header)
        if waiting.surfaces is None or depth is not waiting.depth:
            camera = self._checked_camera(waiting, depth)
            waiting.surfaces = find_surfaces(waiting.found, waiting.size, depth.image, camera)
            waiting.depth = depth
        return waiting.surfaces

    def _nearest(self, header: Header) -> DepthFrame:
        topic = self._topics[0]
        if not self._depths:
            if fault := self.depth_fault:
                raise FrameError("without_depth", f"{topic} cannot be read: {fault}")
            raise FrameError(
                "without_depth",
                f"no depth has come on {topic}.\nStart it, or correct depth_topics.",
            )
        depth = min(reversed(self._depths), key=lambda d: abs(d.header.stamp_ns - header.stamp_ns))
        if (apart_ns := abs(depth.header.stamp_ns - header.stamp_ns)) > self._tolerance_ns:
            raise FrameError(
                "without_depth",
                f"the nearest depth on {topic} is {apart_ns / 1e6:.0f} ms from the picture.\nCheck "
                "that it still comes, on the picture's clock; or raise depth_tolerance_ms.",
            )
        return depth

    def _checked_camera(self, waiting: _Waiting, depth: DepthFrame) -> Intrinsics:
        (topic, info), camera = self._topics, self.camera
        own, other = frame_of(waiting.header), frame_of(depth.header)
        height, width = depth.image.values.shape
        cause = None
        if own and other and own != other:
            cause = f"it is in the frame '{other}', and the picture in '{own}'"
        elif not _has_aspect_ratio(waiting.size, width, height):
            cause = "it is {}x{}, and the picture {}x{}".format(width, height, *waiting.size)
        if cause:
            raise FrameError(
                "unregistered",
                f"{topic} is not registered to the picture: {cause}.\nGive the driver's aligned "
                "depth, such as aligned_depth_to_color, or that of depth_image_proc's register.",
            )
        if camera is None:
            cause = f"no CameraInfo has come on {info}.\nPublish it, or set camera_info_topics."
        elif isinstance(camera, FrameError):
            cause = f"the CameraInfo on {info} cannot be used: {camera}"
        elif camera.width and not _has_aspect_ratio(camera, width, height):
            cause = (
                f"the CameraInfo on {info} is for {camera.width}x{camera.height}, and the depth is "
                f"{width}x{height}.\nSet camera_info_topics to the depth's own."
            )
        else:
            return camera.scaled_to(width, height)
        raise FrameError("without_camera_info", cause)


def info_beside(depth_topic: str) -> str:
    """The CameraInfo topic in the same namespace as a depth topic."""
    return f"{depth_topic.removesuffix('/compressedDepth').rpartition('/')[0]}/camera_info"


def _has_aspect_ratio(size: Any, width: int, height: int) -> bool:
    return abs(size.width * height - size.height * width) <= ASPECT_TOLERANCE * size.width * height

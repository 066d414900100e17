"""The step that pairs a camera's results with its depth, and places the objects in 3D."""

import logging
import threading
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from time import perf_counter, perf_counter_ns
from typing import Any, NamedTuple

import numpy as np

from trt_infer_ros.errors import FrameError
from trt_infer_ros.images.depth import DepthImage
from trt_infer_ros.images.geometry import Size
from trt_infer_ros.images.quality import is_blind
from trt_infer_ros.images.region import Region
from trt_infer_ros.results.detections import Detections
from trt_infer_ros.settings.robot import RobotSettings
from trt_infer_ros.steps.spatial.camera_axes import OPTICAL_TO_BODY, AxesCheck, Mounts
from trt_infer_ros.steps.spatial.camera_infos import InfoTopics
from trt_infer_ros.steps.spatial.depth_check import check_depth
from trt_infer_ros.steps.spatial.depth_pairing import DepthFrame, DepthPairing, Moment
from trt_infer_ros.steps.spatial.depth_trouble import (
    MAY_STILL_COME,
    DepthTrouble,
    describe_lost_objects,
)
from trt_infer_ros.steps.spatial.registration import Registration
from trt_infer_ros.steps.spatial.surfaces import Surfaces, find_surfaces
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import CompressedFields, ImageFields
from trt_infer_ros.transport.messages.spatial import Boxes3D, frame_of

log = logging.getLogger(__name__)

WAIT_S = 0.3  # for a picture's depth and transform, once its 2D result is out
MOST_WAITING = 100
_BLANK_PICTURE = "the picture is black or white, or nearly so.\nCheck the lens, light and exposure."

# The 4x4 transform into the target frame, from a header's frame at its stamp. Without a stamp, it
# goes by the second argument, which is when the picture arrived. It raises FrameError.
Lookup = Callable[[Header, int], np.ndarray]


class DepthCamera(NamedTuple):
    """What the settings say about one camera that has depth. None stands for `auto`."""

    image_topic: str
    depth_topic: str
    info_topics: InfoTopics
    tolerance_ms: float
    rectified: bool | None = None
    axes: str | None = None
    depth_scale: float | None = None

    @classmethod
    def from_settings(
        cls, settings: RobotSettings, camera: int, topics: tuple[str, str, InfoTopics]
    ) -> "DepthCamera":
        """`topics` are the full names of the picture, the depth and the CameraInfo."""
        return cls(
            *topics,
            tolerance_ms=settings.depth_tolerance_ms,
            rectified=settings.for_camera("rectified", camera),
            axes=settings.for_camera("camera_axes", camera),
            depth_scale=settings.for_camera("depth_scale", camera),
        )


@dataclass
class _Waiting:
    """A frame's 2D result, until its depth and its transform have come."""

    header: Header
    moment: Moment
    size: Size
    found: Detections
    deadline: float
    measured: tuple[DepthFrame, Surfaces] | None = None


class Locator:
    """One camera's 3D results. Any thread may call it; the 2D result never waits for depth.

    A frame whose depth or geometry cannot be trusted gets no 3D result at all.
    """

    def __init__(
        self,
        camera: DepthCamera,
        publish: Callable[[Boxes3D], None],
        mounts: Mounts,
        target: tuple[str, Lookup] | None = None,
    ) -> None:
        self._camera = camera
        self._publish = publish
        self._target = target
        self._registration = Registration(
            camera.image_topic, camera.depth_topic, camera.info_topics, camera.rectified, mounts
        )
        self._pairing = DepthPairing(camera.depth_topic, camera.tolerance_ms)
        self._axes = AxesCheck(mounts, target[0] if target else None)
        self._to_camera_frame = OPTICAL_TO_BODY if camera.axes == "body" else None
        self._trouble = DepthTrouble(camera.depth_topic)
        self._waiting = deque[_Waiting]()
        self._last_stamp_ns = 0
        self._had_transform = False  # for the latest frame that needed one
        self._lock = threading.Lock()
        self.depth_fault: FrameError | None = None  # of the latest depth message
        self.counts = Counter(
            {"frames_located": 0, "objects_located": 0, "objects_without_depth": 0}
        )
        self.last_fault: tuple[float, str] | None = None  # when, and what
        self.last_located_at: float | None = None

    @property
    def trouble(self) -> tuple[str, str] | None:
        """What is wrong at present: a word of the camera's health, and the cause and the fix."""
        return self._trouble.present

    @property
    def has_tried(self) -> bool:
        """Whether a frame has shown if the depth and the geometry can be used."""
        return self._trouble.is_known

    def read_info(self, topic: str, message: bytes) -> None:
        self._registration.read_info(topic, message)

    def read_depth(
        self,
        message: bytes | ImageFields | CompressedFields,
        kind: Any = ImageFields,
        arrived_ns: int | None = None,
    ) -> None:
        """The message is kept. `kind` is ImageFields or CompressedFields.

        `arrived_ns` is by default now, by `time.perf_counter_ns`.
        """
        if arrived_ns is None:
            arrived_ns = perf_counter_ns()
        try:
            fields = message if isinstance(message, tuple) else kind.read(message)
            image = _as_depth(fields)._replace(scale=self._camera.depth_scale)
        except FrameError as error:
            self.depth_fault = error.with_traceback(None)
            return
        with self._lock:
            self.depth_fault = None
            self._pairing.add(fields.header, image, arrived_ns)
        self.flush()

    def place(self, header: Header, seen: Region, found: Detections, arrived_ns: int) -> Detections:
        """The objects with `positions`, from the depth that is there now. Then call `flush`."""
        positions = np.full((len(found), 3), np.nan)
        if not len(found) and is_blind(seen):  # an empty message would say that the way is clear
            with self._lock:
                self._count_failure(FrameError("with_blank_picture", _BLANK_PICTURE))
            return replace(found, positions=positions)
        size = Size(seen.frame.width, seen.frame.height)
        with self._lock:
            moment = Moment(header.stamp_ns, arrived_ns, header.stamp_ns == self._last_stamp_ns)
            self._last_stamp_ns = header.stamp_ns
            waiting = _Waiting(header, moment, size, found, perf_counter() + WAIT_S)
            self._waiting.append(waiting)
            surfaces = self._trusted_so_far(waiting)
        if surfaces:
            positions[surfaces.indices] = surfaces.boxes(self._to_camera_frame)[0]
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
                if not (is_due or self._pairing.has_nearest(waiting.moment)):
                    return
                try:
                    depth, surfaces = self._measure(waiting)
                    boxes = self._boxes(waiting, surfaces)
                except FrameError as error:
                    if not is_due and error.reason in MAY_STILL_COME:
                        return
                    self._refuse(waiting, error)
                else:
                    self._pairing.drop_before(depth)
                    self._answer(waiting, boxes)
                self._waiting.popleft()

    def reset(self) -> None:
        """Forgets the frames and the trouble from before a camera was switched off."""
        with self._lock:
            self._waiting.clear()
            self._pairing.clear()
            self._trouble = DepthTrouble(self._camera.depth_topic)
            self.depth_fault = self.last_fault = None

    def _trusted_so_far(self, waiting: _Waiting) -> Surfaces | None:
        try:
            _, surfaces = self._measure(waiting)
        except FrameError:
            return None
        try:
            self._transform(waiting)
        except FrameError as error:
            # A moving robot's transform is often a little later than its picture.
            if not (error.reason == "without_transform" and self._had_transform):
                return None
        return surfaces

    def _measure(self, waiting: _Waiting) -> tuple[DepthFrame, Surfaces]:
        depth = self._nearest(waiting.moment)
        if not waiting.measured or waiting.measured[0] is not depth:
            lenses = self._registration.lenses(frame_of(waiting.header), waiting.size, depth)
            surfaces = find_surfaces(waiting.found, waiting.size, depth.image, *lenses)
            check_depth(depth.image, surfaces, self._camera.depth_topic)
            waiting.measured = depth, surfaces
        return waiting.measured

    def _nearest(self, moment: Moment) -> DepthFrame:
        try:
            return self._pairing.nearest(moment)
        except FrameError:
            if fault := self.depth_fault:
                cause = f"{self._camera.depth_topic} cannot be read: {fault}"
                raise FrameError("without_depth", cause) from None
            raise

    def _transform(self, waiting: _Waiting) -> np.ndarray | None:
        """From the optical axes into the frame of the results; None if they are the same."""
        frame = frame_of(waiting.header)
        transform = None
        if self._target and self._target[0] != frame:
            transform = self._target[1](waiting.header, waiting.moment.arrived_ns)
        if self._camera.axes is None:
            self._axes.check(frame, transform)
        if self._to_camera_frame is None:
            return transform
        return self._to_camera_frame if transform is None else transform @ self._to_camera_frame

    def _boxes(self, waiting: _Waiting, surfaces: Surfaces) -> Boxes3D:
        transform = self._transform(waiting)
        header = waiting.header
        if self._target:
            header = header._replace(frame_id=self._target[0].encode())
        keypoints = surfaces.keypoints
        if keypoints is not None and transform is not None:
            moved = keypoints[..., :3] @ transform[:3, :3].T + transform[:3, 3]
            keypoints = np.concatenate([moved, keypoints[..., 3:]], axis=2)
        objects = replace(waiting.found, painted=None)[surfaces.indices]
        return Boxes3D(header, objects, *surfaces.boxes(transform), keypoints)

    def _answer(self, waiting: _Waiting, boxes: Boxes3D) -> None:
        located = len(boxes.objects)
        lost = len(waiting.found) - located
        self._had_transform = True
        self._trouble.note_usable(lost, waiting.moment.arrived_ns)
        self.counts.update(objects_located=located, objects_without_depth=lost)
        if lost and not located:  # an empty message would say that the way is clear
            cause = describe_lost_objects(self._camera.depth_topic)
            self._count_failure(FrameError("without_object_depth", cause))
            return
        self.counts["frames_located"] += 1
        self.last_located_at = perf_counter()
        self._publish(boxes)

    def _refuse(self, waiting: _Waiting, error: FrameError) -> None:
        if error.reason in ("without_transform", "without_camera_axes"):
            self._had_transform = False
        self._trouble.note_failure(error, waiting.moment.arrived_ns)
        self._count_failure(error)

    def _count_failure(self, error: FrameError) -> None:
        if not self.counts[key := f"frames_{error.reason}"]:
            log.warning("a frame gets no 3D result: %s", error)
        self.counts[key] += 1
        self.last_fault = perf_counter(), str(error)


def _as_depth(fields: ImageFields | CompressedFields) -> DepthImage:
    if isinstance(fields, CompressedFields):
        return DepthImage.from_compressed(fields.data, fields.format)
    shape = fields.width, fields.height, fields.step
    return DepthImage.from_buffer(fields.data, *shape, fields.encoding, fields.big_endian)

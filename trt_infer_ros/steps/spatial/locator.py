"""The step that pairs one model's results with a camera's depth, and places the objects in 3D."""

import logging
import math
import threading
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from time import perf_counter
from typing import NamedTuple

import numpy as np

from trt_infer_ros.errors import FrameError
from trt_infer_ros.images.depth import DepthImage
from trt_infer_ros.images.geometry import Size
from trt_infer_ros.images.quality import is_blind
from trt_infer_ros.images.region import Region
from trt_infer_ros.results.detections import Detections
from trt_infer_ros.steps.spatial.depth_camera import DepthCamera
from trt_infer_ros.steps.spatial.depth_check import is_blank_depth
from trt_infer_ros.steps.spatial.depth_pairing import DepthFrame, DepthPairing, Moment
from trt_infer_ros.steps.spatial.depth_trouble import (
    MAY_STILL_COME,
    DepthTrouble,
    describe_lost_objects,
)
from trt_infer_ros.steps.spatial.ground import Bounds
from trt_infer_ros.steps.spatial.placed import Placed
from trt_infer_ros.steps.spatial.surfaces import Surfaces
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.spatial import Boxes3D

log = logging.getLogger(__name__)

WAIT_S = 0.3  # for a picture's depth and transform, once its 2D result is out
RETRY_S = 0.02  # between two looks for a transform or a CameraInfo that is late
MOST_WAITING = 100
_BLANK_PICTURE = "the picture is black or white, or nearly so.\nCheck the lens, light and exposure."


class Fault(NamedTuple):
    """When a frame got no 3D result, and why."""

    at: float
    text: str


@dataclass
class _Waiting:
    """A frame's 2D result, until its depth and its transform have come."""

    header: Header
    moment: Moment
    size: Size
    bounds: Bounds
    found: Detections
    is_blank: bool  # the picture shows nothing, so an empty result says nothing
    deadline: float
    depth: DepthFrame | None = None  # in which `surfaces` were found
    surfaces: Surfaces | None = None


class Locator:
    """One model's 3D results for one camera. Any thread may call it.

    The 2D result never waits for depth, and no thread waits while another finds surfaces.
    A frame whose depth or geometry cannot be trusted gets no 3D result at all.
    """

    def __init__(
        self,
        camera: DepthCamera,
        publish: Callable[[Boxes3D], None],
        notify: Callable[[], None] = lambda: None,
    ) -> None:
        """`notify` is called when `trouble` or `retry_at` may have changed. It must be quick."""
        self.counts = Counter(
            {"frames_located": 0, "objects_located": 0, "objects_without_depth": 0}
        )
        if camera.ground:
            self.counts.update(objects_on_ground=0, objects_above_horizon=0)
        self.last_fault: Fault | None = None
        self.last_located_at: float | None = None
        self.retry_at = math.inf  # when `flush` is to be called, if no depth comes before
        self._camera = camera
        self._publish = publish
        self._notify = notify
        self._has_depth = bool(camera.settings.depth_topic)
        self._topic = camera.settings.depth_topic or camera.settings.image_topic
        self._pairing = DepthPairing(self._topic, camera.settings.tolerance_ms)
        self._trouble = DepthTrouble(self._topic)
        self._waiting = deque[_Waiting]()
        self._last_stamp_ns = 0
        self._had_transform = False  # for the latest frame that needed one
        self._lock = threading.Lock()  # for all the above; never held while finding surfaces
        self._flushing = threading.Lock()  # keeps the results in order; nobody waits for it
        self._needs_flush = False
        camera.add_listener(self)

    @property
    def trouble(self) -> tuple[str, str] | None:
        """What is wrong at present: a word of the camera's health, and the cause and the fix."""
        return self._trouble.present

    @property
    def has_tried(self) -> bool:
        """Whether a frame has shown if the depth and the geometry can be used."""
        return self._trouble.is_known

    def add_depth(self, header: Header, image: DepthImage, arrived_ns: int) -> None:
        """Keeps a depth image until this model has passed it. Then call `flush`."""
        with self._lock:
            self._pairing.add(header, image, arrived_ns)

    def place(self, header: Header, seen: Region, found: Detections, arrived_ns: int) -> Detections:
        """The objects with `positions`, from the depth that is there now. Then call `flush`."""
        is_repeat = header.stamp_ns == self._last_stamp_ns
        self._last_stamp_ns = header.stamp_ns
        waiting = _Waiting(
            header,
            Moment(header.stamp_ns, arrived_ns, is_repeat),
            Size(seen.frame.width, seen.frame.height),
            (seen.left, seen.top, seen.left + seen.width, seen.top + seen.height),
            found,
            is_blank=not len(found) and is_blind(seen),
            deadline=perf_counter() + WAIT_S,
        )
        positions = np.full((len(found), 3), np.nan)
        if self._has_depth and (surfaces := self._trusted_so_far(waiting)):
            centres, _, _ = surfaces.boxes(self._camera.to_picture_frame)
            positions[surfaces.indices] = centres
        with self._lock:
            self._waiting.append(waiting)
        return replace(found, positions=positions)

    def flush(self, *, give_up: bool = False) -> None:
        """Publishes what is complete, in order, and gives up on what has waited too long.

        If another thread is flushing, it returns at once, and that thread looks again.
        """
        self._needs_flush = True
        while self._needs_flush and self._flushing.acquire(blocking=False):
            try:
                self._needs_flush = False
                while self._finish_oldest(give_up):
                    pass
            finally:
                self._flushing.release()

    def reset(self) -> None:
        """Forgets the frames and the trouble from before a camera was switched off."""
        with self._lock:
            self._waiting.clear()
            self._pairing.clear()
            self._trouble = DepthTrouble(self._topic)
            self.last_fault = None
            self.retry_at = math.inf
            self._notify()

    def close(self) -> None:
        """Leaves the camera. Nothing is published after it, unless `place` is called again."""
        self._camera.remove_listener(self)
        self.reset()

    def _trusted_so_far(self, waiting: _Waiting) -> Surfaces | None:
        try:
            surfaces = self._measure(waiting)
        except FrameError:
            return None
        try:
            self._camera.transform(waiting.header, waiting.moment.arrived_ns)
        except FrameError as error:
            # A moving robot's transform is often a little later than its picture.
            if not (error.reason == "without_transform" and self._had_transform):
                return None
        return surfaces

    def _finish_oldest(self, give_up: bool) -> bool:
        """Publishes or refuses the oldest frame. False if there is none, or if it must wait."""
        with self._lock:
            if not self._waiting:
                return False
            waiting = self._waiting[0]
            is_late = perf_counter() > waiting.deadline
            is_due = give_up or is_late or len(self._waiting) > MOST_WAITING
            if self._has_depth and not (is_due or self._pairing.has_nearest(waiting.moment)):
                self._set_retry(waiting.deadline)
                return False
        outcome = self._locate(waiting)
        with self._lock:
            if not self._waiting or self._waiting[0] is not waiting:  # it was reset meanwhile
                return True
            if not isinstance(outcome, FrameError):
                self._answer(waiting, *outcome)
            elif is_due or outcome.reason not in MAY_STILL_COME:
                self._refuse(waiting, outcome)
            else:
                self._set_retry(perf_counter() + RETRY_S)
                return False
            self._waiting.popleft()
            self._set_retry(math.inf)
        return True

    def _set_retry(self, at: float) -> None:
        self.retry_at = at
        self._notify()

    def _locate(self, waiting: _Waiting) -> tuple[Placed, Boxes3D] | FrameError:
        header = waiting.header
        try:
            measured = self._measure(waiting) if self._has_depth else None
            view = waiting.size, waiting.bounds
            arrived_ns = waiting.moment.arrived_ns
            placed = self._camera.locate(header, arrived_ns, view, waiting.found, measured)
        except FrameError as error:
            return error.with_traceback(None)
        if target := self._camera.target:
            header = header._replace(frame_id=target.frame.encode())
        return placed, placed.boxes(header)

    def _measure(self, waiting: _Waiting) -> Surfaces:
        """Finds the surfaces again only if a nearer depth has come."""
        depth = self._nearest_depth(waiting.moment)
        surfaces = waiting.surfaces
        if surfaces is None or waiting.depth is not depth:
            surfaces = self._camera.measure(waiting.header, waiting.size, waiting.found, depth)
            waiting.surfaces = surfaces
            waiting.depth = depth
        return surfaces

    def _nearest_depth(self, moment: Moment) -> DepthFrame:
        try:
            with self._lock:
                return self._pairing.nearest(moment)
        except FrameError:
            if fault := self._camera.fault:
                cause = f"{self._topic} cannot be read: {fault}"
                raise FrameError("without_depth", cause) from None
            raise

    def _answer(self, waiting: _Waiting, placed: Placed, boxes: Boxes3D) -> None:
        located = len(boxes.objects)
        lost = len(placed.lost)
        if waiting.depth:
            self._pairing.drop_before(waiting.depth)
        self._had_transform = True
        self._trouble.note_usable(lost, waiting.moment.arrived_ns)
        is_all_on_ground = 0 < placed.on_ground == located
        if is_all_on_ground and waiting.depth and is_blank_depth(*waiting.depth.image.survey()):
            self._trouble.note_blank_depth()
        self.counts.update(objects_located=located, objects_without_depth=lost)
        if self._camera.ground:
            self.counts["objects_on_ground"] += placed.on_ground
            self.counts["objects_above_horizon"] += placed.above_horizon
        # In these two cases, an empty message would say that the way is clear.
        if waiting.is_blank:
            self._count_failure("with_blank_picture", _BLANK_PICTURE)
        elif lost and not located:
            self._count_failure("without_object_depth", describe_lost_objects(self._topic))
        else:
            self.counts["frames_located"] += 1
            self.last_located_at = perf_counter()
            self._publish(boxes)

    def _refuse(self, waiting: _Waiting, error: FrameError) -> None:
        if error.reason in ("without_transform", "without_camera_axes"):
            self._had_transform = False
        self._trouble.note_failure(error, waiting.moment.arrived_ns)
        if waiting.is_blank:
            self._count_failure("with_blank_picture", _BLANK_PICTURE)
        else:
            self._count_failure(error.reason, str(error))

    def _count_failure(self, reason: str, text: str) -> None:
        key = f"frames_{reason}"
        if not self.counts[key]:
            log.warning("a frame gets no 3D result: %s", text)
        self.counts[key] += 1
        self.last_fault = Fault(perf_counter(), text)

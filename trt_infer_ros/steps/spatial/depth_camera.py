"""One camera's depth and geometry, which all the models that read the camera share."""

from collections.abc import Callable
from time import perf_counter_ns
from typing import Any, NamedTuple, Protocol

import numpy as np

from trt_infer_ros.errors import FrameError
from trt_infer_ros.images.depth import DepthImage
from trt_infer_ros.images.geometry import Size
from trt_infer_ros.results.detections import Detections
from trt_infer_ros.settings.robot import RobotSettings
from trt_infer_ros.steps.spatial.camera_axes import OPTICAL_TO_BODY, AxesCheck, Mounts
from trt_infer_ros.steps.spatial.camera_infos import InfoTopics
from trt_infer_ros.steps.spatial.depth_check import check_depth
from trt_infer_ros.steps.spatial.depth_pairing import DepthFrame
from trt_infer_ros.steps.spatial.ground import Bounds, Floor
from trt_infer_ros.steps.spatial.placed import Placed
from trt_infer_ros.steps.spatial.registration import Registration
from trt_infer_ros.steps.spatial.surfaces import Surfaces, find_surfaces
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import CompressedFields, ImageFields
from trt_infer_ros.transport.messages.spatial import frame_of

LOWEST_MOUNT_M = 0.1  # a camera that is lower in target_frame does not have the floor at its z = 0


class Target(NamedTuple):
    """The TF frame of the results, or of the floor."""

    frame: str
    # The 4x4 transform into it, from a header's frame at its stamp. Without a stamp, it goes by
    # the second argument, which is when the picture arrived. It raises FrameError.
    lookup: Callable[[Header, int], np.ndarray]


class DepthSettings(NamedTuple):
    """What the settings say about one camera that gets 3D results. None stands for `auto`."""

    image_topic: str
    depth_topic: str  # empty for a camera that goes by the floor alone
    info_topics: InfoTopics
    tolerance_ms: float
    rectified: bool | None = None
    axes: str | None = None
    depth_scale: float | None = None

    @classmethod
    def of_camera(
        cls, settings: RobotSettings, camera: int, topics: tuple[str, str, InfoTopics]
    ) -> "DepthSettings":
        """`topics` are the full names of the picture, the depth and the CameraInfo."""
        return cls(
            *topics,
            tolerance_ms=settings.depth_tolerance_ms,
            rectified=settings.for_camera("rectified", camera),
            axes=settings.for_camera("camera_axes", camera),
            depth_scale=settings.for_camera("depth_scale", camera),
        )


class DepthListener(Protocol):
    """What a camera gives its depth to: the locator of one model."""

    def add_depth(self, header: Header, image: DepthImage, arrived_ns: int) -> None:
        """Keeps the image, which the other listeners read too."""

    def flush(self) -> None:
        """Finishes the frames that were waiting for it."""

    def reset(self) -> None:
        """Forgets all that has come."""


class DepthCamera:
    """Decodes each depth image once, for all its listeners.

    One thread adds and removes the listeners. Any thread may call the rest, which takes no lock.
    """

    def __init__(
        self,
        settings: DepthSettings,
        mounts: Mounts,
        target: Target | None = None,
        ground: Target | None = None,
    ) -> None:
        self.settings = settings
        self.target = target
        self.ground = ground
        self._mounts = mounts
        self.fault: FrameError | None = None  # of the latest depth message
        # From the optical axes into the picture's own frame; None if they are the same.
        self.to_picture_frame = OPTICAL_TO_BODY if settings.axes == "body" else None
        self._registration = Registration(
            settings.image_topic,
            settings.depth_topic,
            settings.info_topics,
            settings.rectified,
            mounts,
        )
        level = target or ground
        self._axes = AxesCheck(mounts, level.frame if level else None)
        self._listeners: list[DepthListener] = []  # replaced, not changed: other threads read it

    def add_listener(self, listener: DepthListener) -> None:
        self._listeners = [*self._listeners, listener]

    def remove_listener(self, listener: DepthListener) -> None:
        self._listeners = [each for each in self._listeners if each is not listener]

    def read_info(self, topic: str, message: bytes) -> None:
        """Takes a serialised CameraInfo, from one of the settings' `info_topics`."""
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
            image = _decode(fields)._replace(scale=self.settings.depth_scale)
        except FrameError as error:
            self.fault = error.with_traceback(None)
            return
        self.fault = None
        listeners = self._listeners
        for listener in listeners:
            listener.add_depth(fields.header, image, arrived_ns)
        for listener in listeners:  # this can take milliseconds, so all get the depth first
            listener.flush()

    def reset(self) -> None:
        """Forgets the frames and the trouble from before the camera was switched off."""
        self.fault = None
        for listener in self._listeners:
            listener.reset()

    def measure(self, header: Header, size: Size, found: Detections, depth: DepthFrame) -> Surfaces:
        """The surfaces of the objects in a picture of that header and size. Raises FrameError."""
        lenses = self._registration.lenses(frame_of(header), size, depth)
        surfaces = find_surfaces(found, size, depth.image, lenses.picture, lenses.depth)
        try:
            check_depth(depth.image, surfaces, self.settings.depth_topic)
        except FrameError as error:
            # An object that is too near can fill the view, and the floor still places it.
            if not (error.reason == "with_blank_depth" and self.ground and len(found)):
                raise
        return surfaces

    def locate(
        self,
        header: Header,
        arrived_ns: int,
        view: tuple[Size, Bounds],
        found: Detections,
        measured: Surfaces | None,
    ) -> Placed:
        """Adds the objects that only the floor can place. Raises FrameError.

        `view` is the picture's size, and the part that the model saw. `measured` is None for a
        camera without depth.
        """
        transform = self.transform(header, arrived_ns)
        if not self.ground:
            return Placed(found, measured, None, transform, self._guess_floor(header, transform))
        size, bounds = view
        if measured and measured.fit:
            lens = measured.fit.sampler.camera
        else:
            lens = self._registration.picture_lens(frame_of(header), size)
        to_ground = self._from_optical(self.ground.lookup(header, arrived_ns))
        standing = Floor(lens, size, to_ground).place(found, bounds)
        return Placed(found, measured, standing, transform, to_ground)

    def _guess_floor(self, header: Header, transform: np.ndarray | None) -> np.ndarray | None:
        """Without ground_frame, heights count from the robot's base, or else in target_frame."""
        to_base = self._mounts.to_base(frame_of(header))
        if to_base is not None:
            return self._from_optical(to_base)
        if transform is not None and transform[2, 3] >= LOWEST_MOUNT_M:
            return transform
        return None

    def _from_optical(self, from_picture_frame: np.ndarray) -> np.ndarray:
        if self.to_picture_frame is None:
            return from_picture_frame
        return from_picture_frame @ self.to_picture_frame

    def transform(self, header: Header, arrived_ns: int) -> np.ndarray | None:
        """From the optical axes into the results' frame; None if the same. Raises FrameError."""
        frame = frame_of(header)
        to_target = None
        if self.target and self.target.frame != frame:
            to_target = self.target.lookup(header, arrived_ns)
        if self.settings.axes is None:
            to_level = to_target
            if self.ground and not self.target:
                to_level = self.ground.lookup(header, arrived_ns)
            self._axes.check(frame, to_level)
        if to_target is None:
            return self.to_picture_frame
        return self._from_optical(to_target)


def _decode(fields: ImageFields | CompressedFields) -> DepthImage:
    if isinstance(fields, CompressedFields):
        return DepthImage.from_compressed(fields.data, fields.format)
    return DepthImage.from_buffer(
        fields.data, fields.width, fields.height, fields.step, fields.encoding, fields.big_endian
    )

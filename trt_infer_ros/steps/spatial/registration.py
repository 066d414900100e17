"""Checks that a picture, its depth and a CameraInfo are all of one camera."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import NamedTuple

from trt_infer_ros.errors import FrameError
from trt_infer_ros.images.geometry import Size
from trt_infer_ros.steps.spatial.camera_axes import Mounts
from trt_infer_ros.steps.spatial.camera_infos import InfoTopics, LatestInfo
from trt_infer_ros.steps.spatial.depth_pairing import DepthFrame
from trt_infer_ros.steps.spatial.intrinsics import (
    choose_intrinsics,
    has_distortion,
    is_named_rectified,
)
from trt_infer_ros.transport.messages.spatial import CameraInfo, Intrinsics, frame_of

ASPECT_TOLERANCE = 0.02  # between the aspect ratios of the picture and of its depth

_choose_intrinsics = lru_cache(maxsize=32)(choose_intrinsics)


class Lenses(NamedTuple):
    """The projections of a picture and of its depth."""

    picture: Intrinsics
    depth: Intrinsics | None = None  # where it may not be the picture's; it has no distortion


class _View(NamedTuple):
    """The frame and the size of a picture, or of its depth."""

    frame: str
    size: Size


class Registration:
    """Keeps a camera's CameraInfo. One thread reads messages, and any may ask for lenses."""

    def __init__(
        self,
        image_topic: str,
        depth_topic: str,
        info_topics: InfoTopics,
        rectified: bool | None,
        mounts: Mounts,
    ) -> None:
        self._image_topic = image_topic
        self._depth_topic = depth_topic
        self._info_topics = info_topics
        self._rectified = rectified
        self._is_raw = not rectified
        if rectified is None:
            self._is_raw = not is_named_rectified(image_topic)
        self._mounts = mounts
        self._infos = {topic: LatestInfo() for topic in info_topics.names}

    def read_info(self, topic: str, message: bytes) -> None:
        self._infos[topic].read(message)

    def lenses(self, frame: str, size: Size, depth_frame: DepthFrame) -> Lenses:
        """For a picture of that frame and size. Raises FrameError."""
        depth_height, depth_width = depth_frame.image.values.shape
        depth_size = Size(depth_width, depth_height)
        depth = _View(frame_of(depth_frame.header) or frame, depth_size)
        picture = _View(frame or depth.frame, size)
        if not self._is_same_frame(picture.frame, depth.frame):
            raise self._unregistered(f"in the frame '{depth.frame}', and the picture in '{frame}'")
        if not _have_same_shape(size, depth_size):
            raise self._unregistered(f"{_as_text(depth_size)}, and the picture {_as_text(size)}")
        with _naming(self._info_topics.depth):
            if info := self._infos[self._info_topics.depth].get(depth.frame):
                return self._from_both(info, picture, depth) or self._from_one(info, depth)
        if topic := self._info_topics.picture:
            with _naming(topic):
                if info := self._infos[topic].get(picture.frame):
                    return self._from_one(info, picture)
        raise self._without_info()

    def picture_lens(self, frame: str, size: Size) -> Intrinsics:
        """For a camera without depth. Raises FrameError."""
        topic = self._info_topics.depth
        with _naming(topic):
            if info := self._infos[topic].get(frame):
                return self._lens(info, _View(frame, size), self._image_topic, self._rectified)
        raise self._without_info()

    def _without_info(self) -> FrameError:
        return FrameError(
            "without_camera_info",
            f"no CameraInfo has come on {' or '.join(self._infos)}.\n"
            "Publish it, or set camera_info_topics.",
        )

    def _from_one(self, info: CameraInfo, view: _View) -> Lenses:
        camera = self._lens(info, view, self._image_topic, self._rectified)
        if camera.distortion and is_named_rectified(self._depth_topic):
            return Lenses(camera, self._lens(info, view, self._depth_topic, rectified=True))
        return Lenses(camera)

    def _from_both(self, depth_info: CameraInfo, picture: _View, depth: _View) -> Lenses | None:
        """None unless the picture's own CameraInfo is sound, and can add to the depth's.

        Some drivers leave D out of the depth's, although the depth is aligned to a raw picture.
        """
        topic = self._info_topics.picture
        are_two_sensors = picture.frame != depth.frame  # in one place, but their views may differ
        if not topic or has_distortion(depth_info) or not (self._is_raw or are_two_sensors):
            return None
        with suppress(FrameError):
            info = self._infos[topic].get(picture.frame)
            if info and info.frame == picture.frame:
                camera = self._lens(info, picture, self._image_topic, self._rectified)
                if are_two_sensors or (camera.distortion and is_named_rectified(self._depth_topic)):
                    own = self._lens(depth_info, depth, self._depth_topic, rectified=True)
                    return Lenses(camera, own)
                return Lenses(camera)
        return None

    def _lens(
        self, info: CameraInfo, view: _View, topic: str, rectified: bool | None
    ) -> Intrinsics:
        frame, size = view
        if frame and info.frame and not self._is_same_frame(info.frame, frame):
            raise _of_another_camera(f"the frame '{info.frame}', and the images are in '{frame}'")
        if not (info.width and info.height):
            info = info._replace(width=size.width, height=size.height)
        camera = _choose_intrinsics(info, topic, rectified)
        calibrated = Size(camera.width, camera.height)
        if not _have_same_shape(calibrated, size):
            raise _of_another_camera(f"{_as_text(calibrated)}, and the images are {_as_text(size)}")
        return camera

    def _is_same_frame(self, one: str, other: str) -> bool:
        return one == other or self._mounts.coincide(one, other)

    def _unregistered(self, cause: str) -> FrameError:
        return FrameError(
            "unregistered",
            f"{self._depth_topic} is not registered to the picture: it is {cause}.\nGive the "
            "driver's aligned depth, such as aligned_depth_to_color, or that of depth_image_proc's "
            "register.",
        )


@contextmanager
def _naming(topic: str) -> Iterator[None]:
    """Says in an error which topic's CameraInfo it is about."""
    try:
        yield
    except FrameError as error:
        cause = f"the CameraInfo on {topic} cannot be used: {error}"
        raise FrameError("without_camera_info", cause) from None


def _of_another_camera(cause: str) -> FrameError:
    return FrameError(
        "malformed", f"it is for {cause}.\nSet camera_info_topics to that camera's own."
    )


def _as_text(size: Size) -> str:
    return f"{size.width}x{size.height}"


def _have_same_shape(one: Size, other: Size) -> bool:
    difference = abs(one.width * other.height - one.height * other.width)
    return difference <= ASPECT_TOLERANCE * one.width * other.height

"""Checks that a picture, its depth and a CameraInfo are all of one camera."""

from functools import lru_cache
from typing import NamedTuple

from trt_infer_ros.errors import FrameError
from trt_infer_ros.images.geometry import Size
from trt_infer_ros.messages.spatial import CameraInfo, Intrinsics, frame_of
from trt_infer_ros.pipeline.depth_pairing import DepthFrame
from trt_infer_ros.steps.intrinsics import choose_intrinsics, is_named_rectified

ASPECT_TOLERANCE = 0.02  # between the aspect ratios of the picture and of its depth
MOST_CAMERAS = 16  # that send their CameraInfo on one topic

_choose_intrinsics = lru_cache(maxsize=32)(choose_intrinsics)


class Lenses(NamedTuple):
    """The projections of a picture and of its depth."""

    picture: Intrinsics
    depth: Intrinsics | None = None  # where the depth is rectified and the picture is not


class Registration:
    """Keeps a topic's CameraInfo. One thread reads messages, and any may ask for lenses."""

    def __init__(self, topics: tuple[str, str], image_topic: str, rectified: bool | None) -> None:
        self._depth_topic, self._info_topic = topics
        self._image_topic = image_topic
        self._rectified = rectified
        self._latest: CameraInfo | FrameError | None = None
        self._by_frame: dict[str, CameraInfo] = {}

    def read_info(self, message: bytes) -> None:
        try:
            info = CameraInfo.read(message)
        except FrameError as error:
            self._latest = error.with_traceback(None)
            return
        if len(self._by_frame) > MOST_CAMERAS:
            self._by_frame = {}
        self._by_frame[info.frame] = self._latest = info

    def lenses(self, frame: str, size: Size, depth: DepthFrame) -> Lenses:
        """For a picture of that frame and size. Raises FrameError."""
        depth_size = Size(*depth.image.values.shape[::-1])
        depth_frame = frame_of(depth.header)
        if frame and depth_frame and frame != depth_frame:
            raise self._unregistered(f"in the frame '{depth_frame}', and the picture in '{frame}'")
        if not _have_same_shape(size, depth_size):
            raise self._unregistered("{}x{}, and the picture {}x{}".format(*depth_size, *size))
        if self._latest is None:
            raise FrameError(
                "without_camera_info",
                f"no CameraInfo has come on {self._info_topic}.\n"
                "Publish it, or set camera_info_topics.",
            )
        try:
            return self._checked(self._latest, frame or depth_frame, depth_size)
        except FrameError as error:
            raise FrameError(
                "without_camera_info",
                f"the CameraInfo on {self._info_topic} cannot be used: {error}",
            ) from None

    def _checked(self, info: CameraInfo | FrameError, frame: str, size: Size) -> Lenses:
        if isinstance(info, FrameError):
            raise FrameError(info.reason, str(info))
        if frame and info.frame:
            info = self._by_frame.get(frame, info)
            if info.frame != frame:
                raise _of_another_camera(f"the frame '{info.frame}', and the depth in '{frame}'")
        if not (info.width and info.height):
            info = info._replace(width=size.width, height=size.height)
        camera = _choose_intrinsics(info, self._image_topic, self._rectified)
        if not _have_same_shape(Size(camera.width, camera.height), size):
            raise _of_another_camera("{}x{}, and the depth is {}x{}".format(*camera[:2], *size))
        if camera.distortion and is_named_rectified(self._depth_topic):
            return Lenses(camera, _choose_intrinsics(info, self._depth_topic, rectified=True))
        return Lenses(camera)

    def _unregistered(self, cause: str) -> FrameError:
        return FrameError(
            "unregistered",
            f"{self._depth_topic} is not registered to the picture: it is {cause}.\nGive the "
            "driver's aligned depth, such as aligned_depth_to_color, or that of depth_image_proc's "
            "register.",
        )


def _of_another_camera(cause: str) -> FrameError:
    return FrameError(
        "malformed", f"it is for {cause}.\nSet camera_info_topics to the depth's own."
    )


def _have_same_shape(one: Size, other: Size) -> bool:
    difference = abs(one.width * other.height - one.height * other.width)
    return difference <= ASPECT_TOLERANCE * one.width * other.height

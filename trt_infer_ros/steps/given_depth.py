"""Places a result in 3D with depth that the caller gives, and not a topic."""

import threading
from dataclasses import replace
from typing import Any

import numpy as np

from trt_infer_ros.errors import FrameError
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.region import Region
from trt_infer_ros.results.detections import Detections
from trt_infer_ros.settings import Settings
from trt_infer_ros.steps.spatial.camera_axes import Mounts
from trt_infer_ros.steps.spatial.camera_infos import InfoTopics
from trt_infer_ros.steps.spatial.depth_camera import DepthCamera, DepthSettings
from trt_infer_ros.steps.spatial.depth_trouble import BAD_GEOMETRY, NO_DEPTH
from trt_infer_ros.steps.spatial.locator import Locator
from trt_infer_ros.transport.messages.arrays import as_image
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import CompressedFields, ImageFields
from trt_infer_ros.transport.messages.rclpy_objects import image_from, write_camera_info
from trt_infer_ros.transport.messages.spatial import Boxes3D

_INFO = "camera_info"


class GivenDepth:
    """It makes the node's checks, and raises where the node is silent. Any thread may call it."""

    def __init__(self, settings: Settings, camera: int) -> None:
        names = "the image", "depth", InfoTopics(_INFO)
        self._camera = DepthCamera(DepthSettings.of_camera(settings, camera, names), Mounts())
        self._boxes: list[Boxes3D] = []
        self._locator = Locator(self._camera, self._boxes.append)
        self._lock = threading.Lock()

    def place(
        self, header: Header, frame: Frame, found: Detections, depth: Any, camera_info: Any
    ) -> Detections:
        """The objects with their `positions`. Raises FrameError if those cannot be trusted."""
        fields = _depth_fields(depth, header)
        info = write_camera_info(camera_info)
        with self._lock:
            self._camera.reset()
            self._boxes.clear()
            self._camera.read_info(_INFO, info)
            self._camera.read_depth(fields, type(fields), 0)
            found = self._locator.place(header, Region.whole(frame), found, 0)
            self._locator.flush(give_up=True)
            word, text = self._locator.trouble or ("", "")
            if word in (NO_DEPTH, BAD_GEOMETRY):
                raise FrameError(word, _with_fix_for_caller(text))
            if not self._boxes:
                return found
            # The cloud would keep the depth alive for as long as the result.
            return replace(found, boxes_3d=self._boxes.pop()._replace(cloud=None))


def _depth_fields(depth: Any, header: Header) -> ImageFields | CompressedFields:
    if not isinstance(depth, np.ndarray):
        return image_from(depth, "depth")
    if depth.ndim == 3 and depth.shape[2] == 1:
        depth = depth[..., 0]
    if depth.ndim == 2 and depth.dtype.kind == "f":
        return as_image(header, depth.astype(np.float32, copy=False))
    if depth.ndim == 2 and depth.dtype == np.uint16:
        return as_image(header, depth)
    raise FrameError(
        "malformed",
        f"depth is an array of {depth.dtype}, shaped {depth.shape}.\n"
        "Give height x width, of uint16 millimetres or of float metres.",
    )


def _with_fix_for_caller(text: str) -> str:
    """The node's fix may be a parameter that names a topic."""
    cause, _, fix = text.partition("\n")
    if "_topics" in fix:
        fix = "Give the depth that is aligned to this picture, and that camera's CameraInfo."
    return f"{cause}\n{fix}"

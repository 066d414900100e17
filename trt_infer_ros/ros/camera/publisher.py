"""Publishes each capture as a shared frame, with its CameraInfo."""

import logging
import time
from collections import Counter
from typing import Any

from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, RegionOfInterest

from trt_infer_ros.errors import FrameError, SettingsError
from trt_infer_ros.ros.camera.calibration import frame_size
from trt_infer_ros.ros.camera.info_topics import InfoPublisher
from trt_infer_ros.ros.camera.source import Capture
from trt_infer_ros.ros.remapping import resolve_topic
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.shared.protocol import MAX_FRAME_ID
from trt_infer_ros.transport.shared.publisher import FramePublisher

log = logging.getLogger(__name__)


class CameraPublisher:
    """A camera's topics. One thread uses it; sources reserve their slots from `frames`."""

    def __init__(
        self,
        node: Node,
        topic: str,
        *,
        frame_id: str = "camera",
        calibration: dict[str, Any] | None = None,
        group: str | None = None,
    ) -> None:
        if len(frame_id.encode(errors="replace")) > MAX_FRAME_ID or not frame_id.isprintable():
            raise SettingsError(
                f"frame_id cannot be used.\nGive up to {MAX_FRAME_ID} bytes of printable text."
            )
        self._topic = resolve_topic(node, topic)
        self._node = node
        self._frame_id = frame_id
        self._calibration = calibration
        self._info: Any = None
        self._size: tuple[int, int] | None = None  # of the frames that `_info` is for
        self._faults = Counter[str]()
        self.frames = FramePublisher(topic, node=node, group=group)
        self._infos = InfoPublisher(node, self._topic)

    @property
    def is_read(self) -> bool:
        """Whether anything takes the frames, in shared memory or over DDS."""
        return bool(self.frames.readers or self._node.count_subscribers(self._topic))

    def is_wanted(self) -> bool:
        """Whether anything takes the frames, or the CameraInfo that comes with each."""
        return self.is_read or self._infos.is_read

    def publish(self, capture: Capture) -> Header:
        """Gives the capture's slot back, whatever happens."""
        stamp_ns = self._node.get_clock().now().nanoseconds
        if capture.captured_ns is not None:  # by its age, so that a step of the clock is followed
            age_ns = time.monotonic_ns() - capture.captured_ns
            stamp_ns = max(stamp_ns - age_ns, 0)
        try:
            info = self._info_for(capture)
            self._send(capture, stamp_ns)
        finally:
            self.frames.cancel(capture.slot)
        info.header.stamp.sec, info.header.stamp.nanosec = divmod(stamp_ns, 10**9)
        self._infos.publish(info)
        return Header.at(stamp_ns, self._frame_id.encode())

    def _send(self, capture: Capture, stamp_ns: int) -> None:
        bit_depth, yuv = capture.coding
        self.frames.describe(bit_depth=bit_depth, yuv_matrix=yuv.matrix, full_range=yuv.full_range)
        try:
            self.frames.send(
                capture.slot,
                encoding=capture.encoding,
                width=capture.width,
                height=capture.height,
                step=capture.step,
                size=capture.size,
                stamp_ns=stamp_ns,
                frame_id=self._frame_id,
            )
        except FrameError as error:
            if capture.step:  # a raw layout that is refused once is refused for ever
                raise SettingsError(str(error)) from error
            self._faults[error.reason] += 1
            count = self._faults[error.reason]
            if count.bit_count() == 1:  # the 1st, the 2nd, the 4th and so on
                log.warning("frames that made no Image: %d so far, because %s", count, error)

    def _info_for(self, capture: Capture) -> Any:
        """Without a calibration for this size its matrices are zero, which means uncalibrated."""
        size = capture.width, capture.height
        if size == self._size:
            return self._info
        fields = self._calibration
        if fields and (calibrated := frame_size(fields)) != size:
            problem = (
                f"the calibration is for {calibrated[0]}x{calibrated[1]}, and the frames are "
                f"{size[0]}x{size[1]}.\nSet the camera to that size, or calibrate it at this one."
            )
            if not self._info:
                raise SettingsError(problem)
            log.warning("camera_info says uncalibrated, because %s", problem)
            fields = None
        if not self._info:
            log.info("publishing %s: %dx%d %s", self._topic, *size, capture.encoding)
        fields = fields or {"width": size[0], "height": size[1]}
        roi = RegionOfInterest(**fields.get("roi", {}))
        self._info = CameraInfo(**fields | {"roi": roi})
        self._size = size
        self._info.header.frame_id = self._frame_id
        return self._info

    def close(self) -> None:
        self._infos.close()
        self.frames.close()

"""Taking an image from a subscription in one copy, without holding the GIL.

rclpy copies a frame three times with the GIL held, even as raw bytes. At four 1080p cameras that
is most of every second, during which no device can be fed. This calls rcl through ctypes, which
releases the GIL, and has it fill ROS's C message: for its serialised form, Fast DDS copies twice.
"""

import ctypes
from ctypes import c_int64, c_uint8, c_void_p
from typing import Any, NamedTuple

import numpy as np
from rclpy.impl.implementation_singleton import rclpy_implementation as _rclpy
from rclpy.utilities import get_rmw_implementation_identifier

from trt_infer_ros.errors import FrameError
from trt_infer_ros.ros.rcl import c_image
from trt_infer_ros.ros.rcl.c_image import RCL_RET_OK, CCompressedImage, CImage
from trt_infer_ros.transport.messages.cdr import Header, Reader
from trt_infer_ros.transport.messages.image import CompressedFields, ImageFields

RCL_RET_SUBSCRIPTION_TAKE_FAILED = 401
# RCL_RET_ERROR and RCL_RET_BAD_ALLOC: how rmw_zenoh and others report one message as unreadable.
BAD_MESSAGE = (1, 10)
UNREAD = 0xFFFFFFFF  # no stamp has so many nanoseconds


class Taken(NamedTuple):
    """One message from a subscription, and what the middleware says about it."""

    message: bytes | ImageFields | CompressedFields  # b"" if the middleware could not read it
    sent_ns: int  # by the sender's system clock; 0 where the middleware does not tell
    publisher: bytes = b""
    number: int | None = None  # among its publisher's messages, where the middleware counts them

    @property
    def header(self) -> Header | None:
        if not isinstance(self.message, bytes):
            return self.message.header
        try:
            return Reader(self.message).header()
        except FrameError:
            return None


UNREADABLE = Taken(b"", 0)


class _Info(ctypes.Structure):
    """rmw_message_info_t, with room for what differs between releases."""

    _fields_ = (
        *(("sent_ns", c_int64), ("received_ns", c_int64)),
        *(("number", c_int64), ("number_received", c_int64)),  # -1 where they are not known
        *(("implementation", c_void_p), ("publisher", c_uint8 * 16), ("rest", c_uint8 * 256)),
    )


class _Message:
    """Owns a C image, for as long as any view of its pixels lives."""

    def __init__(self, messages: Any, name: str) -> None:
        self._destroy = getattr(messages, f"sensor_msgs__msg__{name}__destroy")
        self.address = getattr(messages, f"sensor_msgs__msg__{name}__create")()
        if not self.address:
            raise MemoryError("there is no memory for another image")
        layout = CImage if name == "Image" else CCompressedImage
        self.image = layout.from_address(self.address)
        self.image.nanosec = UNREAD

    def fields(self) -> ImageFields | CompressedFields:
        image = self.image
        self.__array_interface__ = {
            "data": (image.data.data, True),  # read-only
            "shape": (image.data.size,),
            "typestr": "|u1",
            "version": 3,
        }
        header = Header(image.sec, image.nanosec, image.frame_id.copy())
        data = np.asarray(self).data if image.data.size else b""
        if isinstance(image, CCompressedImage):
            return CompressedFields(header, image.format.copy().decode(errors="replace"), data)
        return ImageFields(
            header,
            image.height,
            image.width,
            image.encoding.copy().decode(errors="replace"),
            bool(image.is_bigendian),
            image.step,
            data,
        )

    def __del__(self) -> None:
        self._destroy(self.address)


class MessageTaker:
    """For one subscription to an Image or a CompressedImage, and one thread."""

    def __init__(self, subscription: Any) -> None:
        self._subscription = subscription
        self._libraries = c_image.libraries()
        self._passes_over_unreadable = "fastrtps" in get_rmw_implementation_identifier()
        self._info = _Info()
        self.held: Taken | None = None  # the next call gives this, though no wait set shows it

    def __call__(self) -> Taken | None:
        if self.held:
            held = self.held
            self.held = None
            return held
        if self._libraries is None:
            return self._take_through_rclpy()
        handle = self._subscription.handle
        rcl, messages = self._libraries
        message = _Message(messages, self._subscription.msg_type.__name__)
        messages.rcutils_reset_error()
        status = rcl.rcl_take(handle.pointer, message.address, ctypes.byref(self._info), None)
        if status not in (*BAD_MESSAGE, RCL_RET_OK, RCL_RET_SUBSCRIPTION_TAKE_FAILED):
            reason = self._libraries.pop_error(status)
            raise RuntimeError(f"rcl cannot take from {self._subscription.topic_name}: {reason}")
        # Of a message that it read only in part, Cyclone says "taken". Fast DDS goes on to the
        # next, or says "none"; and of one whose pixels are cut short, it reports no error.
        began = message.image.nanosec != UNREAD
        failed = status in BAD_MESSAGE or messages.rcutils_error_is_set()
        if not (failed or (began and status != RCL_RET_OK)):
            return self._whole(message) if status == RCL_RET_OK else None
        if status == RCL_RET_OK and self._passes_over_unreadable:
            self.held = self._whole(message)
        return UNREADABLE

    def _take_through_rclpy(self) -> Taken | None:
        try:
            taken = self._subscription.handle.take_message(self._subscription.msg_type, True)
        except (_rclpy.RCLError, MemoryError):
            return UNREADABLE
        if not taken:
            return None
        message, info = taken
        # Numbers mean nothing without their publisher, which older releases leave out.
        if not (publisher := info.get("publisher_gid")):
            return Taken(message, info["source_timestamp"])
        number = info.get("publication_sequence_number")
        return Taken(message, info["source_timestamp"], bytes(publisher["data"]), number)

    def _whole(self, message: _Message) -> Taken:
        info = self._info
        number = info.number if info.number > 0 else None
        return Taken(message.fields(), info.sent_ns, bytes(info.publisher), number)

"""ROS's C forms of images, and the libraries that take and publish them, through ctypes."""

import ctypes
import logging
from ctypes import c_int32, c_size_t, c_uint8, c_uint32, c_void_p
from functools import cache
from typing import Any, NamedTuple

from rclpy.impl.implementation_singleton import rclpy_implementation as _rclpy

log = logging.getLogger(__name__)

RCL_RET_OK = 0


class CSequence(ctypes.Structure):
    """A string or an array of bytes, as rosidl lays either out."""

    _fields_ = (("data", c_void_p), ("size", c_size_t), ("capacity", c_size_t))

    def copy(self) -> bytes:
        return ctypes.string_at(self.data, self.size)


class CImage(ctypes.Structure):
    """sensor_msgs__msg__Image."""

    _fields_ = (
        *(("sec", c_int32), ("nanosec", c_uint32), ("frame_id", CSequence)),
        *(("height", c_uint32), ("width", c_uint32), ("encoding", CSequence)),
        *(("is_bigendian", c_uint8), ("step", c_uint32), ("data", CSequence)),
    )


class CCompressedImage(ctypes.Structure):
    """sensor_msgs__msg__CompressedImage."""

    _fields_ = (
        *(("sec", c_int32), ("nanosec", c_uint32), ("frame_id", CSequence)),
        *(("format", CSequence), ("data", CSequence)),
    )


class Libraries(NamedTuple):
    """Calls into `rcl` release the GIL, and those into `messages` keep it."""

    rcl: Any
    messages: Any

    def pop_error(self, status: int) -> str:
        """Why this thread's last call into `rcl` failed, or its status if it gave no reason."""
        reason = self.messages.rcutils_get_error_state()  # a struct that starts with the text
        self.messages.rcutils_reset_error()
        return reason.decode(errors="replace") if reason else f"status {status}"


@cache
def libraries() -> Libraries | None:
    """Found through the Python extensions, so that they are the very ones that rclpy uses."""
    try:
        from sensor_msgs import sensor_msgs_s__rosidl_typesupport_c as type_support

        # Making and freeing a message are too quick to be worth giving up the GIL for.
        rcl = ctypes.CDLL(_rclpy.__file__)
        messages = ctypes.PyDLL(type_support.__file__)
        rcl.rcl_take.argtypes = [c_void_p] * 4
        rcl.rcl_publish.argtypes = [c_void_p] * 3
        layouts = {"Image": CImage, "CompressedImage": CCompressedImage}
        for name in layouts:
            getattr(messages, f"sensor_msgs__msg__{name}__create").restype = c_void_p
            getattr(messages, f"sensor_msgs__msg__{name}__destroy").argtypes = [c_void_p]
        messages.rcutils_error_is_set.restype = ctypes.c_bool
        messages.rcutils_get_error_state.restype = ctypes.c_char_p
        if all(_has_our_layout(messages, *each) for each in layouts.items()):
            return Libraries(rcl, messages)
        cause = "this ROS 2 lays an Image out in another way"
    except (ImportError, OSError, AttributeError) as error:
        cause = str(error)
    log.warning("images are taken and published through rclpy, which is slower: %s", cause)
    return None


def _has_our_layout(messages: Any, name: str, layout: Any) -> bool:
    """Whether ROS's C message is `layout`, as it is from Humble to Kilted.

    In an array of two new images, the second one's empty strings are where we expect them only if
    the size and the offsets are all ours. No pointer is followed to find that out.
    """
    create, destroy = (
        getattr(messages, f"sensor_msgs__msg__{name}__Sequence__{verb}")
        for verb in ("create", "destroy")
    )
    create.argtypes = [c_size_t]
    create.restype = c_void_p
    destroy.argtypes = [c_void_p]
    pair = create(2)
    try:
        images = (layout * 2).from_address(CSequence.from_address(pair).data)
        names = [field for field, kind in layout._fields_ if kind is CSequence]
        sequences = [getattr(image, field) for image in images for field in names]
        return [(each.size, each.capacity) for each in sequences] == 2 * [(0, 1), (0, 1), (0, 0)]
    finally:
        destroy(pair)

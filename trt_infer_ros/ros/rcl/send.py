"""Publishing an image from where its pixels lie, without holding the GIL.

Packing it as bytes would cost one copy and rclpy a second, before the middleware makes its own.
This points ROS's C message at the pixels, and gives that to rcl.
"""

import ctypes
from typing import Any

import numpy as np

from trt_infer_ros.ros.rcl import c_image
from trt_infer_ros.ros.rcl.c_image import RCL_RET_OK, CImage, CSequence
from trt_infer_ros.transport.messages.image import ImageFields


def send_image(publisher: Any, image: ImageFields) -> None:
    """Any thread may call it. The middleware has copied the pixels when it returns."""
    if (libraries := c_image.libraries()) is None:
        publisher.publish(image.write())
        return
    sec, nanosec, frame_id = image.header
    buffers = [  # these must live until rcl has read them
        np.frombuffer(each, np.uint8)
        for each in (frame_id + b"\0", image.encoding.encode() + b"\0", image.data)
    ]
    name, encoding, data = (CSequence(each.ctypes.data, each.size, each.size) for each in buffers)
    name.size -= 1  # a string's size leaves out its final zero
    encoding.size -= 1
    message = CImage(
        sec, nanosec, name, image.height, image.width, encoding, image.big_endian, image.step, data
    )
    with publisher.handle:  # keeps its pointer alive
        status = libraries.rcl.rcl_publish(publisher.handle.pointer, ctypes.byref(message), None)
    if status != RCL_RET_OK:
        reason = libraries.pop_error(status)
        raise RuntimeError(f"rcl cannot publish on {publisher.topic}: {reason}")

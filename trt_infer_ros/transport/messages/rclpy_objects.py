"""rclpy's message objects, for a node of one's own. Reading them needs no ROS."""

import importlib
import struct
from typing import Any

import numpy as np

from trt_infer_ros.errors import FrameError, MissingDependencyError
from trt_infer_ros.transport.messages.cdr import Header, Writer
from trt_infer_ros.transport.messages.image import CompressedFields, ImageFields


def is_message(value: Any) -> bool:
    return hasattr(value, "header")


def header_from(header: Any) -> Header:
    """From a std_msgs/Header."""
    try:
        return Header(header.stamp.sec, header.stamp.nanosec, header.frame_id.encode())
    except AttributeError:
        raise _wrong_type("header", header, "a std_msgs/Header, such as image.header") from None


def image_from(message: Any, name: str = "the image") -> ImageFields | CompressedFields:
    """A view on an Image or a CompressedImage. `name` is for the error."""
    try:
        header = header_from(message.header)
        data = _bytes_of(message.data)
        if hasattr(message, "format"):
            return CompressedFields(header, message.format, data)
        layout = message.encoding, bool(message.is_bigendian), message.step
        return ImageFields(header, message.height, message.width, *layout, data)
    except AttributeError:
        raise _wrong_type(name, message, "an Image, a CompressedImage or an array") from None


def write_camera_info(info: Any) -> bytes:
    """Serialises a CameraInfo."""
    try:
        writer = Writer().header(header_from(info.header)).uint32(info.height).uint32(info.width)
        writer.string(info.distortion_model.encode()).uint32(len(info.d))
        writer.doubles(*info.d, *info.k, *info.r, *info.p)
        writer.uint32(info.binning_x).uint32(info.binning_y)
        roi = info.roi
        writer.uint32(roi.x_offset).uint32(roi.y_offset).uint32(roi.height).uint32(roi.width)
        return writer.uint8(roi.do_rectify).message()
    except (AttributeError, struct.error):
        raise _wrong_type("camera_info", info, "a sensor_msgs/CameraInfo") from None


def as_object(kind: str, message: bytes) -> Any:
    """Deserialises a message of a type such as vision_msgs/msg/Detection2DArray."""
    package, _, name = kind.rpartition("/")
    try:
        from rclpy.serialization import deserialize_message

        module = importlib.import_module(package.replace("/", "."))
    except ImportError as error:
        raise MissingDependencyError(
            f"a {kind} needs ROS 2, and {error.name} cannot be imported.\n"
            "Source ROS 2's setup file, and install that package."
        ) from error
    return deserialize_message(message, getattr(module, name))


def _bytes_of(data: Any) -> memoryview:
    if isinstance(data, list):
        data = bytes(data)
    return np.frombuffer(data, np.uint8).data


def _wrong_type(name: str, value: Any, wanted: str) -> FrameError:
    return FrameError("malformed", f"{name} is of type {type(value).__name__}.\nGive {wanted}.")

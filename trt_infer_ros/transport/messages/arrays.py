"""Arrays as sensor_msgs/Image and sensor_msgs/PointCloud2."""

import math
from collections.abc import Sequence

import numpy as np

from trt_infer_ros.errors import FrameError
from trt_infer_ros.transport.messages.cdr import Header, Reader, Writer
from trt_infer_ros.transport.messages.image import ImageFields

IMAGE = "sensor_msgs/msg/Image"
POINT_CLOUD = "sensor_msgs/msg/PointCloud2"
_TYPES = {"mono8": "uint8", "16UC1": "uint16", "32FC1": "float32"}
_ENCODINGS = {np.dtype(dtype): name for name, dtype in _TYPES.items()}
_AXES = (b"x", b"y", b"z")
_FLOAT32 = 7  # PointField's code


def as_image(header: Header, array: np.ndarray) -> ImageFields:
    """A view on [rows, columns] of uint8, uint16 or float32; or on a BGR picture."""
    height, width, *channels = array.shape
    encoding = "bgr8" if channels else _ENCODINGS[array.dtype]
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    step = math.prod(array.shape[1:]) * array.itemsize
    return ImageFields(header, height, width, encoding, False, step, data)


def write_array(header: Header, array: np.ndarray) -> bytes:
    return as_image(header, array).write()


def read_array(message: bytes) -> np.ndarray:
    """A view on an Image such as `write_array` makes."""
    image = ImageFields.read(message)
    dtype = _TYPES.get(image.encoding)
    pixels = image.height * image.width
    if dtype is None or len(image.data) != pixels * np.dtype(dtype).itemsize:
        raise FrameError("malformed", "the image is not a result.\nCheck its publisher.")
    return np.frombuffer(image.data, dtype).reshape(image.height, image.width)


def write_keypoints(header: Header, keypoints: np.ndarray) -> bytes:
    """A PointCloud2 with a row for each object, from [objects, points, 3]; or 4, with a z."""
    axes = _AXES[: keypoints.shape[2] - 1]
    return write_cloud(header, keypoints, [*axes, b"score"])


def write_points(header: Header, points: np.ndarray) -> bytes:
    """A PointCloud2 of one row, from [points, 4]: x, y, z and the object's index."""
    return write_cloud(header, points[None], [*_AXES, b"object"])


def write_cloud(header: Header, values: np.ndarray, fields: Sequence[bytes]) -> bytes:
    """A PointCloud2 of float32, from finite [rows, points, fields]."""
    rows, points, count = values.shape
    writer = Writer().header(header).uint32(rows).uint32(points).uint32(count)
    for index, name in enumerate(fields):
        writer.string(name).uint32(4 * index).uint8(_FLOAT32).uint32(1)
    data = values.astype("<f4", copy=False).tobytes()
    writer.uint8(False).uint32(4 * count).uint32(4 * count * points).uint32(len(data))
    return writer.message(data, b"\x01")  # is_dense: every point is finite


def read_keypoints(message: bytes) -> np.ndarray:
    """The array that `write_keypoints` was given."""
    reader = Reader(message)
    reader.header()
    objects = reader.uint32()
    points = reader.uint32()
    count = reader.uint32()
    for _ in range(count):
        reader.string()  # the field's name
        reader.uint32()  # offset
        reader.uint8()  # datatype
        reader.uint32()  # count
    reader.uint8()  # is_bigendian
    reader.uint32()  # point_step
    reader.uint32()  # row_step
    return np.frombuffer(reader.octets(), "<f4").reshape(objects, points, count)

"""Arrays as sensor_msgs/Image and sensor_msgs/PointCloud2."""

import math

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
    objects, points, count = keypoints.shape
    writer = Writer().header(header).uint32(objects).uint32(points).uint32(count)
    for index, name in enumerate([*_AXES[: count - 1], b"score"]):
        writer.string(name).uint32(4 * index).uint8(_FLOAT32).uint32(1)
    data = keypoints.astype("<f4", copy=False).tobytes()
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

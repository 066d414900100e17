"""sensor_msgs/Image and sensor_msgs/CompressedImage."""

from typing import NamedTuple

import numpy as np

from trt_infer_ros.images.coding import ROS_YUV, UNSTATED, Coding
from trt_infer_ros.images.colour import to_ros_yuv
from trt_infer_ros.images.compressed import decode_compressed
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.transport.messages.cdr import Header, Reader, Writer


class ImageFields(NamedTuple):
    """An Image's fields, unchecked. `data` may be a view."""

    header: Header
    height: int
    width: int
    encoding: str
    big_endian: bool
    step: int
    data: bytes | memoryview
    coding: Coding = UNSTATED  # only a shared frame can state it

    @classmethod
    def read(cls, message: bytes | memoryview) -> "ImageFields":
        reader = Reader(message)
        header = reader.header()
        height = reader.uint32()
        width = reader.uint32()
        encoding = reader.text()
        big_endian = bool(reader.uint8())
        step = reader.uint32()
        return cls(header, height, width, encoding, big_endian, step, reader.octets())

    def write(self, *more_data: memoryview) -> bytes:
        """The message. `more_data` are further planes, which follow `data`."""
        writer = Writer().header(self.header).uint32(self.height).uint32(self.width)
        writer.string(self.encoding.encode()).uint8(self.big_endian).uint32(self.step)
        planes = self.data, *more_data
        return writer.uint32(sum(map(len, planes))).message(*planes)


def read_image(
    message: bytes | memoryview | ImageFields, *, encoding: str | None = None
) -> tuple[Header, Frame]:
    """The frame is a view on `message`. `encoding` overrules the one that the message states."""
    image = message if isinstance(message, ImageFields) else ImageFields.read(message)
    return image.header, Frame.from_buffer(
        image.data,
        width=image.width,
        height=image.height,
        step=image.step,
        encoding=encoding or image.encoding[:64],
        big_endian=image.big_endian,
        yuv=image.coding.yuv,
    )


class CompressedFields(NamedTuple):
    """A CompressedImage as it came, undecoded."""

    header: Header
    format: str
    data: bytes | memoryview

    @classmethod
    def read(cls, message: bytes | memoryview) -> "CompressedFields":
        reader = Reader(message)
        return cls(reader.header(), reader.text(), reader.octets())


def read_compressed_image(
    message: bytes | memoryview, *, encoding: str | None = None
) -> tuple[Header, Frame]:
    header, format, data = CompressedFields.read(message)
    return header, decode_compressed(data, format, encoding=encoding)


def write_image(header: Header, frame: Frame) -> bytes:
    encoding = frame.encoding
    planes = frame.pixels, frame.chroma
    if encoding.yuv != ROS_YUV:  # which an Image cannot say
        planes = to_ros_yuv(*planes, encoding)
    data = []
    for plane in planes:
        if plane is not None:
            data.append(np.ascontiguousarray(plane).reshape(-1).data)
    layout = encoding.name, encoding.big_endian, frame.width * encoding.pixel_bytes
    return ImageFields(header, frame.height, frame.width, *layout, data[0]).write(*data[1:])


def write_compressed_image(header: Header, data: bytes, format: str) -> bytes:
    return Writer().header(header).string(format.encode()).uint32(len(data)).message(data)

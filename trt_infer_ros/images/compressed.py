"""The picture in a sensor_msgs/CompressedImage, and what its `format` says of it."""

from dataclasses import replace

import cv2
import numpy as np

from trt_infer_ros.errors import FrameError
from trt_infer_ros.images.decoding import decode_picture
from trt_infer_ros.images.encodings import ENCODINGS, Packing, refuse_depth_and_video
from trt_infer_ros.images.file_header import picture_format
from trt_infer_ros.images.frame import Frame

# Pixels as they are stored, as cv_bridge gives them: EXIF rotation is ignored.
_AS_STORED = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION


def decode_compressed(
    data: bytes | memoryview, format: str = "", *, encoding: str | None = None
) -> Frame:
    """`format` is `jpeg`, or `ORIGINAL; jpeg compressed STORED`. `encoding` overrules it."""
    image = _decode(data, format)
    if encoding:
        return Frame.from_array(image, encoding)
    original = ""
    rest = format
    if ";" in format:
        original, _, rest = format.partition(";")
    original = original.strip()
    refuse_depth_and_video(original)
    # The first word only records what the camera gave, unless the last one is missing.
    stored = rest.partition("compressed")[2].strip() or original
    bits = 8 * image.itemsize
    if image.ndim == 3:
        name = "rgb" if stored.startswith("rgb") else "bgr"
    elif stored in ENCODINGS and ENCODINGS[stored].packing == Packing.BAYER:
        name = stored.rstrip("168")
    else:
        name = "mono"
    frame = Frame.from_array(image, f"{name}{bits}")
    had_colour = original in ENCODINGS and ENCODINGS[original].to_rgb != cv2.COLOR_GRAY2RGB
    if name == "mono" and had_colour:
        return _without_colour(frame, original)
    return frame


def _decode(data: bytes | memoryview, format: str) -> np.ndarray:
    if "compressedDepth" in format:
        refuse_depth_and_video(format)
    try:
        return decode_picture(data, _AS_STORED)
    except ValueError as error:
        refuse_depth_and_video(format)
        fix = "Have the camera publish jpeg or png"
        if picture_format(data):
            fix = "Check the camera's cable and bandwidth, have it publish plain jpeg or png"
        raise FrameError(
            "undecodable",
            f"{len(data)} bytes in the format {format[:60]!r} are not a whole picture: {error}.\n"
            f"{fix}, or subscribe to its uncompressed topic.",
        ) from None


def _without_colour(frame: Frame, original: str) -> Frame:
    caveat = (
        f"the publisher turned {original} into grey before compressing it, so colour is lost.\n"
        "Subscribe to the uncompressed topic, or have the camera publish rgb8."
    )
    return Frame(frame.pixels, replace(frame.encoding, caveat=caveat))

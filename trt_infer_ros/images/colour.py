"""Any encoding as 8-bit RGB, on the CPU: the reference that the GPU kernel is tested against."""

import cv2
import numpy as np

from trt_infer_ros.images.coding import ROS_YUV, yuv_to_rgb
from trt_infer_ros.images.encodings import Encoding, Packing


def samples(pixels: np.ndarray, encoding: Encoding) -> np.ndarray:
    """The 16-bit samples of `pixels`, as numbers."""
    # Copied first: a padded row may start at an odd address, which OpenCV does not expect.
    stored = np.array(pixels).view(">u2" if encoding.big_endian else "<u2")
    return stored.astype(np.uint16, copy=False)


def to_rgb(pixels: np.ndarray, chroma: np.ndarray | None, encoding: Encoding) -> np.ndarray:
    """uint8 [height, width, 3]. `chroma` is the second plane, if the encoding has one."""
    if encoding.yuv != ROS_YUV:  # OpenCV knows no other
        luma, u, v = _full_planes(pixels, chroma, encoding)
        planes = cv2.merge([np.maximum(luma, encoding.yuv.black), u, v])
        return cv2.transform(planes, yuv_to_rgb(encoding.yuv)[:3])
    height, width = pixels.shape[:2]
    if encoding.sample_bytes == 2:
        pixels = cv2.convertScaleAbs(samples(pixels, encoding), alpha=encoding.to_8_bits)
    if chroma is not None:
        if encoding.packing == Packing.YUV444_PLANES:
            return _from_yuv444(pixels, chroma)
        pixels = np.concatenate([pixels.reshape(height, width), chroma.reshape(-1, width)])
    if encoding.to_rgb is None:
        return pixels
    return cv2.cvtColor(pixels, encoding.to_rgb)


def to_ros_yuv(
    pixels: np.ndarray, chroma: np.ndarray | None, encoding: Encoding
) -> tuple[np.ndarray, np.ndarray | None]:
    """A copy of both planes with the same colours, in the YUV that readers of an Image assume."""
    matrix = np.linalg.inv(yuv_to_rgb(ROS_YUV)) @ yuv_to_rgb(encoding.yuv)
    converted = cv2.transform(cv2.merge(_full_planes(pixels, chroma, encoding)), matrix[:3])
    pixels = np.empty(pixels.shape, np.uint8)
    if chroma is not None:
        chroma = np.empty(chroma.shape, np.uint8)
    for index, plane in enumerate(_planes(pixels, chroma, encoding)):
        down = len(converted) // plane.shape[0]
        across = converted.shape[1] // plane.shape[1]
        plane[:] = converted[::down, ::across, index]
    return pixels, chroma


def _planes(pixels: np.ndarray, chroma: np.ndarray | None, encoding: Encoding) -> list[np.ndarray]:
    """Views of Y, U and V, each at its own size."""
    y, u, v = encoding.offsets
    if chroma is not None:
        return [pixels[..., 0], chroma[..., u], chroma[..., v]]
    return [pixels[..., y], pixels[:, u // 2 :: 2, u % 2], pixels[:, v // 2 :: 2, v % 2]]


def _full_planes(
    pixels: np.ndarray, chroma: np.ndarray | None, encoding: Encoding
) -> list[np.ndarray]:
    """Y, U and V with a sample for each pixel."""
    size = pixels.shape[1::-1]
    planes = _planes(pixels, chroma, encoding)
    return [cv2.resize(plane, size, interpolation=cv2.INTER_NEAREST) for plane in planes]


def _from_yuv444(luma: np.ndarray, chroma: np.ndarray) -> np.ndarray:
    """OpenCV reads 4:4:4 only in full range, so each pixel is converted as a YUYV pair."""
    pairs = np.concatenate([luma, chroma[..., :1], luma, chroma[..., 1:]], axis=2)
    doubled = cv2.cvtColor(pairs.reshape(len(luma), -1, 2), cv2.COLOR_YUV2RGB_YUY2)
    return np.ascontiguousarray(doubled[:, ::2])

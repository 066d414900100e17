"""Pictures as cameras encode them, and OpenCV's own reading of those bytes."""

import cv2
import numpy as np

from trt_infer_ros.images.coding import ROS_YUV
from trt_infer_ros.images.frame import Frame

GENERIC = {"8UC1": "mono8", "8UC3": "bgr8", "8UC4": "bgra8"}
YUV422 = {"uyvy": "UYVY", "yuv422": "UYVY", "yuyv": "YUYV", "yuv422_yuy2": "YUYV"}
OPENCV_MOSAICS = {"rggb": "BG", "bggr": "RG", "gbrg": "GR", "grbg": "GB"}


def _as_yuv(bgr, yuv):
    red, blue = STANDARDS[yuv.matrix]
    b, g, r = (bgr / 255).transpose(2, 0, 1)
    y = red * r + (1 - red - blue) * g + blue * b
    planes = np.dstack([y, (b - y) / (2 - 2 * blue), (r - y) / (2 - 2 * red)])
    levels = planes * 255 if yuv.full_range else planes * [219, 224, 224] + [16, 0, 0]
    return np.rint(levels + np.array([0, 128, 128])).clip(0, 255).astype(np.uint8)


def planes_of(bgr, encoding, *, bit_depth=16, yuv=ROS_YUV):
    """Each plane as [rows, samples]."""
    name, height = GENERIC.get(encoding, encoding), len(bgr)
    if name in YUV422:
        y, u, v = _as_yuv(bgr, yuv).transpose(2, 0, 1)
        parts = {"U": [u[:, ::2]], "V": [v[:, ::2]], "Y": [y[:, ::2], y[:, 1::2]]}
        return [np.dstack([parts[letter].pop(0) for letter in YUV422[name]]).reshape(height, -1)]
    if name.startswith("nv"):
        levels, step = _as_yuv(bgr, yuv), 1 if name == "nv24" else 2
        chroma = levels[::step, ::step, [2, 1] if name == "nv21" else [1, 2]]
        return [levels[..., 0], chroma.reshape(len(chroma), -1)]
    kind = name.rstrip("168")
    if kind.startswith("bayer"):
        plane = np.empty(bgr.shape[:2], np.uint8)
        for cell, letter in enumerate(kind[-4:]):
            where = slice(cell // 2, None, 2), slice(cell % 2, None, 2)
            plane[where] = bgr[(*where, "bgr".index(letter))]
    elif kind == "bgr":
        plane = bgr
    else:
        plane = cv2.cvtColor(bgr, getattr(cv2, f"COLOR_BGR2{kind.replace('mono', 'gray').upper()}"))
    if name.endswith("16"):
        plane = np.rint(plane * ((2**bit_depth - 1) / 255)).astype(np.uint16)
    return [plane.reshape(height, -1)]


def fields_of(bgr, encoding, *, padding=0, big_endian=False, **coding):
    """The fields of an Image, with `padding` junk bytes after each row."""
    planes = planes_of(bgr, encoding, **coding)
    planes = [
        np.ascontiguousarray(p.byteswap() if big_endian else p).view(np.uint8) for p in planes
    ]
    row = planes[0].shape[1]
    padded = [
        np.pad(plane, ((0, 0), (0, padding * plane.shape[1] // row)), constant_values=0xAB)
        for plane in planes
    ]
    return {
        "data": b"".join(plane.tobytes() for plane in padded),
        "width": bgr.shape[1],
        "height": len(bgr),
        "step": row + padding,
        "encoding": encoding,
    }


def encode(bgr, encoding, *, padding=0, **samples):
    return Frame.from_buffer(**fields_of(bgr, encoding, padding=padding, **samples), **samples)


def opencv_rgb(bgr, encoding, *, bit_depth=16):
    """What OpenCV makes of the encoded picture; 16-bit data is narrowed last, as cv_bridge does."""
    name, (height, width) = GENERIC.get(encoding, encoding), bgr.shape[:2]
    planes = planes_of(bgr, name, bit_depth=bit_depth)
    if name == "nv24":  # as NV12 at twice the size, where each pixel has its own pair
        doubled = np.vstack([planes[0].repeat(2, 0).repeat(2, 1), planes[1]])
        return np.ascontiguousarray(cv2.cvtColor(doubled, cv2.COLOR_YUV2RGB_NV12)[::2, ::2])
    if name.startswith("nv"):
        return cv2.cvtColor(np.vstack(planes), getattr(cv2, f"COLOR_YUV2RGB_{name.upper()}"))
    image, kind = planes[0].reshape(height, width, -1), name.rstrip("168")
    if name in YUV422:
        return cv2.cvtColor(image, getattr(cv2, f"COLOR_YUV2RGB_{YUV422[name]}"))
    if kind.startswith("bayer"):
        image = cv2.cvtColor(image, getattr(cv2, f"COLOR_Bayer{OPENCV_MOSAICS[kind[-4:]]}2RGB"))
    elif kind != "rgb":
        source = kind.replace("mono", "gray").upper()
        image = cv2.cvtColor(image, getattr(cv2, f"COLOR_{source}2RGB"))
    if name.endswith("16"):
        return np.rint(image * (255 / (2**bit_depth - 1))).astype(np.uint8)
    return image


def noise(width, height):
    return np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8)


# The luma shares of red and blue, from ITU-R BT.601, BT.709 and BT.2020.
STANDARDS = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}
YUV_ENCODINGS = "uyvy", "yuyv", "nv12", "nv21", "nv24"


def patches(width, height):
    """Random colours in cells of 2x2 pixels, which every YUV encoding holds whole."""
    return noise(width // 2, height // 2).repeat(2, 0).repeat(2, 1)

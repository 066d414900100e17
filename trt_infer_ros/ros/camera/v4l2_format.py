"""Agrees on a pixel format, a size and a rate with a V4L2 device."""

import errno
import fcntl
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from trt_infer_ros.images.coding import UNSTATED, Coding, Yuv
from trt_infer_ros.images.encodings import ENCODINGS
from trt_infer_ros.ros.camera import csi
from trt_infer_ros.ros.camera import videodev as v
from trt_infer_ros.ros.camera.source import CameraSetupError, SourceOptions
from trt_infer_ros.transport.shared.protocol import JPEG

CAPTURE = v.BUF_TYPE_VIDEO_CAPTURE
RATE_TOLERANCE = 0.02  # 29.97 will do for 30
_KNOWN = {v.fourcc(code): (name, bits) for code, name, bits in v.PIXEL_FORMATS.values()}
_ALIASES = {"yuyv": "yuv422_yuy2", "uyvy": "yuv422", "mjpeg": JPEG, "mjpg": JPEG}
# Any other is BT.601.
_MATRICES = {
    v.YCBCR_ENC_709: "bt709",
    v.YCBCR_ENC_XV709: "bt709",
    v.YCBCR_ENC_BT2020: "bt2020",
    v.YCBCR_ENC_BT2020_CONST_LUM: "bt2020",
    v.YCBCR_ENC_SMPTE240M: "smpte240m",
}
_IMPLIED_MATRICES = {
    v.COLORSPACE_REC709: v.YCBCR_ENC_709,
    v.COLORSPACE_DCI_P3: v.YCBCR_ENC_709,
    v.COLORSPACE_BT2020: v.YCBCR_ENC_BT2020,
    v.COLORSPACE_SMPTE240M: v.YCBCR_ENC_SMPTE240M,
}
_BY_GSTREAMER = "read it with 'gst:v4l2src device=DEVICE ! decodebin ! videoconvert'."


class Layout(NamedTuple):
    """How a device fills its buffers."""

    encoding: str
    width: int
    height: int
    step: int
    frame_bytes: int  # 0 for JPEG
    buffer_bytes: int
    coding: Coding = UNSTATED


def ioctl(device: int, request: int, argument: Any) -> Any:
    """Returns `argument`, as the driver has filled it in."""
    fcntl.ioctl(device, request, argument)
    return argument


def negotiate(device: int, path: Path, options: SourceOptions) -> Layout:
    """Keeps the format that the device is in if it can, or else takes the first that will do."""
    _require_camera(device, path)
    is_csi = csi.is_port(device)
    if is_csi:
        csi.leave_bypass(device)
    current = ioctl(device, v.VIDIOC_G_FMT, v.Format(type=CAPTURE)).fmt.pix
    usable = _usable_formats(device, path, first=current.pixelformat)
    wanted = None
    if options.encoding:
        spelling = options.encoding.lower()
        wanted = _ALIASES.get(spelling, spelling)
    width, height = options.size or (current.width, current.height)
    nearest = []
    for code in usable:
        encoding, _ = _KNOWN[code]
        if wanted and wanted != encoding:
            nearest.append(encoding)
            continue
        pix = _set_format(device, code, width, height, is_csi=is_csi)
        fits = pix.pixelformat == code and options.size in (None, (pix.width, pix.height))
        offer = f"{encoding} {pix.width}x{pix.height}"
        if options.rate:
            rate = _set_rate(device, path, options.rate)
            fits = fits and abs(rate / options.rate - 1) < RATE_TOLERANCE
            if rate:
                offer += f" at {rate:.4g} Hz"
        if fits:
            return _layout(path, pix, is_csi)
        nearest.append(offer)
    raise CameraSetupError(
        f"{path} has no such encoding, size and rate. The nearest are: {', '.join(nearest)}.\n"
        f"Choose from what 'v4l2-ctl -d {path} --list-formats-ext' lists."
    )


def _usable_formats(device: int, path: Path, *, first: int) -> list[int]:
    """The device's pixel formats that the node reads, starting with `first`. Never empty."""
    offered = sorted(_formats(device), key=lambda code: code != first)
    usable = [code for code in offered if code in _KNOWN]
    if not usable:
        names = ", ".join(code.to_bytes(4, "little").decode("latin-1") for code in offered)
        raise CameraSetupError(
            f"{path} has no format that the node reads; it offers {names or 'none'}.\n"
            f"Try the camera's other /dev/video devices, or {_BY_GSTREAMER}"
        )
    return usable


def _set_format(device: int, code: int, width: int, height: int, *, is_csi: bool) -> Any:
    """Returns the driver's answer, which is the nearest format that it has."""
    request = v.Format(type=CAPTURE)
    pix = request.fmt.pix
    pix.width = width
    pix.height = height
    pix.pixelformat = code
    pix.field = v.FIELD_NONE
    ioctl(device, v.VIDIOC_S_FMT, request)
    if is_csi:
        _align_rows(device, request)
    return pix


def _align_rows(device: int, request: Any) -> None:
    """Sets the format again with a stride that a CSI port can write."""
    pix = request.fmt.pix
    if pix.bytesperline % csi.STRIDE_BYTES:
        csi.set_control(device, csi.PREFERRED_STRIDE, 0)
        pix.bytesperline = csi.whole_stride(pix.bytesperline)
        ioctl(device, v.VIDIOC_S_FMT, request)


def _require_camera(device: int, path: Path) -> None:
    try:
        found = ioctl(device, v.VIDIOC_QUERYCAP, v.Capability())
    except OSError as error:
        if error.errno not in (errno.ENOTTY, errno.EINVAL):
            raise
        raise CameraSetupError(
            f"{path} is not a V4L2 device.\nGive one that 'v4l2-ctl --list-devices' lists."
        ) from None
    capabilities = found.capabilities
    if capabilities & v.CAP_DEVICE_CAPS:  # those of this device, and not of the whole camera
        capabilities = found.device_caps
    if not (capabilities & v.CAP_VIDEO_CAPTURE and capabilities & v.CAP_STREAMING):
        raise CameraSetupError(
            f"{path} does not stream single-plane video; a USB camera's second device carries "
            f"only metadata.\nTry the camera's other /dev/video devices, or {_BY_GSTREAMER}"
        )


def _formats(device: int) -> Iterator[int]:
    for index in count():
        try:
            found = ioctl(device, v.VIDIOC_ENUM_FMT, v.FormatDescription(index, CAPTURE))
        except OSError as error:
            if error.errno == errno.EINVAL:
                return
            raise
        yield found.pixelformat


def _set_rate(device: int, path: Path, rate: float) -> float:
    request = v.StreamParameters(type=CAPTURE)
    period = request.parm.capture.timeperframe
    period.numerator = 1000
    period.denominator = round(1000 * rate)
    try:
        ioctl(device, v.VIDIOC_S_PARM, request)
    except OSError as error:
        if error.errno not in (errno.ENOTTY, errno.EINVAL):
            raise
        raise CameraSetupError(
            f"the driver of {path} does not let its rate be set this way.\n"
            "Leave rate out, and set it with the driver's own control in v4l2-ctl."
        ) from None
    if not period.numerator:
        return 0
    return period.denominator / period.numerator


def _layout(path: Path, pix: Any, is_csi: bool) -> Layout:
    name, bits = _KNOWN[pix.pixelformat]
    if name == JPEG:
        return Layout(name, pix.width, pix.height, 0, 0, pix.sizeimage)
    if pix.field in (v.FIELD_SEQ_TB, v.FIELD_SEQ_BT):
        raise CameraSetupError(
            f"{path} stores its odd and even rows apart, so each frame would show two pictures.\n"
            "Set the camera to a progressive mode."
        )
    if is_csi and pix.bytesperline % csi.STRIDE_BYTES:
        raise CameraSetupError(
            f"the driver of {path} insists on rows of {pix.bytesperline} bytes, which a CSI port "
            f"would garble.\nChoose a size whose rows are a multiple of {csi.STRIDE_BYTES} bytes."
        )
    encoding = ENCODINGS[name]
    step = pix.bytesperline or pix.width * encoding.pixel_bytes
    size = step * encoding.rows(pix.height)
    coding = Coding(_bit_depth(bits, is_csi), _yuv(pix))
    return Layout(name, pix.width, pix.height, step, size, max(size, pix.sizeimage), coding)


def _bit_depth(bits: int, is_csi: bool) -> int | None:
    if bits not in (10, 12):  # V4L2 lets a 16-bit format hold fewer, and does not say how many
        return None
    if is_csi:  # a Jetson's CSI port puts the bits at the top of 16
        return 16
    return bits


def _yuv(pix: Any) -> Yuv:
    """Where a driver leaves the matrix or the range at 0, its colour space implies it."""
    matrix = pix.ycbcr_enc or _IMPLIED_MATRICES.get(pix.colorspace, 0)
    if pix.quantization:
        full_range = pix.quantization == v.QUANTIZATION_FULL_RANGE
    else:
        full_range = pix.colorspace == v.COLORSPACE_JPEG
    return Yuv(_MATRICES.get(matrix, "bt601"), full_range)

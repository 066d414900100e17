"""The part of linux/videodev2.h that a capture needs, under the kernel's own field names."""

import ctypes
from ctypes import c_char, c_long, c_uint32, c_ulong, c_void_p

CAP_VIDEO_CAPTURE = 0x1
CAP_STREAMING = 0x04000000
CAP_DEVICE_CAPS = 0x80000000

BUF_TYPE_VIDEO_CAPTURE = 1
BUF_FLAG_ERROR = 0x40
BUF_FLAG_TIMESTAMP_MASK = 0xE000
BUF_FLAG_TIMESTAMP_MONOTONIC = 0x2000

MEMORY_MMAP = 1
MEMORY_USERPTR = 2

FIELD_NONE = 1
FIELD_SEQ_TB = 5
FIELD_SEQ_BT = 6

COLORSPACE_SMPTE240M = 2
COLORSPACE_REC709 = 3
COLORSPACE_JPEG = 7
COLORSPACE_BT2020 = 10
COLORSPACE_DCI_P3 = 12

YCBCR_ENC_709 = 2
YCBCR_ENC_XV709 = 4
YCBCR_ENC_BT2020 = 6
YCBCR_ENC_BT2020_CONST_LUM = 7
YCBCR_ENC_SMPTE240M = 8

QUANTIZATION_FULL_RANGE = 1


def _words(names: str) -> list[tuple[str, type]]:
    return [(name, c_uint32) for name in names.split()]


def _struct(name: str, *fields: tuple[str, type], base: type = ctypes.Structure) -> type:
    return type(name, (base,), {"_fields_": fields})


Capability = _struct(
    "v4l2_capability",
    ("driver", c_char * 16),
    ("card", c_char * 32),
    ("bus_info", c_char * 32),
    *_words("version capabilities device_caps"),
    ("reserved", c_uint32 * 3),
)
FormatDescription = _struct(
    "v4l2_fmtdesc",
    *_words("index type flags"),
    ("description", c_char * 32),
    *_words("pixelformat mbus_code"),
    ("reserved", c_uint32 * 3),
)
_PixFormat = _struct(
    "v4l2_pix_format",
    *_words("width height pixelformat field bytesperline sizeimage colorspace priv flags"),
    *_words("ycbcr_enc quantization xfer_func"),
)
# Other members of this union hold pointers, which align it.
_AnyFormat = _struct(
    "fmt", ("pix", _PixFormat), ("raw_data", c_char * 200), ("_", c_void_p), base=ctypes.Union
)
Format = _struct("v4l2_format", *_words("type"), ("fmt", _AnyFormat))
_CaptureParameters = _struct(
    "v4l2_captureparm",
    *_words("capability capturemode"),
    ("timeperframe", _struct("v4l2_fract", *_words("numerator denominator"))),
)
_AnyParameters = _struct(
    "parm", ("capture", _CaptureParameters), ("raw_data", c_char * 200), base=ctypes.Union
)
StreamParameters = _struct("v4l2_streamparm", *_words("type"), ("parm", _AnyParameters))
RequestBuffers = _struct(
    "v4l2_requestbuffers", *_words("count type memory capabilities"), ("_", c_uint32)
)
Control = _struct("v4l2_control", *_words("id"), ("value", ctypes.c_int32))
Buffer = _struct(
    "v4l2_buffer",
    *_words("index type bytesused flags field"),
    ("timestamp", _struct("timeval", ("tv_sec", c_long), ("tv_usec", c_long))),
    ("timecode", c_uint32 * 4),
    *_words("sequence memory"),
    ("m", _struct("m", ("offset", c_uint32), ("userptr", c_ulong), base=ctypes.Union)),
    *_words("length reserved2 request_fd"),
)


def _request(direction: int, number: int, argument: type) -> int:
    return direction << 30 | ctypes.sizeof(argument) << 16 | ord("V") << 8 | number


_WRITE = 1
_READ = 2
_BOTH = 3
VIDIOC_QUERYCAP = _request(_READ, 0, Capability)
VIDIOC_ENUM_FMT = _request(_BOTH, 2, FormatDescription)
VIDIOC_G_FMT = _request(_BOTH, 4, Format)
VIDIOC_S_FMT = _request(_BOTH, 5, Format)
VIDIOC_REQBUFS = _request(_BOTH, 8, RequestBuffers)
VIDIOC_QUERYBUF = _request(_BOTH, 9, Buffer)
VIDIOC_QBUF = _request(_BOTH, 15, Buffer)
VIDIOC_DQBUF = _request(_BOTH, 17, Buffer)
VIDIOC_STREAMON = _request(_WRITE, 18, ctypes.c_int)
VIDIOC_STREAMOFF = _request(_WRITE, 19, ctypes.c_int)
VIDIOC_S_PARM = _request(_BOTH, 22, StreamParameters)
VIDIOC_S_CTRL = _request(_BOTH, 28, Control)

# By V4L2_PIX_FMT_ name: the format's four characters, ROS's encoding, and the bits in use.
PIXEL_FORMATS = {
    "YUYV": ("YUYV", "yuv422_yuy2", 8),
    "UYVY": ("UYVY", "yuv422", 8),
    "NV12": ("NV12", "nv12", 8),
    "NV21": ("NV21", "nv21", 8),
    "NV24": ("NV24", "nv24", 8),
    "RGB24": ("RGB3", "rgb8", 8),
    "BGR24": ("BGR3", "bgr8", 8),
    "RGBA32": ("AB24", "rgba8", 8),
    "RGBX32": ("XB24", "rgba8", 8),
    "ABGR32": ("AR24", "bgra8", 8),
    "XBGR32": ("XR24", "bgra8", 8),
    "MJPEG": ("MJPG", "jpeg", 8),
    "JPEG": ("JPEG", "jpeg", 8),
    "GREY": ("GREY", "mono8", 8),
    "Y10": ("Y10 ", "mono16", 10),
    "Y12": ("Y12 ", "mono16", 12),
    "Y16": ("Y16 ", "mono16", 16),
    "SRGGB8": ("RGGB", "bayer_rggb8", 8),
    "SRGGB10": ("RG10", "bayer_rggb16", 10),
    "SRGGB12": ("RG12", "bayer_rggb16", 12),
    "SRGGB16": ("RG16", "bayer_rggb16", 16),
    "SBGGR8": ("BA81", "bayer_bggr8", 8),
    "SBGGR10": ("BG10", "bayer_bggr16", 10),
    "SBGGR12": ("BG12", "bayer_bggr16", 12),
    "SBGGR16": ("BYR2", "bayer_bggr16", 16),
    "SGBRG8": ("GBRG", "bayer_gbrg8", 8),
    "SGBRG10": ("GB10", "bayer_gbrg16", 10),
    "SGBRG12": ("GB12", "bayer_gbrg16", 12),
    "SGBRG16": ("GB16", "bayer_gbrg16", 16),
    "SGRBG8": ("GRBG", "bayer_grbg8", 8),
    "SGRBG10": ("BA10", "bayer_grbg16", 10),
    "SGRBG12": ("BA12", "bayer_grbg16", 12),
    "SGRBG16": ("GR16", "bayer_grbg16", 16),
}


def fourcc(code: str) -> int:
    """The number by which V4L2 knows a format's four characters."""
    return int.from_bytes(code.encode(), "little")

"""What NVIDIA's driver for a Jetson's CSI ports needs beyond V4L2's rules."""

import errno
import fcntl
import math

from trt_infer_ros.ros.camera import videodev as v

BYPASS_MODE = 0x009A2064
PREFERRED_STRIDE = 0x009A206E  # unless it is 0, it overrules the stride that a format asks for
STRIDE_BYTES = 64


def is_port(device: int) -> bool:
    """Whether an open V4L2 device is a Jetson's CSI port."""
    found = v.Capability()
    fcntl.ioctl(device, v.VIDIOC_QUERYCAP, found)
    return found.driver.startswith(b"tegra")


def whole_stride(row_bytes: int) -> int:
    """The hardware writes rows at multiples of 64 bytes, and its driver does not round up."""
    return math.ceil(row_bytes / STRIDE_BYTES) * STRIDE_BYTES


def leave_bypass(device: int) -> None:
    """In bypass mode, which is for Argus, the port streams and fills no buffer."""
    set_control(device, BYPASS_MODE, 0)


def set_control(device: int, control: int, value: int) -> None:
    """Does nothing if this release of the driver lacks the control."""
    try:
        fcntl.ioctl(device, v.VIDIOC_S_CTRL, v.Control(control, value))
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTTY):
            raise

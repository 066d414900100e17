"""A name that only one process of this computer can hold."""

import errno
import hashlib
import socket


def claim(*name: object) -> socket.socket | None:
    """The hold on a name, until it is closed. None if another process has it.

    It is an abstract socket's name, which is taken at once and ends with its process. The ROS
    graph shows a newcomer only after a second, and a node that was killed for twenty.
    """
    digest = hashlib.sha256(repr(name).encode()).hexdigest()
    hold = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    try:
        hold.bind(f"\0trt_infer_ros/{digest}")
    except OSError as error:
        hold.close()
        if error.errno == errno.EADDRINUSE:
            return None
        raise
    return hold

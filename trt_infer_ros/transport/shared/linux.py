"""Sealed memory files and a socket's other end. Some builds of Python lack these calls' names."""

import ctypes
import fcntl
import os
import socket
import struct

_MFD_CLOEXEC = 1
_MFD_ALLOW_SEALING = 2
_ADD_SEALS = 1033
_GET_SEALS = 1034
_SEAL_SEALS = 1
_SEAL_SHRINK = 2
_SEAL_GROW = 4
_CREDENTIALS = struct.Struct("iII")  # process, user, group


def sealed_file(size: int) -> int:
    """The descriptor of new memory whose size nobody can change."""
    libc = ctypes.CDLL(None, use_errno=True)
    descriptor = libc.memfd_create(b"trt_infer_frames", _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    try:
        os.ftruncate(descriptor, size)
        fcntl.fcntl(descriptor, _ADD_SEALS, _SEAL_SEALS | _SEAL_SHRINK | _SEAL_GROW)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def is_sealed(descriptor: int) -> bool:
    """Whether the file cannot shrink. If it did, reading its mapping would kill the process."""
    try:
        return bool(fcntl.fcntl(descriptor, _GET_SEALS) & _SEAL_SHRINK)
    except OSError:
        return False


def peer_user(connection: socket.socket) -> int:
    """The id of the user at the socket's other end."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return _CREDENTIALS.unpack(credentials)[1]

"""Reads an Arm processor's system counter, for which Linux has no clock and no system call."""

import ctypes
import mmap
import os
import platform
import struct
from collections.abc import Callable
from functools import cache

import numpy as np

_BARRIER = 0xD5033FDF  # isb
_READ_COUNT = 0xD53BE040  # mrs x0, cntvct_el0
_READ_FREQUENCY = 0xD53BE000  # mrs x0, cntfrq_el0
_RETURN = 0xD65F03C0  # ret


def counter_ns() -> int | None:
    """The time since the processor was reset. None where it cannot be read."""
    if platform.machine() != "aarch64":
        return None
    try:
        frequency = _reader(_READ_FREQUENCY)()
        count = _reader(_READ_COUNT)()
    except OSError:  # the system forbids making code
        return None
    if not frequency:
        return None
    return count * 10**9 // frequency


@cache
def _reader(instruction: int) -> Callable[[], int]:
    """A function of three instructions, since a robot need not have a compiler."""
    page = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE)
    page.write(struct.pack("<3I", _BARRIER, instruction, _RETURN))
    code = np.frombuffer(page, np.uint8)
    libc = ctypes.CDLL(None, use_errno=True)
    address = ctypes.c_void_p(code.ctypes.data)
    if libc.mprotect(address, ctypes.c_size_t(code.size), mmap.PROT_READ | mmap.PROT_EXEC):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    signature = ctypes.PYFUNCTYPE(ctypes.c_uint64)  # which keeps the GIL, so no thread delays it
    return lambda: signature(code.ctypes.data)()  # it holds `code`, which keeps the page mapped

"""How much of the host's memory this process holds."""

import ctypes
import mmap
from pathlib import Path


def return_free_memory() -> None:
    """Gives Linux the freed pages that glibc's allocator would keep. Loading leaves many."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "malloc_trim"):
        libc.malloc_trim(ctypes.c_size_t(0))


def resident_bytes() -> int:
    """The process's memory that is in RAM, or 0 where there is no /proc."""
    try:
        pages = Path("/proc/self/statm").read_text().split()[1]
    except OSError:
        return 0
    return int(pages) * mmap.PAGESIZE

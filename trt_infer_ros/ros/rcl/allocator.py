"""glibc's allocator and Python's collector, tuned so that neither holds a frame up."""

import ctypes
import gc

M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
M_ARENA_MAX = -8


def release_free_memory() -> None:
    """Hands back what loading has left: an engine build frees gigabytes that glibc would keep."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def freeze_objects() -> None:
    """Leaves all that exists now out of later collections, which would take tens of ms over it."""
    gc.unfreeze()  # what an earlier configuration has left
    gc.collect()
    gc.freeze()


def keep_large_blocks() -> None:
    """Stops glibc handing each frame's memory back to the kernel.

    Otherwise every 1080p frame is received into fresh pages, at the cost of 4,500 page faults.
    """
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt:
        mallopt(M_MMAP_THRESHOLD, 32 << 20)  # the most that glibc accepts
        mallopt(M_TRIM_THRESHOLD, 256 << 20)
        mallopt(M_ARENA_MAX, 1)  # or each thread would keep a pool of frames to itself

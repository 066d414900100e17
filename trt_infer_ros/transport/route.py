"""Which way a camera's frames are taken: from shared memory, or from DDS."""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from trt_infer_ros.transport.messages.cdr import Header

OVERLAP_NS = 2_000_000_000  # a header that is sent again later is a new frame, as from a bag
SAME_SEND_NS = 20_000_000  # the same, for a camera whose headers are all alike
OVERLAP_FRAMES = 1024  # how far DDS can get ahead while a large ring is pinned


class _Sent(NamedTuple):
    header: Header
    sent_ns: int
    within_ns: int  # its copy was sent this close to it


class Route:
    """Lets each frame in once, although a camera may send it both ways. Any thread may call it."""

    def __init__(self, changed: Callable[[], None] = lambda: None) -> None:
        """`changed` is called when `is_shared` has changed."""
        self.is_shared = False
        self.has_other_publishers = False  # than the camera that shares; only DDS brings those
        self.duplicates = 0
        self._changed = changed
        self._lock = threading.Lock()
        self._admitted = {way: deque[_Sent](maxlen=OVERLAP_FRAMES) for way in (False, True)}

    @property
    def needs_dds(self) -> bool:
        return self.has_other_publishers or not self.is_shared

    @property
    def is_settled(self) -> bool:
        """Whether no shared frame can be a copy of one that came over DDS."""
        return not self.needs_dds and not self._admitted[False]

    def admits(self, header: Header | None, sent_ns: int, *, shared: bool) -> bool:
        """`header` is None for an unreadable message, and `sent_ns` 0 where it is not known."""
        sent_ns = sent_ns or time.time_ns()
        with self._lock:
            if shared and not self.is_shared:
                self._change()
            if not (shared or self.needs_dds) or self._came_the_other_way(header, sent_ns, shared):
                self.duplicates += 1
                return False
            if header:
                admitted = self._admitted[shared]
                is_alike = not header.stamp_ns
                if admitted and admitted[-1].header == header:
                    is_alike = True
                    admitted[-1] = admitted[-1]._replace(within_ns=SAME_SEND_NS)
                admitted.append(_Sent(header, sent_ns, SAME_SEND_NS if is_alike else OVERLAP_NS))
            return True

    def leave_shared(self) -> None:
        with self._lock:
            if self.is_shared:
                self._change()

    def _came_the_other_way(self, header: Header | None, sent_ns: int, shared: bool) -> bool:
        others = self._admitted[not shared]
        while others and others[0].sent_ns < sent_ns - OVERLAP_NS:
            others.popleft()
        for other in others:
            if other.header == header and abs(other.sent_ns - sent_ns) < other.within_ns:
                others.remove(other)
                return True
        return False

    def _change(self) -> None:
        self.is_shared = not self.is_shared
        self._changed()

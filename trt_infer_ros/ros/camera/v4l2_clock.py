"""Turns a V4L2 driver's stamps into times on the monotonic clock."""

import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trt_infer_ros.board import read_int
from trt_infer_ros.ros.camera import videodev as v
from trt_infer_ros.ros.camera.system_counter import counter_ns

log = logging.getLogger(__name__)

# How far the system counter is ahead of CLOCK_MONOTONIC_RAW. Only some of NVIDIA's kernels have it.
COUNTER_OFFSET = Path("/sys/devices/system/clocksource/clocksource0/offset_ns")
EARLY_NS = 10**9  # a first frame may have begun this long before its stream did

# Gives the nanoseconds by which it is ahead of the monotonic clock, or None if it cannot be read.
Clock = Callable[[], int | None]


class DriverClock:
    """Finds the clock that one stream's stamps are on. Make it before the stream starts."""

    def __init__(self, path: Path, *, is_csi: bool) -> None:
        self._path = path
        self._started_ns = time.monotonic_ns()
        self._has_warned = False
        self._clocks: list[Clock] = [lambda: 0]
        if is_csi:  # some makers of cameras change the driver to the monotonic clock
            self._clocks.insert(0, _csi_clock())

    def captured_ns(self, buffer: Any) -> int:
        """The time of arrival if the buffer's stamp is on none of the clocks."""
        stamp_ns = buffer.timestamp.tv_sec * 10**9 + buffer.timestamp.tv_usec * 1000
        # Drivers set this flag whichever clock they read.
        if buffer.flags & v.BUF_FLAG_TIMESTAMP_MASK == v.BUF_FLAG_TIMESTAMP_MONOTONIC:
            for clock in self._clocks:
                captured_ns = self._converted(stamp_ns, clock())
                if captured_ns is not None:
                    self._clocks = [clock]  # in a long stream, a wrong clock would fit too
                    return captured_ns
        if not self._has_warned:
            log.warning(
                "%s gives no usable time of capture: frames are stamped on arrival", self._path
            )
        self._has_warned = True
        return time.monotonic_ns()

    def _converted(self, stamp_ns: int, lead_ns: int | None) -> int | None:
        if lead_ns is None:
            return None
        captured_ns = stamp_ns - lead_ns
        if self._started_ns - EARLY_NS <= captured_ns <= time.monotonic_ns():
            return captured_ns
        return None


def _csi_clock() -> Clock:
    """A Jetson's CSI port stamps the start of each frame with the system counter."""
    offset_ns = read_int(COUNTER_OFFSET)

    def lead_ns() -> int | None:
        """Read for each frame, because NTP steers the monotonic clock and not the counter."""
        if offset_ns is None:
            now_ns = counter_ns()
        else:
            now_ns = time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW) + offset_ns
        if now_ns is None:
            return None
        return now_ns - time.monotonic_ns()

    return lead_ns

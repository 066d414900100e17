"""One time for all cameras, and how old each camera's latest result is."""

from collections import deque
from dataclasses import dataclass, field
from statistics import median_low

from trt_infer_ros.telemetry.health.camera import TIMEOUT_PERIODS
from trt_infer_ros.telemetry.stamps import LOOP_NS

OTHER_CLOCK_NS = 2 * 10**9  # a camera whose first stamp is further off has a clock of its own


@dataclass
class _Camera:
    stamp_ns: int
    offset_ns: int  # from its stamps to the shared time
    time_ns: int
    gaps_ns: deque[int] = field(default_factory=lambda: deque(maxlen=5))


class SharedClock:
    """It follows the stamps. Where they are zero or stand still, it follows the arrivals."""

    def __init__(self) -> None:
        self.now_ns = 0  # of the newest picture
        self._arrived_ns = 0  # of that picture
        self._cameras: dict[int, _Camera] = {}

    def has_restarted(self, camera: int, stamp_ns: int) -> bool:
        """Whether this stamp jumps back, as that of a looping bag does."""
        known = self._cameras.get(camera)
        return known is not None and 0 < stamp_ns < known.stamp_ns - LOOP_NS

    def advance(self, camera: int, stamp_ns: int, arrived_ns: int) -> int:
        """When the picture was taken, in the shared time."""
        if not self._cameras:
            self.now_ns = stamp_ns
            self._arrived_ns = arrived_ns
        by_arrival_ns = self.now_ns + arrived_ns - self._arrived_ns
        known = self._cameras.get(camera)
        if known is None:
            offset_ns = by_arrival_ns - stamp_ns
            if stamp_ns and abs(offset_ns) < OTHER_CLOCK_NS:
                offset_ns = 0
            known = _Camera(stamp_ns, offset_ns, stamp_ns + offset_ns)
            self._cameras[camera] = known
        else:
            if not (stamp_ns and known.stamp_ns) or stamp_ns == known.stamp_ns:
                known.offset_ns = by_arrival_ns - stamp_ns
            time_ns = stamp_ns + known.offset_ns
            known.gaps_ns.append(time_ns - known.time_ns)
            known.stamp_ns = stamp_ns
            known.time_ns = time_ns
        if known.time_ns > self.now_ns:
            self.now_ns = known.time_ns
            self._arrived_ns = arrived_ns
        return known.time_ns

    def patience_s(self, camera: int) -> float:
        """A few of the usual gaps between that camera's results; 0 until it has had two."""
        gaps_ns = self._cameras[camera].gaps_ns
        if not gaps_ns:
            return 0.0
        return TIMEOUT_PERIODS * median_low(gaps_ns) / 1e9

    def age_s(self, camera: int) -> float:
        return (self.now_ns - self._cameras[camera].time_ns) / 1e9

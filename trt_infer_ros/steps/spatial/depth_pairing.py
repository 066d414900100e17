"""Finds the depth image that was taken with a picture."""

from collections import deque
from typing import NamedTuple

from trt_infer_ros.errors import FrameError
from trt_infer_ros.images.depth import DepthImage
from trt_infer_ros.transport.messages.cdr import Header

KEPT_FRAMES = 90  # of depth, while a slow model works on their picture
SAME_TIME_NS = 2_000_000
STALE_TRANSFORM_NS = 1_000_000_000  # for a picture without a stamp, which takes the latest


class Moment(NamedTuple):
    """When a message was stamped, and when it came."""

    stamp_ns: int
    arrived_ns: int  # by `time.perf_counter_ns`; in a bag, when it was recorded
    is_repeat: bool = False  # the message before it had the same stamp


class DepthFrame(NamedTuple):
    """A depth image that owns its pixels."""

    header: Header
    image: DepthImage
    moment: Moment


class DepthPairing:
    """One camera's recent depth. It pairs by stamp, or by arrival where the stamps say nothing."""

    def __init__(self, topic: str, tolerance_ms: float) -> None:
        self._topic = topic
        self._tolerance_ns = tolerance_ms * 1e6
        self._frames = deque[DepthFrame](maxlen=KEPT_FRAMES)
        self._recent = deque[Moment](maxlen=2)

    def add(self, header: Header, image: DepthImage, arrived_ns: int) -> None:
        previous_ns = self._recent[-1].stamp_ns if self._recent else 0
        if 0 < header.stamp_ns < previous_ns - self._tolerance_ns:
            self.clear()  # a bag has started again
        moment = Moment(header.stamp_ns, arrived_ns, header.stamp_ns == previous_ns)
        self._recent.append(moment)
        self._frames.append(DepthFrame(header, image, moment))

    def clear(self) -> None:
        self._frames.clear()
        self._recent.clear()

    def drop_before(self, frame: DepthFrame) -> None:
        if any(each is frame for each in self._frames):
            while self._frames[0] is not frame:
                self._frames.popleft()

    def has_nearest(self, picture: Moment) -> bool:
        """Whether no depth that is still to come can be nearer in time."""
        if not self._recent:
            return False
        before_ns = self._lead_ns(self._recent[0], picture)
        latest_ns = self._lead_ns(self._recent[-1], picture)
        half_period_ns = max((latest_ns - before_ns) / 2.5, SAME_TIME_NS)
        return latest_ns >= -min(half_period_ns, self._tolerance_ns)

    def nearest(self, picture: Moment) -> DepthFrame:
        """Raises FrameError if there is none within the tolerance."""
        if not self._frames:
            raise FrameError(
                "without_depth",
                f"no depth has come on {self._topic}.\nStart it, or correct depth_topics.",
            )
        frame = min(reversed(self._frames), key=lambda each: self._distance(each.moment, picture))
        apart_ns = abs(self._lead_ns(frame.moment, picture))
        if apart_ns <= self._tolerance_ns:
            return frame
        cause = f"the nearest depth on {self._topic} is {apart_ns / 1e6:.0f} ms from the picture"
        fix = "Check that it still comes, on the picture's clock"
        if self._goes_by_arrival(frame.moment, picture):
            cause += ", by their arrival"
            fix = "Check that it still comes, and have the driver stamp both"
        raise FrameError("without_depth", f"{cause}.\n{fix}; or raise depth_tolerance_ms.")

    def _distance(self, depth: Moment, picture: Moment) -> tuple[int, int]:
        """Arrival decides between equal stamps."""
        return abs(self._lead_ns(depth, picture)), abs(depth.arrived_ns - picture.arrived_ns)

    def _lead_ns(self, depth: Moment, picture: Moment) -> int:
        """How long after the picture the depth is."""
        if self._goes_by_arrival(depth, picture):
            return depth.arrived_ns - picture.arrived_ns
        return depth.stamp_ns - picture.stamp_ns

    def _goes_by_arrival(self, depth: Moment, picture: Moment) -> bool:
        are_stuck = picture.is_repeat and self._recent[-1].is_repeat
        return are_stuck or not depth.stamp_ns or not picture.stamp_ns

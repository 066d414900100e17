"""Finds the depth image that was taken with a picture."""

from collections import deque
from collections.abc import Sequence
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


def find_nearest(depths: Sequence[Moment], picture: Moment) -> tuple[int, int]:
    """The index of the depth that is nearest in time, and how many ns after the picture it is.

    `depths` are in the order of their arrival, and there is at least one. Time is told by the
    stamps, or by arrival where one has no stamp or both topics' stamps are stuck. Arrival also
    decides between equal stamps, and then the later depth is taken.
    """
    latest = depths[-1]

    def distance(index: int) -> tuple[int, int]:
        depth = depths[index]
        return abs(_lead_ns(depth, picture, latest)), abs(depth.arrived_ns - picture.arrived_ns)

    nearest = min(reversed(range(len(depths))), key=distance)
    return nearest, _lead_ns(depths[nearest], picture, latest)


class DepthPairing:
    """The recent depth of one camera, which one model's pictures may still need."""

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
        """Forgets the older frames, which no later picture can need."""
        if any(each is frame for each in self._frames):
            while self._frames[0] is not frame:
                self._frames.popleft()

    def has_nearest(self, picture: Moment) -> bool:
        """Whether no depth that is still to come can be nearer in time."""
        if not self._recent:
            return False
        latest = self._recent[-1]
        before_ns = _lead_ns(self._recent[0], picture, latest)
        latest_ns = _lead_ns(latest, picture, latest)
        half_period_ns = max((latest_ns - before_ns) / 2.5, SAME_TIME_NS)
        return latest_ns >= -min(half_period_ns, self._tolerance_ns)

    def nearest(self, picture: Moment) -> DepthFrame:
        """Raises FrameError if there is none within the tolerance."""
        if not self._frames:
            raise FrameError(
                "without_depth",
                f"no depth has come on {self._topic}.\nStart it, or correct depth_topics.",
            )
        moments = [frame.moment for frame in self._frames]
        index, lead_ns = find_nearest(moments, picture)
        apart_ns = abs(lead_ns)
        if apart_ns <= self._tolerance_ns:
            return self._frames[index]
        cause = f"the nearest depth on {self._topic} is {apart_ns / 1e6:.0f} ms from the picture"
        fix = "Check that it still comes, on the picture's clock"
        if _goes_by_arrival(moments[index], picture, moments[-1]):
            cause += ", by their arrival"
            fix = "Check that it still comes, and have the driver stamp both"
        raise FrameError("without_depth", f"{cause}.\n{fix}; or raise depth_tolerance_ms.")


def _lead_ns(depth: Moment, picture: Moment, latest_depth: Moment) -> int:
    """How long after the picture the depth is."""
    if _goes_by_arrival(depth, picture, latest_depth):
        return depth.arrived_ns - picture.arrived_ns
    return depth.stamp_ns - picture.stamp_ns


def _goes_by_arrival(depth: Moment, picture: Moment, latest_depth: Moment) -> bool:
    are_stuck = picture.is_repeat and latest_depth.is_repeat
    return are_stuck or not depth.stamp_ns or not picture.stamp_ns

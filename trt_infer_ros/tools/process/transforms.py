"""A bag's TF, looked up without ROS."""

from bisect import bisect_left, insort
from collections import defaultdict, deque
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from trt_infer_ros.errors import FrameError
from trt_infer_ros.steps.spatial.depth_pairing import STALE_TRANSFORM_NS, Moment
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.spatial import (
    as_matrix,
    checked_pose,
    frame_of,
    read_transforms,
)

KEPT_NS = 10 * 10**9  # as in tf2


class _Link(NamedTuple):
    stamp_ns: int
    recorded_ns: int
    parent: str
    pose: tuple[float, ...]  # a translation, then a quaternion


class TransformTree:
    """Each frame's place in its parent over the last seconds, interpolated as tf2 does."""

    def __init__(self, target: str) -> None:
        self._target = target
        self._static: dict[str, _Link] = {}
        self._moving = defaultdict[str, deque[_Link]](deque)

    def add(self, message: bytes, recorded_ns: int, *, is_static: bool) -> None:
        """A tf2_msgs/TFMessage."""
        for stamp_ns, parent, child, pose in read_transforms(message):
            link = _Link(stamp_ns, recorded_ns, parent, pose)
            if is_static:
                self._static[child] = link
                continue
            links = self._moving[child]
            insort(links, link, key=lambda each: each.stamp_ns)
            while links[0].stamp_ns < stamp_ns - KEPT_NS:
                links.popleft()
            while not links[0].stamp_ns and links[0].recorded_ns < recorded_ns - KEPT_NS:
                links.popleft()

    def lookup(self, header: Header, recorded_ns: int, ground: str = "") -> np.ndarray:
        """4x4, from the header's frame at its stamp, or else at `recorded_ns`.

        It leads to the target frame, unless the `ground` frame is named.
        """
        target = ground or self._target
        option = "ground_frame" if ground else "target_frame"
        moment = Moment(header.stamp_ns, recorded_ns)
        up = self._ancestors(frame_of(header), moment)
        down = self._ancestors(target, moment)
        for frame in up:
            if frame in down:  # the nearest that is above both
                return np.linalg.inv(down[frame]) @ up[frame]
        raise FrameError(
            "without_transform",
            f"the bag has no transform from '{frame_of(header)}' to '{target}' at that "
            f"stamp.\nRecord /tf and /tf_static too, or correct {option}. A transform with a "
            "zero quaternion or NaN counts as missing.",
        )

    def _ancestors(self, frame: str, moment: Moment) -> dict[str, np.ndarray]:
        """The transform from `frame` into itself, and into each frame above it."""
        found = {frame: np.eye(4)}
        with suppress(FrameError):  # the way up ends at a link that is no pose
            while (link := self._link(frame, moment)) and link.parent not in found:
                found[link.parent] = as_matrix(link.pose) @ found[frame]
                frame = link.parent
        return found

    def _link(self, child: str, moment: Moment) -> _Link | None:
        links = self._moving.get(child)
        if not links:
            return self._static.get(child)
        stamp_ns = moment.stamp_ns
        if not stamp_ns:
            return _recorded_near(links, moment.arrived_ns)
        place = bisect_left(links, stamp_ns, key=lambda each: each.stamp_ns)
        if place < len(links) and links[place].stamp_ns == stamp_ns:
            return links[place]
        if place in (0, len(links)):
            return None
        return _between(links[place - 1], links[place], stamp_ns)


def _recorded_near(links: deque[_Link], recorded_ns: int) -> _Link | None:
    link = min(links, key=lambda each: abs(each.recorded_ns - recorded_ns))
    if abs(link.recorded_ns - recorded_ns) >= STALE_TRANSFORM_NS:
        return None
    return link


def _between(before: _Link, after: _Link, stamp_ns: int) -> _Link:
    """Interpolates the translation along a line, and the rotation along the shorter arc (slerp)."""
    start = checked_pose(before.pose)
    end = checked_pose(after.pose)
    share = (stamp_ns - before.stamp_ns) / (after.stamp_ns - before.stamp_ns)
    cosine = start[3:] @ end[3:]
    angle = np.arccos(min(abs(cosine), 1 - 1e-12))
    weights = np.sin(np.array([1 - share, share]) * angle)
    weights[1] *= np.copysign(1, cosine)
    rotation = weights @ [start[3:], end[3:]] / np.sin(angle)
    translation = start[:3] + share * (end[:3] - start[:3])
    return before._replace(pose=(*translation, *rotation))

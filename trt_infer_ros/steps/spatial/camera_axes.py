"""Whether a picture's frame is optical, with z forward, or a body's, with x forward (REP 103)."""

import re
from contextlib import suppress

import numpy as np

from trt_infer_ros.errors import FrameError
from trt_infer_ros.transport.messages.spatial import as_matrix, read_transforms

OPTICAL_TO_BODY = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]], float)
ALIGNED = 0.9  # the cosine between two axes that point the same way
ROLLED = 0.25  # the sine of more roll than a mount has by accident
COINCIDENT = 1e-3  # metres and radians, between two frames that count as one
_OPTICAL_NAME = re.compile(r"optical|(?<![a-z])opt(?![a-z])", re.IGNORECASE)
_BODY_NAME = re.compile(r"(?<![a-z])(link|body|footprint)(?![a-z])|::", re.IGNORECASE)
_LEVEL_NAME = re.compile(r"(^|/)(base_link|base_footprint|odom|map|world)$")


class Mounts:
    """The transforms on /tf_static. One thread adds to them, and any may read."""

    def __init__(self) -> None:
        self._links: dict[str, tuple[str, np.ndarray]] = {}  # by child: its parent, and 4x4

    def read(self, message: bytes) -> None:
        """Takes a serialised tf2_msgs/TFMessage, and leaves out what is no pose."""
        links = dict(self._links)
        with suppress(FrameError):
            for link in read_transforms(message):
                with suppress(FrameError):
                    links[link.child] = link.parent, as_matrix(link.pose)
        self._links = links

    def ancestors(self, frame: str) -> dict[str, np.ndarray]:
        """The rotation from `frame` into each frame above it, the nearest first."""
        poses = self._poses(frame)
        del poses[frame]
        return {name: pose[:3, :3] for name, pose in poses.items()}

    def children(self, frame: str) -> dict[str, np.ndarray]:
        """The rotation into `frame` from each frame directly below it."""
        links = self._links.items()
        return {child: pose[:3, :3] for child, (parent, pose) in links if parent == frame}

    def coincide(self, one: str, other: str) -> bool:
        """Whether the transform between two frames is known, and is the identity."""
        others = self._poses(other)
        for name, pose in self._poses(one).items():
            if name in others:
                return bool(np.abs(pose - others[name]).max() < COINCIDENT)
        return False

    def to_base(self, frame: str) -> np.ndarray | None:
        """The transform from `frame` into the furthest level frame that it is fixed to."""
        for name, pose in reversed(self._poses(frame).items()):
            if name != frame and _LEVEL_NAME.search(name):
                return pose
        return None

    def _poses(self, frame: str) -> dict[str, np.ndarray]:
        """The transform from `frame` into itself and each frame above it, the nearest first."""
        found = {frame: np.eye(4)}
        child = frame
        while (link := self._links.get(child)) and link[0] not in found:
            parent, pose = link
            found[parent] = pose @ found[child]
            child = parent
        return found


class AxesCheck:
    """Looks for a reason to doubt that one camera's frame is optical."""

    def __init__(self, mounts: Mounts, target: str | None) -> None:
        self._mounts = mounts
        self._target = target
        self._first_seen: tuple[str, np.ndarray] | None = None

    def check(self, frame: str, transform: np.ndarray | None) -> None:
        """Raises FrameError. `transform` leads to the target frame, where that is another one."""
        if objection := self._objection(frame, transform):
            raise FrameError(
                "without_camera_axes",
                f"the picture's frame '{frame}' may not be an optical frame: {objection}.\n"
                "Set camera_axes to body if its x axis points forward, "
                "or to optical if its z does.",
            )

    def _objection(self, frame: str, transform: np.ndarray | None) -> str | None:
        """Why the frame may not be optical; None if nothing speaks against it."""
        if _OPTICAL_NAME.search(frame):
            return None
        for child, rotation in self._mounts.children(frame).items():
            if _OPTICAL_NAME.search(child) and _is_close(rotation, OPTICAL_TO_BODY):
                return f"it has the optical frame '{child}' below it"
            if _OPTICAL_NAME.search(child) and _is_close(rotation, np.eye(3)):
                return None
        ancestors = self._mounts.ancestors(frame)
        if any(_is_close(rotation, OPTICAL_TO_BODY) for rotation in ancestors.values()):
            return None
        if level := self._level_frame(frame, ancestors, transform):
            return _objection_by_attitude(frame, *level)
        return _objection_by_name(frame)

    def _level_frame(
        self, frame: str, ancestors: dict[str, np.ndarray], transform: np.ndarray | None
    ) -> tuple[str, np.ndarray] | None:
        """A frame that is taken to be level, and the rotation into it."""
        for name, rotation in ancestors.items():
            if _LEVEL_NAME.search(name):
                return name, rotation
        if transform is None or self._target is None:
            return None
        if self._target in ancestors:
            return self._target, ancestors[self._target]
        # A camera on an arm rotates every way. The answer must not change as it does.
        if not self._first_seen or self._first_seen[0] != frame:
            self._first_seen = frame, transform[:3, :3]
        return self._target, self._first_seen[1]


def _objection_by_attitude(frame: str, level_frame: str, rotation: np.ndarray) -> str | None:
    """`rotation` leads from `frame` into `level_frame`."""
    if _OPTICAL_NAME.search(level_frame):
        rotation = OPTICAL_TO_BODY[:3, :3] @ rotation
    ahead, _, up = rotation  # in the frame's own axes
    # However far a camera is pitched, a body's y axis stays level, and an optical x axis.
    if abs(up[1]) > max(abs(up[0]), ROLLED):
        may_lie_on_its_side = ahead[0] > ALIGNED
        if may_lie_on_its_side:
            return _objection_by_name(frame)
        return None
    looks_down = up[2] < -ALIGNED
    if looks_down:
        return _objection_by_name(frame)
    return f"its y axis is level in '{level_frame}', as a body frame's is"


def _objection_by_name(frame: str) -> str | None:
    if _BODY_NAME.search(frame):
        return "it is named like a robot's link"
    return None


def _is_close(rotation: np.ndarray, other: np.ndarray) -> bool:
    cosines = (rotation * other[:3, :3]).sum(axis=0)
    return bool(cosines.min() > ALIGNED)

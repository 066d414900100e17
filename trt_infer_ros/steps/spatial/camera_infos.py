"""Where a camera's CameraInfo is published, and the latest that has come there."""

from typing import NamedTuple

from trt_infer_ros.errors import FrameError
from trt_infer_ros.transport.messages.spatial import CameraInfo

MOST_CAMERAS = 16  # that send their CameraInfo on one topic


class InfoTopics(NamedTuple):
    """The CameraInfo topics of one camera."""

    depth: str  # the picture's, for a camera without depth
    picture: str | None = None

    @classmethod
    def choose(cls, image_topic: str, depth_topic: str, given: str | None = None) -> "InfoTopics":
        """The one that camera_info_topics gives, or else those beside the depth and the picture."""
        if given and given != "auto":
            return cls(given)
        picture = _beside(image_topic.removesuffix("/compressed"))
        if not depth_topic:
            return cls(picture)
        depth = _beside(depth_topic.removesuffix("/compressedDepth"))
        if picture == depth:
            return cls(depth)
        return cls(depth, picture)

    @property
    def names(self) -> list[str]:
        return [name for name in self if name]


class LatestInfo:
    """One topic's CameraInfo. One thread reads messages, and any may ask for the latest."""

    def __init__(self) -> None:
        self._latest: CameraInfo | FrameError | None = None
        self._by_frame: dict[str, CameraInfo] = {}

    def read(self, message: bytes) -> None:
        """Takes a serialised CameraInfo. If it is damaged, `get` says so."""
        try:
            info = CameraInfo.read(message)
        except FrameError as error:
            self._latest = error.with_traceback(None)
            return
        if len(self._by_frame) > MOST_CAMERAS:
            self._by_frame = {}
        self._by_frame[info.frame] = info
        self._latest = info

    def get(self, frame: str) -> CameraInfo | None:
        """That frame's if there is one, or else the latest. Raises FrameError if it is damaged."""
        latest = self._latest
        if isinstance(latest, FrameError):
            raise FrameError(latest.reason, str(latest))
        if latest and latest.frame and frame:
            return self._by_frame.get(frame, latest)
        return latest


def _beside(topic: str) -> str:
    return f"{topic.rpartition('/')[0]}/camera_info"

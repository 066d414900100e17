"""What is wrong with a camera's 3D results at present, in the words of its health."""

from trt_infer_ros.errors import FrameError

NO_DEPTH = "no_depth"
BAD_GEOMETRY = "bad_geometry"
OBJECTS_WITHOUT_DEPTH = "objects_without_depth"
# The reasons for which a frame waits, because what it lacks may still come.
MAY_STILL_COME = "without_depth", "without_camera_info", "without_transform"
LASTING_NS = 500_000_000  # for which frames must lack that, before it is trouble
RECENT_NS = 1_000_000_000  # for which an object without depth is remembered
_DEPTH_REASONS = "without_depth", "with_blank_depth"


class DepthTrouble:
    """Follows each frame's outcome. Any thread may read `present`: a word, and its message."""

    def __init__(self, topic: str) -> None:
        self.present: tuple[str, str] | None = None
        self.is_known = False  # until a frame has had its outcome
        self._topic = topic
        self._has_worked = False
        self._failing_since_ns: int | None = None
        self._object_lost_ns: int | None = None

    def note_failure(self, error: FrameError, at_ns: int) -> None:
        """A frame got no 3D result. Once one has, what is only briefly missing is no trouble."""
        if self._failing_since_ns is None:
            self._failing_since_ns = at_ns
        is_brief = at_ns - self._failing_since_ns < LASTING_NS
        if self._has_worked and is_brief and error.reason in MAY_STILL_COME:
            return
        word = NO_DEPTH if error.reason in _DEPTH_REASONS else BAD_GEOMETRY
        self.present = word, str(error)
        self.is_known = True

    def note_usable(self, objects_without_depth: int, at_ns: int) -> None:
        """The frame's depth and geometry could be trusted."""
        self._has_worked = True
        self.is_known = True
        self._failing_since_ns = None
        if objects_without_depth:
            self._object_lost_ns = at_ns
        if self._object_lost_ns is None or at_ns - self._object_lost_ns > RECENT_NS:
            self.present = None
        else:
            self.present = OBJECTS_WITHOUT_DEPTH, describe_lost_objects(self._topic)

    def note_blank_depth(self) -> None:
        """Follows `note_usable`, for a frame whose objects only the floor could place."""
        self.present = (
            OBJECTS_WITHOUT_DEPTH,
            f"the depth on {self._topic} is blank, so only the floor places objects.\n"
            "Check the sensor, unless an object is right in front of it.",
        )


def describe_lost_objects(topic: str) -> str:
    """The cause and the fix, for objects that have no depth."""
    return (
        f"objects in the picture have no depth on {topic}, so the 3D results lack them.\n"
        "They may be too near, too far, dark or shiny. Find them in detections, where they are NaN."
    )

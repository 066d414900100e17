"""Which of the node's options a Detector takes. It has arrays, and no topics, rates or depth."""

from collections.abc import Iterable

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.settings import OPTIONS

# For each section that is not a Detector's: what it is about, and where it belongs.
_ELSEWHERE = {
    "node": ("topics and their frames", "Give it to the node"),
    "several": ("a node's several models", "Make a Detector for each model"),
    "robot": ("3D results", "Give it to the node, or to 'trt-infer process' with a bag"),
}
_ALSO_FOR_ARRAYS = ("camera_encodings", "bit_depth", "tracking", "track_memory_s")


def refuse_node_options(names: Iterable[str]) -> None:
    """Raises SettingsError for an option that would do nothing. Unknown names pass."""
    for name in names:
        option = OPTIONS.get(name)
        if option and option.group in _ELSEWHERE and name not in _ALSO_FOR_ARRAYS:
            subject, fix = _ELSEWHERE[option.group]
            raise SettingsError(
                f"{name} does nothing in a Detector: it is an option for {subject}.\n"
                f"{fix}, and leave it out here."
            )

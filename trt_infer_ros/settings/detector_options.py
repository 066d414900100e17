"""Which of the node's options a Detector takes. It has pictures, and no topics, rates or TF."""

from collections.abc import Iterable, Mapping

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.settings import OPTIONS, Settings
from trt_infer_ros.settings.option import is_blank

# For each section that is not a Detector's: what it is about, and where it belongs.
_ELSEWHERE = {
    "node": ("topics and their frames", "Give it to the node"),
    "several": ("a node's several models", "Give it to the node"),
    "robot": ("3D results", "Give it to the node, or to 'trt-infer process' with a bag"),
}
_ALSO_FOR_ARRAYS = (
    *("camera_encodings", "bit_depth", "tracking", "track_memory_s"),
    *("depth_scale", "depth_tolerance_ms", "rectified", "camera_axes", "class_id_format"),
)
_NEEDS = {"track_memory_s": "tracking", "tile_overlap": "tiles"}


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


def check_detector_settings(settings: Settings, options: Mapping[str, object]) -> None:
    """Raises SettingsError for several models, or for an option that needs one that is off."""
    if settings.models:
        raise SettingsError(
            "a Detector runs one model, and these settings have several.\n"
            "Make a Detector for each of settings.each_model()."
        )
    for name, needed in _NEEDS.items():
        if not is_blank(options.get(name)) and not getattr(settings, needed):
            raise SettingsError(f"{name} has no use alone.\nSet {needed} too, or leave it out.")

"""What other detectors call our settings, so that a name brought from one gets the right advice.

Such a name is never applied: its unit or default may differ, and in a launch or a shared file it
may be meant for another node.
"""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher, get_close_matches
from typing import NamedTuple


class OtherName(NamedTuple):
    """One setting of another detector. `ours` is empty where this node has no counterpart."""

    project: str
    ours: str
    note: str


_FROM_MODEL = "It is read from the model."
_ABSENT = "This node has nothing like it."
_SIZE = "Write both sides, as in 640x480."
# Names with spaces between them: (our name, what else to know).
_TABLE = {
    "yolo_ros": {
        "threshold": ("score_threshold", ""),
        "iou": ("iou_threshold", ""),
        "max_det": ("max_detections", ""),
        "model_type": ("head", "Leave it out: the head is found from the model."),
        "half": ("precision", "True is fp16."),
        "imgsz_width imgsz_height": ("input_size", _SIZE),
        "input_image_topic": ("image_topics", ""),
        "image_reliability": ("reliability", "1 is reliable, and 2 is best_effort."),
        "enable": ("disabled_topics", "List the cameras to switch off."),
        "yolo_encoding": ("channel_order", "Set it only for a model that takes BGR."),
        "use_debug": ("", "Subscribe to <image topic>/annotated."),
        "use_tracking": ("tracking", ""),
        "tracker": ("tracking", "There is one tracker, of ByteTrack's kind."),
        "use_3d input_depth_topic": ("depth_topics", "Naming the topic switches 3D on."),
        "input_depth_info_topic": ("camera_info_topics", ""),
        "depth_image_units_divisor": ("", "16UC1 is millimetres, and 32FC1 metres."),
        "depth_image_reliability depth_info_reliability": ("reliability", ""),
        "agnostic_nms augment retina_masks maximum_detection_threshold": ("", _ABSENT),
    },
    "Ultralytics": {
        "conf": ("score_threshold", ""),
        "imgsz": ("input_size", "Write the width first, as in 640x480."),
    },
    "Isaac ROS": {
        "model_file_path engine_file_path": ("model", ""),
        "confidence_threshold": ("score_threshold", ""),
        "nms_threshold": ("iou_threshold", ""),
        "enable_fp16": ("precision", "True is fp16."),
        "max_batch_size": ("max_batch", ""),
        "dla_core": ("device", "Write it as dla:N."),
        "network_image_width network_image_height": ("input_size", _SIZE),
        "image_mean": ("mean", ""),
        "image_stddev": ("std", ""),
        "image_input_topic": ("image_topics", ""),
        "force_engine_update": ("", "A changed model or option gets an engine of its own."),
        "input_image_width input_image_height": ("", "It is read from each frame."),
        "num_classes tensor_name input_tensor_names output_tensor_names input_binding_names "
        "output_binding_names": ("", _FROM_MODEL),
    },
    "DeepStream": {
        "onnx_file model_engine_file": ("model", ""),
        "labelfile_path": ("labels", ""),
        "int8_calib_file": ("calibration", ""),
        "network_mode": ("precision", "0 is fp32, 1 is int8, and 2 is fp16."),
        "gpu_id": ("device", "Write it as gpu:N."),
        "enable_dla use_dla_core": ("device", "Write it as dla:N."),
        "batch_size": ("max_batch", ""),
        "batched_push_timeout": ("batch_timeout_ms", "Divide the microseconds by 1000."),
        "interval": ("max_rate_hz", "Give the camera's rate divided by (interval + 1)."),
        "infer_dims": ("input_size", "Write 3;H;W as WxH."),
        "model_color_format": ("channel_order", "0 is rgb, and 1 is bgr."),
        "offsets": ("mean", "Divide each by 255."),
        "net_scale_factor": ("std", "Give 1 / (255 x the factor)."),
        "maintain_aspect_ratio symmetric_padding": (
            "resize",
            "Neither is stretch, the ratio alone is corner, and both are letterbox.",
        ),
        "pre_cluster_threshold": ("score_threshold", ""),
        "nms_iou_threshold": ("iou_threshold", ""),
        "topk": ("max_detections", "It counts the boxes of all classes together."),
        "filter_out_class_ids": ("classes", "List the classes to keep, not those to drop."),
        "parse_bbox_func_name custom_lib_path": ("head", "Most are found from the model."),
        "num_detected_classes output_blob_names": ("", _FROM_MODEL),
        "process_mode": ("secondary.model", "2 is a second stage, and 1 the main model."),
        "operate_on_class_ids": ("secondary.classes", ""),
        "secondary_reinfer_interval": ("secondary.refresh_s", "Give seconds, not frames."),
        "classifier_threshold": ("secondary.score_threshold", ""),
        "cluster_mode": ("", _ABSENT),
    },
}


def _by_name() -> dict[str, OtherName]:
    other_names = {}
    for project, rows in _TABLE.items():
        for names, (ours, note) in rows.items():
            for name in names.split():
                other_names[name] = OtherName(project, ours, note)
    return other_names


OTHER_NAMES = _by_name()
# Any node may have these, so beside our parameters they are no sure sign of a mistake.
_COMMON_WORDS = {"enable", "interval", "offsets", "gpu_id", "batch_size", "model_type", "conf"}


def other_name(name: str) -> OtherName | None:
    """What another detector means by this name, if one has it."""
    return OTHER_NAMES.get(_plain(name))


def is_common_word(name: str) -> bool:
    """Whether any node might have a parameter of this name."""
    return _plain(name) in _COMMON_WORDS


def meant_by(name: str, known: Iterable[str], *, cutoff: float = 0.8) -> str | None:
    """The known name that `name` stands for: by another detector's use of it, else by spelling."""
    known = list(known)
    if other := other_name(name):
        if other.ours in known:
            return other.ours
        return None
    close = get_close_matches(_plain(name), [*known, *OTHER_NAMES], n=1, cutoff=cutoff)
    if not close or _differs_by_a_word(_plain(name), close[0], cutoff):
        return None
    if close[0] in known:
        return close[0]
    # A slip in another detector's name, such as treshold, is closer to that name than to ours.
    if get_close_matches(_plain(name), known, n=1, cutoff=cutoff):
        return meant_by(close[0], known)
    return None


def advice(name: str, known: Iterable[str], *, cutoff: float = 0.6, prefix: str = "") -> str:
    """Sentences about a name that is not known, each with a leading space; or nothing.

    `prefix` is a model's, as "people.", and is put before the name that is meant.
    """
    text = ""
    if meant := meant_by(name, known, cutoff=cutoff):
        text += f" Did you mean '{prefix}{meant}'?"
    if other := other_name(name):
        text += f" {name} is a setting of {other.project}. {other.note}"
    return text.rstrip()


def _differs_by_a_word(name: str, other: str, cutoff: float) -> bool:
    """camera_name shares most letters with camera_axes, and is no slip of the pen."""
    words = name.split("_")
    other_words = other.split("_")
    if len(words) != len(other_words):
        return False
    for word, other_word in zip(words, other_words, strict=True):
        if SequenceMatcher(a=word, b=other_word).ratio() < cutoff - 0.25:
            return True
    return False


def _plain(name: str) -> str:
    """In our spelling, and without the group that DeepStream's files put it in."""
    word = name[:200].lower().replace("-", "_")
    return re.sub(r"^(property|class_attrs_\w+)\.", "", word)

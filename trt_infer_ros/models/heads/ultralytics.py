"""What Ultralytics' exporter says of a model in its metadata, in ONNX files and engines alike."""

from collections.abc import Mapping
from typing import Any

from trt_infer_ros.models.heads.base import TopK
from trt_infer_ros.models.signature import TOP_K, Signature


def is_detector(signature: Signature) -> bool:
    """Pose and oriented-box models add channels that would be misread as classes."""
    return signature.metadata.get("task", "detect") == "detect"


def is_rtdetr(signature: Signature) -> bool:
    """Whether the metadata names RT-DETR's head."""
    return signature.metadata.get("head") == "RTDETRDecoder"


def _has_nms(signature: Signature) -> bool:
    arguments = signature.literal("args")
    return isinstance(arguments, dict) and arguments.get("nms") is True


def filled_places(signature: Signature) -> int | None:
    """With nms=True, the exported graph fills in only as many pictures as its batch argument."""
    batch = signature.literal("batch")
    if _has_nms(signature) and isinstance(batch, int) and batch > 0:
        return batch
    return None


def is_end_to_end(signature: Signature) -> bool:
    """The model needs no suppression, or was exported with it."""
    return _has_nms(signature) or signature.literal("end2end") is True


def top_k(metadata: Mapping[str, Any]) -> TopK | None:
    """How an end-to-end model chooses its objects, which its maps no longer show once it is cut."""
    match Signature((), (), metadata).literal(TOP_K):
        case [int(limit), bool(every_class)] if limit > 0:
            return TopK(limit, every_class)
    return None

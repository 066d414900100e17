"""One model's result for one frame, as a line of `process` or of the reply of `~/look`."""

from typing import Any

from trt_infer_ros.models.model import Model
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.spatial import Boxes3D


def name_line(model_name: str, topic: str) -> dict[str, Any]:
    """The keys that say whose line it is. Only one of several models has a name."""
    if model_name:
        return {"model": model_name, "topic": topic}
    return {"topic": topic}


def describe_result(
    model: Model, header: Header, size: tuple[int, int], result: Any, boxes: Boxes3D | None
) -> dict[str, Any]:
    """The keys for a frame of that width and height, and for what was found in it."""
    width, height = size
    line: dict[str, Any] = {"stamp_ns": header.stamp_ns, "width": width, "height": height}
    line.update(model.task.as_json(result))
    if boxes:
        line["detections_3d"] = boxes.as_json()
    return line

"""The node with one optimisation switched off: python -m benchmarks.ablated NAME NODE_FLAGS..."""

import sys
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

from trt_infer_ros.results.detections import Detections
from trt_infer_ros.tools.cli.main import node_main
from trt_infer_ros.transport.messages.cdr import Header


def typed_writer(class_ids: list[str]) -> Callable[[Header, Detections], Any]:
    from vision_msgs.msg import Detection2D, Detection2DArray, ObjectHypothesisWithPose

    def write(header: Header, detections: Detections) -> Any:
        result = Detection2DArray()
        stamp, result.header.frame_id = result.header.stamp, header.frame_id.decode()
        stamp.sec, stamp.nanosec = header.sec, header.nanosec
        for each in detections:
            found, scored = Detection2D(header=result.header), ObjectHypothesisWithPose()
            box, centre = found.bbox, found.bbox.center.position
            centre.x, centre.y, box.size_x, box.size_y = each.cxcywh
            scored.hypothesis.class_id = class_ids[each.class_id]
            scored.hypothesis.score = each.score
            found.results.append(scored)
            result.detections.append(found)
        return result

    return write


PATCHES: dict[str, tuple[list[str], Callable[..., Any]]] = {
    "allocator": (["ros.node.main.keep_large_blocks"], lambda: None),
    "take": (["ros.rcl.c_image.libraries"], lambda: None),
    "rows": (
        ["images.geometry.row_groups", "backends.cuda.pinned_access.row_groups"],
        lambda rows, _: (1, 0, rows),
    ),
    "packing": (["models.tasks.boxes.DetectionArrayWriter"], typed_writer),
}

if __name__ == "__main__":
    targets, replacement = PATCHES[sys.argv.pop(1)]
    for target in targets:
        patch(f"trt_infer_ros.{target}", replacement).start()
    sys.exit(node_main())

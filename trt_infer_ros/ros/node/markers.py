"""3D results as the markers that stock RViz shows."""

from itertools import product
from typing import Any

import numpy as np
from geometry_msgs.msg import Point
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker, MarkerArray

from trt_infer_ros.results.draw import VISIBLE, colour_of, limbs_of
from trt_infer_ros.transport.messages.results import track_name
from trt_infer_ros.transport.messages.spatial import Boxes3D

LIFETIME_S = 2  # for when the camera stops; each frame's markers replace those before
LINE_M = 0.01
TEXT_M = 0.08
JOINT_M = 0.03
SPACE_M = TEXT_M / 2  # RViz sizes a space for letters a metre high, unless scale.x says otherwise
_CORNERS = np.array(list(product((-0.5, 0.5), repeat=3)))
# The two ends of each of a cube's twelve edges.
_EDGES = _CORNERS[[0, 1, 0, 2, 0, 4, 1, 3, 1, 5, 2, 3, 2, 6, 3, 7, 4, 5, 4, 6, 5, 7, 6, 7]]


def as_markers(boxes: Boxes3D) -> MarkerArray:
    """A marker that clears the last frame's, and then each object's box, label and skeleton."""
    markers = [_marker(boxes, action=Marker.DELETEALL)]
    for index, found in enumerate(boxes.objects):
        blue, green, red = colour_of(found.label)
        colour = ColorRGBA(r=red / 255, g=green / 255, b=blue / 255, a=1.0)
        shared: dict[str, Any] = {"id": index, "color": colour}
        markers.append(_box(boxes, index, shared))
        markers.append(_label(boxes, index, found.label, shared))
        if boxes.keypoints is not None:
            markers += _skeleton(boxes, boxes.keypoints[index], shared)
    return MarkerArray(markers=markers)


def _box(boxes: Boxes3D, index: int, shared: dict[str, Any]) -> Marker:
    box = _marker(boxes, ns="boxes", type=Marker.LINE_LIST, **shared)
    box.points = _points(_EDGES * boxes.sizes[index])
    box.scale.x = LINE_M
    box.pose.position = _centre(boxes, index)
    _, _, box.pose.orientation.z, box.pose.orientation.w = boxes.orientation_of(index)
    return box


def _label(boxes: Boxes3D, index: int, class_name: str, shared: dict[str, Any]) -> Marker:
    text = class_name
    if track := track_name(boxes.objects, index):
        text += f" #{track}"
    if second := boxes.objects.secondary(index):
        text += f" {second[0]}"
    label = _marker(boxes, ns="labels", type=Marker.TEXT_VIEW_FACING, **shared)
    label.text = text.strip()
    label.scale.x = SPACE_M
    label.scale.z = TEXT_M
    label.pose.position = _centre(boxes, index)
    return label


def _skeleton(boxes: Boxes3D, keypoints: np.ndarray, shared: dict[str, Any]) -> list[Marker]:
    is_seen = keypoints[:, 3] > VISIBLE
    joints = _marker(boxes, ns="joints", type=Marker.SPHERE_LIST, **shared)
    joints.points = _points(keypoints[is_seen])
    joints.scale.x = joints.scale.y = joints.scale.z = JOINT_M

    ends = []
    for start, end in limbs_of(len(keypoints)):
        if is_seen[start] and is_seen[end]:
            ends += [start, end]
    limbs = _marker(boxes, ns="limbs", type=Marker.LINE_LIST, **shared)
    limbs.points = _points(keypoints[ends])
    limbs.scale.x = LINE_M
    return [each for each in (joints, limbs) if each.points]  # RViz complains of an empty list


def _marker(boxes: Boxes3D, **fields: Any) -> Marker:
    marker = Marker(**fields)
    marker.header.stamp.sec = boxes.header.sec
    marker.header.stamp.nanosec = boxes.header.nanosec
    marker.header.frame_id = boxes.header.frame_id.decode(errors="replace")
    marker.lifetime.sec = LIFETIME_S
    return marker


def _centre(boxes: Boxes3D, index: int) -> Point:
    x, y, z = boxes.centres[index].tolist()
    return Point(x=x, y=y, z=z)


def _points(rows: np.ndarray) -> list[Point]:
    return [Point(x=x, y=y, z=z) for x, y, z in rows[:, :3].astype(float).tolist()]

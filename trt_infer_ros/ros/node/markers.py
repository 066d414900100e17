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
LINE_M, TEXT_M, JOINT_M = 0.01, 0.08, 0.03
SPACE_M = TEXT_M / 2  # RViz sizes a space for letters a metre high, unless scale.x says otherwise
_CORNERS = np.array(list(product((-0.5, 0.5), repeat=3)))
_EDGES = _CORNERS[
    [end for n, bit in product(range(8), (1, 2, 4)) if not n & bit for end in (n, n | bit)]
]


def as_markers(boxes: Boxes3D) -> MarkerArray:
    markers = [_marker(boxes, action=Marker.DELETEALL)]
    for index, found in enumerate(boxes.objects):
        blue, green, red = (level / 255 for level in colour_of(found.label))
        shared: dict[str, Any] = {"id": index, "color": ColorRGBA(r=red, g=green, b=blue, a=1.0)}
        centre, size = boxes.centres[index], boxes.sizes[index]

        box = _marker(
            boxes, ns="boxes", type=Marker.LINE_LIST, points=_points(_EDGES * size), **shared
        )
        box.scale.x, (box.pose.position,) = LINE_M, _points(centre[None])
        _, _, box.pose.orientation.z, box.pose.orientation.w = boxes.orientation

        track, second = track_name(boxes.objects, index), boxes.objects.secondary(index)
        words = [found.label, track and f"#{track}", second[0] if second else ""]
        label = _marker(boxes, ns="labels", type=Marker.TEXT_VIEW_FACING, **shared)
        label.text = " ".join(filter(None, words))
        label.scale.x = SPACE_M
        label.scale.z = TEXT_M
        label.pose.position = box.pose.position
        markers += [box, label]
        if boxes.keypoints is not None:
            markers += _skeleton(boxes, boxes.keypoints[index], shared)
    return MarkerArray(markers=markers)


def _skeleton(boxes: Boxes3D, keypoints: np.ndarray, shared: dict[str, Any]) -> list[Marker]:
    is_seen = keypoints[:, 3] > VISIBLE
    ends = [end for limb in limbs_of(len(keypoints)) if is_seen[[*limb]].all() for end in limb]
    joints = _marker(
        boxes, ns="joints", type=Marker.SPHERE_LIST, points=_points(keypoints[is_seen]), **shared
    )
    joints.scale.x = joints.scale.y = joints.scale.z = JOINT_M
    limbs = _marker(
        boxes, ns="limbs", type=Marker.LINE_LIST, points=_points(keypoints[ends]), **shared
    )
    limbs.scale.x = LINE_M
    return [each for each in (joints, limbs) if each.points]  # RViz complains of an empty list


def _marker(boxes: Boxes3D, **fields: Any) -> Marker:
    marker, (sec, nanosec, frame) = Marker(**fields), boxes.header
    marker.header.stamp.sec, marker.header.stamp.nanosec = sec, nanosec
    marker.header.frame_id, marker.lifetime.sec = frame.decode(errors="replace"), LIFETIME_S
    return marker


def _points(rows: np.ndarray) -> list[Point]:
    return [Point(x=x, y=y, z=z) for x, y, z in rows[:, :3].astype(float).tolist()]

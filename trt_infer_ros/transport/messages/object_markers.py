"""The list of objects as a visualization_msgs/MarkerArray, for stock RViz."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from trt_infer_ros.results.draw import colour_of
from trt_infer_ros.transport.messages.cdr import Header, Writer
from trt_infer_ros.transport.messages.objects import FusedObject, ObjectList

MARKERS = "visualization_msgs/msg/MarkerArray"
LIFETIME_S = 2  # for when the list stops; each list's markers replace those before
TEXT_M = 0.15
ARROW_M = (0.03, 0.08, 0.0)  # the diameters of its shaft and its head
SLOWEST_ARROW = 0.15  # m/s
_ARROW = 0
_CUBE = 1
_TEXT_VIEW_FACING = 9
_ADD = 0
_DELETE_ALL = 3


class _Marker(NamedTuple):
    namespace: str = ""
    id: int = 0
    type: int = 0
    action: int = _ADD
    pose: Sequence[float] = (0, 0, 0, 0, 0, 0, 1)
    scale: Sequence[float] = (0, 0, 0)
    colour: Sequence[float] = (0, 0, 0, 0)
    points: Sequence[Sequence[float]] = ()
    text: str = ""


def write_markers(found: ObjectList) -> bytes:
    """A marker that clears the last ones, and then each object's box, label and arrow."""
    markers = [_Marker(action=_DELETE_ALL)]
    for each in found.objects:
        markers += _markers_of(each)
    writer = Writer().uint32(len(markers))
    for marker in markers:
        _write(writer, found.header, marker)
    return writer.message()


def _markers_of(found: FusedObject) -> list[_Marker]:
    """The arrow ends where the object will be in a second."""
    blue, green, red = colour_of(found.label)
    colour = (red / 255, green / 255, blue / 255)
    speed = math.hypot(*found.velocity)
    is_known = math.isfinite(speed)
    shared = _Marker(id=found.id, pose=(*found.centre, 0, 0, 0, 1), colour=(*colour, 1))
    box = shared._replace(
        namespace="boxes",
        type=_CUBE,
        pose=(*found.centre, *found.orientation),
        scale=found.size.tolist(),
        colour=(*colour, 0.4),
    )
    text = f"{found.label} #{found.id}"
    if is_known:
        text += f" {speed:.1f} m/s"
    label = shared._replace(
        namespace="labels",
        type=_TEXT_VIEW_FACING,
        scale=(TEXT_M / 2, 0, TEXT_M),  # x is the width of a space
        text=text,
    )
    if not is_known or speed < SLOWEST_ARROW:
        return [box, label]
    ends = [[0.0, 0.0, 0.0], found.velocity.tolist()]
    arrow = shared._replace(namespace="velocities", type=_ARROW, scale=ARROW_M, points=ends)
    return [box, label, arrow]


def _write(writer: Writer, header: Header, marker: _Marker) -> None:
    writer.header(header).string(marker.namespace.encode())
    writer.uint32(marker.id).uint32(marker.type).uint32(marker.action)
    writer.doubles(*marker.pose, *marker.scale)
    for channel in marker.colour:
        writer.packed("f", channel)
    writer.uint32(LIFETIME_S).uint32(0).uint8(False)  # and frame_locked
    writer.uint32(len(marker.points))
    for point in marker.points:
        writer.doubles(*point)
    writer.uint32(0).string(b"")  # colors, texture_resource
    writer.header(Header()).string(b"").uint32(0)  # texture
    writer.uint32(0)  # uv_coordinates
    writer.string(marker.text.encode())
    writer.string(b"").string(b"").uint32(0).uint8(False)  # no mesh

"""The list of all cameras' objects, as a Detection3DArray, a PointCloud2 and JSON."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from trt_infer_ros.transport.messages.cdr import Header, Writer
from trt_infer_ros.transport.messages.spatial import frame_of

_VELOCITY_FIELDS = (b"x", b"y", b"z", b"vx", b"vy", b"vz")
_FLOAT32 = 7  # PointField's code
_NO_COVARIANCE = (0.0,) * 36


class FusedObject(NamedTuple):
    """One real object, in metres and seconds."""

    id: int
    class_id: int
    label: str
    score: float
    secondary: tuple[str, float] | None  # the second stage's class and score
    centre: np.ndarray
    size: np.ndarray
    yaw: float
    velocity: np.ndarray  # NaN while it is unknown

    @property
    def orientation(self) -> tuple[float, float, float, float]:
        return 0.0, 0.0, math.sin(self.yaw / 2), math.cos(self.yaw / 2)


class ObjectList(NamedTuple):
    """What all cameras see at one moment."""

    header: Header
    objects: Sequence[FusedObject]

    def as_json(self) -> list[dict[str, Any]]:
        """One entry for each object, as `process` writes it."""
        entries = []
        for each in self.objects:
            entry = {
                "label": each.label,
                "id": str(each.id),
                "frame_id": frame_of(self.header),
                "yaw": round(each.yaw, 4),
                "centre": each.centre.round(4).tolist(),
                "size": each.size.round(4).tolist(),
                "velocity": None if np.isnan(each.velocity[0]) else each.velocity.round(4).tolist(),
            }
            entries.append(entry)
        return entries


def write_objects(found: ObjectList, class_id_format: str) -> bytes:
    """A Detection3DArray."""
    writer = Writer().header(found.header).uint32(len(found.objects))
    for each in found.objects:
        class_id = str(each.class_id) if class_id_format == "index" else each.label
        hypotheses = [(class_id, each.score)]
        if each.secondary:
            hypotheses.append(each.secondary)
        writer.header(found.header).uint32(len(hypotheses))
        for name, score in hypotheses:
            writer.string(name.encode()).doubles(score, *each.centre, 0, 0, 0, 1, *_NO_COVARIANCE)
        writer.doubles(*each.centre, *each.orientation, *each.size)
        writer.string(str(each.id).encode())
    return writer.message()


def write_velocities(found: ObjectList) -> bytes:
    """A PointCloud2 of one row, with a point for each object."""
    rows = [(*each.centre, *each.velocity) for each in found.objects]
    data = np.array(rows, "<f4").tobytes()
    writer = Writer().header(found.header).uint32(1).uint32(len(rows))
    writer.uint32(len(_VELOCITY_FIELDS))
    for index, name in enumerate(_VELOCITY_FIELDS):
        writer.string(name).uint32(4 * index).uint8(_FLOAT32).uint32(1)
    writer.uint8(False).uint32(4 * len(_VELOCITY_FIELDS)).uint32(len(data)).uint32(len(data))
    is_dense = bool(np.isfinite(rows).all())
    return writer.message(data, bytes([is_dense]))

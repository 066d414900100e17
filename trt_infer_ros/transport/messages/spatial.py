"""sensor_msgs/CameraInfo, tf2_msgs/TFMessage and vision_msgs/Detection3DArray."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from trt_infer_ros.errors import FrameError
from trt_infer_ros.results.detections import Detections
from trt_infer_ros.transport.messages.cdr import Header, Reader, Writer
from trt_infer_ros.transport.messages.results import track_name, write_hypotheses

BOXES_3D = "vision_msgs/msg/Detection3DArray"
FURTHEST_SHIFT_M = 1e9  # of a transform; an Earth-centred frame's are under a hundredth of that


class CameraInfo(NamedTuple):
    """The message's fields, with its matrices row by row."""

    frame: str
    width: int
    height: int
    distortion_model: str
    d: tuple[float, ...]
    k: tuple[float, ...]
    r: tuple[float, ...]
    p: tuple[float, ...]
    binning: tuple[int, int]  # across and down
    roi: tuple[int, int, int, int]  # left, top, width and height

    @classmethod
    def read(cls, message: bytes) -> "CameraInfo":
        reader = Reader(message)
        frame = frame_of(reader.header())
        height = reader.uint32()
        width = reader.uint32()
        model = reader.text()
        count = reader.uint32()
        d = reader.doubles(count) if count else ()
        k = reader.doubles(9)
        r = reader.doubles(9)
        p = reader.doubles(12)
        across, down, left, top, rows, columns = (reader.uint32() for _ in range(6))
        roi = left, top, columns, rows
        return cls(frame, width, height, model, d, k, r, p, (across, down), roi)


class Intrinsics(NamedTuple):
    """A camera's projection, for pictures of `width` by `height`."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = ()  # none, OpenCV's 14 coefficients, or a fisheye's 4
    is_fisheye: bool = False
    origin: tuple[float, float] = (0.0, 0.0)  # a stereo pair's second camera, in the first's frame

    def scaled_to(self, width: int, height: int) -> "Intrinsics":
        x = width / self.width
        y = height / self.height
        return self._replace(
            width=width,
            height=height,
            fx=self.fx * x,
            fy=self.fy * y,
            cx=(self.cx + 0.5) * x - 0.5,
            cy=(self.cy + 0.5) * y - 0.5,
        )


class Link(NamedTuple):
    """One transform of a TFMessage."""

    stamp_ns: int
    parent: str
    child: str
    pose: tuple[float, ...]  # a translation, then a quaternion


class Boxes3D(NamedTuple):
    """Those of a frame's objects that have a place, in metres."""

    header: Header  # the picture's stamp, and the frame that they are in
    objects: Detections
    centres: np.ndarray  # [n, 3]
    sizes: np.ndarray  # [n, 3]
    yaw: float  # about that frame's z axis: of every box, unless there are `yaws`
    keypoints: np.ndarray | None  # [n, k, 4]: x, y, z and score
    yaws: np.ndarray | None = None  # [n]: of boxes that are fitted to their masks' points
    # Makes float32 [points, 4]: x, y, z and the index in the 2D result. None if it would mislead.
    cloud: Callable[[], np.ndarray] | None = None
    # By row, for a box that is only at the nearest that it can be: its furthest centre and size.
    furthest: dict[int, tuple[np.ndarray, np.ndarray]] | None = None

    def yaw_of(self, index: int) -> float:
        if self.yaws is None:
            return self.yaw
        return float(self.yaws[index])

    def orientation_of(self, index: int) -> tuple[float, float, float, float]:
        half_yaw = self.yaw_of(index) / 2
        return 0.0, 0.0, math.sin(half_yaw), math.cos(half_yaw)

    def as_json(self) -> list[dict[str, Any]]:
        """One entry for each object, as `process` writes it."""
        entries = []
        for index, found in enumerate(self.objects):
            entry = {
                "label": found.label,
                "id": track_name(self.objects, index),
                "frame_id": frame_of(self.header),
                "yaw": round(self.yaw_of(index), 4),
                "centre": self.centres[index].astype(float).round(4).tolist(),
                "size": self.sizes[index].astype(float).round(4).tolist(),
            }
            entries.append(entry)
        return entries


def frame_of(header: Header) -> str:
    """As TF names it."""
    return header.frame_id.decode(errors="replace").lstrip("/")


def read_transforms(message: bytes) -> Iterator[Link]:
    reader = Reader(message)
    for _ in range(reader.uint32()):
        header = reader.header()
        child = reader.text().lstrip("/")
        yield Link(header.stamp_ns, frame_of(header), child, reader.doubles(7))


def checked_pose(pose: Sequence[float] | np.ndarray) -> np.ndarray:
    """A translation and then a unit quaternion. Raises FrameError where there is no such pose."""
    length = math.hypot(*pose[3:])
    if not (1e-6 < length < math.inf and math.hypot(*pose[:3]) < FURTHEST_SHIFT_M):
        raise FrameError(
            "without_transform",
            "a transform on the way to target_frame has a zero quaternion, or a value that is not "
            "a number.\nCorrect its publisher: no rotation is (0, 0, 0, 1).",
        )
    return np.array([*pose[:3], *(each / length for each in pose[3:])])


def as_matrix(pose: Sequence[float] | np.ndarray) -> np.ndarray:
    """4x4, from a translation and then a quaternion. Raises FrameError as `checked_pose` does."""
    *shift, x, y, z, w = checked_pose(pose)
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    matrix = np.eye(4)
    matrix[:3, :3] += 2 * (w * cross + cross @ cross)
    matrix[:3, 3] = shift
    return matrix


def write_boxes(boxes: Boxes3D, class_ids: Sequence[str]) -> bytes:
    """A Detection3DArray. `class_ids` are the texts for the model's classes."""
    writer = Writer().header(boxes.header).uint32(len(boxes.objects))
    rows = zip(boxes.centres.tolist(), boxes.sizes.tolist(), strict=True)
    for index, (centre, size) in enumerate(rows):
        write_hypotheses(writer.header(boxes.header), class_ids, boxes.objects, index, centre)
        writer.doubles(*centre, *boxes.orientation_of(index), *size)
        writer.string(track_name(boxes.objects, index).encode())
    return writer.message()

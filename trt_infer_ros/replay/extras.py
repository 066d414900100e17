"""What a report keeps of masks, keypoints, angles and maps, and whether those have changed.

An image is kept as a coarse grid of samples, in text, so that a thousand frames stay small.
"""

import base64
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from trt_infer_ros.models.tasks.boxes import MIN_OVERLAP
from trt_infer_ros.models.tasks.depth import count_close
from trt_infer_ros.models.tasks.labels import Labels
from trt_infer_ros.models.tasks.pose import keypoints_moved
from trt_infer_ros.results.maps import LabelMap
from trt_infer_ros.results.sampling import nearest
from trt_infer_ros.transport.messages.arrays import IMAGE, POINT_CLOUD, read_array, read_keypoints
from trt_infer_ros.transport.messages.results import read_oriented_array

# The topics under an image topic that answer a frame in place of `detections`, or beside it.
MAPS = ("labels", "depth", "relative_depth", "tensors")
TYPES = dict.fromkeys((*MAPS, "masks"), IMAGE) | {"keypoints": POINT_CLOUD}
LABEL_SIDE = 64  # of the grid of samples from an image of labels or masks
VALUE_SIDE = 16  # of that from an image of floats
MIN_AGREEMENT = 0.9
FEWEST_SAMPLES = 16  # of a mask that is compared
MAX_ROTATION = 0.1  # radians

Pairs = Sequence[tuple[int, int, Sequence[Any]]]  # an object's place in each run, and its old box


def digest(name: str, message: bytes) -> dict[str, Any]:
    """`name` is the topic's, under the image topic."""
    if name == "keypoints":
        return pack(read_keypoints(message))
    image = read_array(message)
    if not image.size:
        return pack(image)
    height, width = image.shape
    side = VALUE_SIDE if image.dtype == np.float32 else LABEL_SIDE
    rows = nearest(min(side, height), height)
    columns = nearest(min(side**2 // len(rows), width), width)
    return pack(image[np.ix_(rows, columns)])


def digest_angles(message: bytes) -> dict[str, Any] | None:
    """None for a Detection2DArray of upright boxes."""
    angles = np.array(read_oriented_array(message)[2], np.float32)
    if not angles.any():
        return None
    return pack(angles)


def pack(array: np.ndarray) -> dict[str, Any]:
    """An array as JSON data, which `unpack` reads."""
    data = base64.b64encode(zlib.compress(array.tobytes())).decode()
    return {"dtype": array.dtype.name, "shape": list(array.shape), "data": data}


def unpack(packed: Mapping[str, Any]) -> np.ndarray:
    data = zlib.decompress(base64.b64decode(packed["data"]))
    return np.frombuffer(data, packed["dtype"]).reshape(packed["shape"])


def difference(old: Mapping[str, Any], new: Mapping[str, Any], pairs: Pairs) -> str | None:
    """In words, the first change in one frame's digests. Objects are compared in their `pairs`."""
    for name in sorted(old.keys() & new.keys()):
        try:
            before = unpack(old[name])
            after = unpack(new[name])
            if name in _OBJECT_CHANGES:
                for then, now, (label, score, *box) in pairs:
                    if _OBJECT_CHANGES[name](before, then, after, now, np.array(box)):
                        return f"{label!r} ({score:.2f}) has changed in its {name}"
            elif before.shape != after.shape:
                return f"{name!r} has changed its size"
            elif (share := _agreement(name, before, after)) < MIN_AGREEMENT:
                return f"only {share:.0%} of {name!r} is as it was"
        except (ValueError, LookupError, TypeError, zlib.error):
            return f"{name!r} has another form, or is damaged in the baseline"
    return None


def _agreement(name: str, before: np.ndarray, after: np.ndarray) -> float:
    if name == "labels":
        counted, _, same = Labels().compare(LabelMap(before), LabelMap(after))
        return same / counted
    known = np.isfinite(before)
    same = count_close(before[known], after[known], is_metric=name == "depth")
    if not known.any():
        return 1.0
    return same / known.sum()


def _mask_changed(before: np.ndarray, then: int, after: np.ndarray, now: int, _: Any) -> bool:
    old_mask = before == then + 1
    new_mask = after == now + 1
    union = (old_mask | new_mask).sum()
    intersection = (old_mask & new_mask).sum()
    return bool(union >= FEWEST_SAMPLES and intersection < MIN_OVERLAP * union)


def _pose_changed(before: np.ndarray, then: int, after: np.ndarray, now: int, box: Any) -> bool:
    return bool(keypoints_moved(box, before[then], after[[now]])[0])


def _angle_changed(before: np.ndarray, then: int, after: np.ndarray, now: int, _: Any) -> bool:
    return bool(abs(np.sin(before[then] - after[now])) > MAX_ROTATION)  # half a turn is no change


_OBJECT_CHANGES: dict[str, Callable[..., bool]] = {
    "masks": _mask_changed,
    "keypoints": _pose_changed,
    "angles": _angle_changed,
}

"""What was found in one frame."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from trt_infer_ros.results.masks import paint, renumber
from trt_infer_ros.results.oriented import corner_points

# The fields that have a value for each object.
_COLUMNS = (
    "boxes",
    "scores",
    "class_ids",
    "anchors",
    "angles",
    "keypoints",
    "mask_patches",
    "track_ids",
    "secondary_ids",
    "secondary_scores",
    "positions",
)


class Detection(NamedTuple):
    """One object."""

    label: str  # the class's name
    class_id: int  # the class's index
    score: float  # from 0 to 1
    box: tuple[float, float, float, float]  # left, top, right and bottom, in the image's pixels

    @property
    def cxcywh(self) -> tuple[float, float, float, float]:
        """The box as its centre's x and y, its width and its height."""
        left, top, right, bottom = self.box
        return (left + right) / 2, (top + bottom) / 2, right - left, bottom - top


@dataclass(frozen=True, slots=True, eq=False)
class Detections:
    """A frame's objects as arrays, the best first. Iterating gives a `Detection` for each.

    A column that neither the model nor a step gives is None.
    """

    boxes: np.ndarray  # float32 [n, 4]: left, top, right and bottom
    scores: np.ndarray  # float32 [n]
    class_ids: np.ndarray  # integer [n]
    names: Sequence[str] = field(repr=False)  # the names of all the model's classes
    truncated: bool = False  # there were more than max_detections
    anchors: np.ndarray | None = None  # integer [n]: each one's place in the model's output
    track_ids: np.ndarray | None = None  # integer [n]: -1 for an object that has no track yet
    angles: np.ndarray | None = None  # float32 [n]: radians that each box turns, clockwise
    keypoints: np.ndarray | None = None  # float32 [n, k, 3]: x, y and score
    secondary_ids: np.ndarray | None = None  # integer [n]: the second stage's class, or -1
    secondary_scores: np.ndarray | None = None  # float32 [n]
    secondary_names: Sequence[str] = field(default=(), repr=False)
    positions: np.ndarray | None = None  # [n, 3]: metres in the camera's frame, or NaN
    # What `masks` and `mask_image` are made from: a MaskPatch for each, or the GPU's own image.
    mask_patches: np.ndarray | None = field(default=None, repr=False)
    frame_shape: tuple[int, int] = field(default=(0, 0), repr=False)  # the masks' height and width
    painted: np.ndarray | None = field(default=None, repr=False)
    # The 3D boxes, if a Detector was given depth. A selection of the objects has none.
    boxes_3d: Any = field(default=None, repr=False)
    _built: dict[str, np.ndarray] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def concatenate(cls, parts: Sequence["Detections"]) -> "Detections":
        """One or more results of a model, in their order. A column that one lacks is left out."""
        names = parts[0].names
        second = [part.secondary_names for part in parts if part.secondary_ids is not None]
        if _differ([part.names for part in parts]) or _differ(second):
            raise ValueError(
                "these results have different class names, so one id would stand for two classes.\n"
                "Join only one model's results, or make one list of all the objects."
            )
        columns = [part._columns() for part in parts]
        shared = set(columns[0]).intersection(*columns)
        joined: dict[str, Any] = {"names": names}
        for name in shared:
            joined[name] = np.concatenate([each[name] for each in columns])
        heights, widths = zip(*(part.frame_shape for part in parts), strict=True)
        joined["frame_shape"] = max(heights), max(widths)
        joined["secondary_names"] = parts[0].secondary_names
        return cls(truncated=any(part.truncated for part in parts), **joined)

    @property
    def corners(self) -> np.ndarray | None:
        """float32 [n, 4, 2], for oriented boxes: clockwise from each box's own top left."""
        if self.angles is None:
            return None
        return corner_points(self.boxes, self.angles)

    @property
    def extents(self) -> np.ndarray:
        """float32 [n, 4]: the upright box around each: `boxes`, unless they are turned."""
        corners = self.corners
        if corners is None:
            return self.boxes
        return np.hstack([corners.min(1), corners.max(1)])

    @property
    def masks(self) -> np.ndarray | None:
        """bool [n, height, width], built at the first use. `self[[i]].masks` builds only one."""
        if self.mask_patches is not None and "masks" not in self._built:
            masks = np.zeros((len(self), *self.frame_shape), bool)
            for mask, patch in zip(masks, self.mask_patches, strict=True):
                mask[patch.rows, patch.columns] = patch.pixels()
            self._built["masks"] = masks
        return self._built.get("masks")

    @property
    def mask_image(self) -> np.ndarray | None:
        """uint8 [height, width]: 0, or 1 + the index of the best of the first 255 masks there."""
        if self.painted is None and self.mask_patches is not None and "image" not in self._built:
            self._built["image"] = paint(list(self.mask_patches), self.frame_shape)
        return self._built.get("image", self.painted)

    def secondary(self, index: int) -> tuple[str, float] | None:
        """The second stage's class for one object, and its score; None if it gave none."""
        ids = self.secondary_ids
        scores = self.secondary_scores
        if ids is None or scores is None or ids[index] < 0:
            return None
        return self.secondary_names[ids[index]], float(scores[index])

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Any) -> Any:
        """A number gives a `Detection`, a slice a list, and an array or a list `Detections`."""
        if isinstance(index, int | np.integer):
            class_id = int(self.class_ids[index])
            box = tuple(self.boxes[index].tolist())
            return Detection(self.names[class_id], class_id, float(self.scores[index]), box)
        if isinstance(index, slice):
            return list(self)[index]
        chosen: dict[str, Any] = {name: each[index] for name, each in self._columns().items()}
        if chosen["scores"].ndim != 1:
            raise IndexError("an index must be a number, a slice, or an array of one dimension")
        if self.painted is not None:
            chosen["painted"] = renumber(self.painted, np.arange(len(self))[index])
        return replace(self, boxes_3d=None, **chosen)

    def best(self, count: int) -> "Detections":
        """Those with the highest scores, the best first."""
        first = self[np.argsort(-self.scores, kind="stable")[:count]]
        return replace(first, truncated=self.truncated or len(self) > count)

    def _columns(self) -> dict[str, np.ndarray]:
        columns = {}
        for name in _COLUMNS:
            values = getattr(self, name)
            if isinstance(values, np.ndarray):
                columns[name] = values
        return columns

    def __iter__(self) -> Iterator[Detection]:
        rows = zip(self.class_ids.tolist(), self.scores.tolist(), self.boxes.tolist(), strict=True)
        for class_id, score, box in rows:
            yield Detection(self.names[class_id], class_id, score, tuple(box))


def _differ(names: Sequence[Sequence[str]]) -> bool:
    return any(each is not names[0] and tuple(each) != tuple(names[0]) for each in names)


def overlap(box: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """The intersection over union of one corner box with each of several."""
    return overlap_matrix(np.asarray(box)[np.newaxis], boxes)[0]


def overlap_matrix(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`overlap` of each box of `rows` with each box of `columns`."""
    left, top, right, bottom = rows.T[..., np.newaxis]
    lefts, tops, rights, bottoms = np.ascontiguousarray(columns.T)
    shared = np.maximum(np.minimum(right, rights) - np.maximum(left, lefts), 0)
    shared *= np.maximum(np.minimum(bottom, bottoms) - np.maximum(top, tops), 0)
    areas = (right - left) * (bottom - top) + (rights - lefts) * (bottoms - tops)
    return shared / np.maximum(areas - shared, 1e-9)


def count_matches(
    wanted: Detections,
    found: Detections,
    min_overlap: float,
    overlaps_of: Callable[[Detections, int, Detections], np.ndarray] | None = None,
) -> int:
    """How many of `wanted` have an object of their own in `found`: same class, overlapping enough.

    `overlaps_of(wanted, index, found)` takes the place of the overlap of their boxes.
    """
    if not len(found):
        return 0
    free = np.ones(len(found), bool)
    for index, class_id in enumerate(wanted.class_ids):
        if overlaps_of:
            overlaps = overlaps_of(wanted, index, found)
        else:
            overlaps = overlap(wanted.boxes[index], found.boxes)
        overlaps = overlaps * (free & (found.class_ids == class_id))
        if overlaps.max() >= min_overlap:
            free[overlaps.argmax()] = False
    return int((~free).sum())

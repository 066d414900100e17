"""Describes the outputs of a model that no head reads, and finds the family most like it."""

from collections import Counter
from enum import Enum
from typing import NamedTuple

from trt_infer_ros.models.signature import Signature, Tensor

WIDEST_OBJECT = 7  # a box, a score, a class, and an angle or a picture's index


class Kind(Enum):
    """What an output looks like, in the singular and the plural."""

    VALUES = "a list of values", "lists of values"
    BOXES = "a list of boxes", "lists of boxes"
    OBJECTS = "a list of objects", "lists of objects"
    ROWS = "a table with a row for each candidate", "tables with a row for each candidate"
    COLUMNS = "a table with a column for each candidate", "tables with a column for each candidate"
    MAP = "a map", "maps"
    GRID = "a grid of anchors", "grids of anchors"


class Family(NamedTuple):
    """A family, the outputs that its head reads, and what its exports look like."""

    name: str
    outputs: str
    kinds: tuple[Kind, ...]
    output_names: tuple[str, ...] = ()


# Of two that are as near, the first is named.
_FAMILIES = (
    Family("YOLOv8", "[B, 4+C, N]", (Kind.COLUMNS,)),
    Family("YOLOv5", "[B, N, 5+C]", (Kind.ROWS,)),
    Family("YOLOv5", "[B, N, 5+C], with its grids decoded", (Kind.GRID,) * 3),
    Family("end-to-end YOLO", "[B, N, 6]", (Kind.OBJECTS,)),
    Family("YOLOv8 with masks", "[B, 4+C+E, N] and [B, E, H, W]", (Kind.COLUMNS, Kind.MAP)),
    Family(
        "DETR",
        "logits [B, N, C+1] and pred_boxes [B, N, 4]",
        (Kind.ROWS, Kind.BOXES),
        ("logits", "pred_boxes"),
    ),
    Family(
        "RF-DETR",
        "dets [B, N, 4], labels [B, N, C], and perhaps masks [B, N, H, W]",
        (Kind.BOXES, Kind.ROWS, Kind.MAP),
        ("dets", "labels", "masks"),
    ),
    Family(
        "MMDeploy's RTMDet",
        "dets [B, N, 5] and labels [B, N]",
        (Kind.OBJECTS, Kind.VALUES),
        ("dets", "labels"),
    ),
    Family(
        "RT-DETR",
        "labels [B, N], boxes [B, N, 4] and scores [B, N]",
        (Kind.VALUES, Kind.BOXES, Kind.VALUES),
    ),
    Family(
        "EfficientNMS",
        "a count [B, 1], boxes [B, N, 4], scores [B, N] and classes [B, N]",
        (Kind.VALUES, Kind.BOXES, Kind.VALUES, Kind.VALUES),
    ),
    Family("a label map or a depth map", "[B, C, H, W] in the input's proportions", (Kind.MAP,)),
    Family("DetectNet_v2", "[B, C, H, W] and [B, 4C, H, W]", (Kind.MAP,) * 2),
    Family("YOLOX cut at its maps", "[B, 5+C, H, W] for each level", (Kind.MAP,) * 3),
    Family(
        "YOLOv8 cut at its maps", "[B, 64, H, W] and [B, C, H, W] for each level", (Kind.MAP,) * 6
    ),
    Family("a classifier", "[B, C]", (Kind.VALUES,)),
)


def describe_outputs(signature: Signature) -> str:
    """As in `a list of boxes and 2 lists of values`."""
    parts = []
    for kind, count in _kinds(signature).items():
        singular, plural = kind.value
        if count == 1:
            parts.append(singular)
        else:
            parts.append(f"{count} {plural}")
    return " and ".join(parts)


def nearest_family(signature: Signature) -> Family:
    """The family that shares the largest part of these outputs' kinds and names."""
    kinds = _kinds(signature)

    def likeness(family: Family) -> float:
        own = Counter(family.kinds)
        shared = (kinds & own).total() / (kinds | own).total()
        same_names = set(family.output_names) & set(signature.output_names)
        # A list of values says little, since it may be anything.
        telling = (kinds & own).keys() - {Kind.VALUES}
        return shared + 0.1 * (len(same_names) + len(telling))

    return max(_FAMILIES, key=likeness)


def _kinds(signature: Signature) -> Counter[Kind]:
    return Counter(map(_kind_of, signature.outputs))


def _kind_of(output: Tensor) -> Kind:
    shape = output.shape
    if len(shape) > 4:
        return Kind.GRID
    if len(shape) > 1 and shape[-1] == 4:
        return Kind.BOXES
    if len(shape) == 4:
        return Kind.MAP
    if len(shape) < 3:
        return Kind.VALUES
    _, rows, columns = shape
    if columns and 4 < columns <= WIDEST_OBJECT:
        return Kind.OBJECTS
    if rows and (columns is None or columns > rows):
        return Kind.COLUMNS
    return Kind.ROWS

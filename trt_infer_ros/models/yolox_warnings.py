"""What must hold, besides the look of its values, before a model is read as YOLOX unasked.

Its boxes are right only on the grids that they are decoded on. And its first releases, like many
ports, have the same outputs for a normalised input: given levels, they find what is not there.
"""

from collections.abc import Sequence

import numpy as np

from trt_infer_ros.models.heads import YoloX, YoloXMaps
from trt_infer_ros.models.heads.shapes import STRIDES, cells_at
from trt_infer_ros.models.trial import Outputs

AnyYoloX = YoloX | YoloXMaps

# Of the change between the photos in levels. YOLOX-nano keeps 0.09 to 0.32 of it at values from 0
# to 1, and 0.6 or more once it is made to take those or ImageNet's.
MOST_CHANGE_IN_THE_DARK = 0.45

OTHER_INPUT = (
    "this model has YOLOX's outputs, but it does not seem to take YOLOX's input of 0 to 255.\n"
    "For YOLOX's legacy weights and ByteTrack's, set channel_order:=rgb mean:=0.485,0.456,0.406 "
    "std:=0.229,0.224,0.225. For values from 0 to 1, set std:=1 and its channel_order. If it does "
    "take 0 to 255, set head:=yolox."
)
OTHER_GRIDS = (
    "this model's boxes are offsets from cells, but its cells do not seem to be YOLOX's: row by "
    "row, for strides 8, 16, 32 and perhaps 64.\n"
    "Export it with its decoding, and set head:=yolox_decoded. If they are, set head:=yolox."
)


def takes_levels(head: AnyYoloX, in_levels: Sequence[Outputs], in_units: Sequence[Outputs]) -> bool:
    """To a model that takes 0 to 255, two photos from 0 to 1 are both black, and so alike."""
    return _change(head, in_units) < MOST_CHANGE_IN_THE_DARK * _change(head, in_levels)


def has_its_grids(head: AnyYoloX, size: tuple[int, int], photos: Sequence[Outputs]) -> bool:
    """`size` is the width and height of the input."""
    if isinstance(head, YoloX) and len(photos[0][head.output]) not in cells_at(*size):
        return False
    by_photo = [_grids(head, size, outputs) for outputs in photos]
    levels = zip(*by_photo, strict=True)
    return all(_offsets_follow_axes(np.stack(level)) for level in levels)


def _change(head: AnyYoloX, photos: Sequence[Outputs]) -> float:
    """How far the boxes' values for the two photos are apart, on average."""
    first = _table(head, photos[0])[:, :4]
    second = _table(head, photos[1])[:, :4]
    return float(np.abs(first - second).mean())


def _table(head: AnyYoloX, outputs: Outputs) -> np.ndarray:
    if isinstance(head, YoloX):
        return outputs[head.output]
    return head.as_table(outputs)


def _grids(head: AnyYoloX, size: tuple[int, int], outputs: Outputs) -> list[np.ndarray]:
    """Each level as [rows, columns, channels]."""
    if isinstance(head, YoloXMaps):
        return [layout.boxes.of(outputs) for layout in head.layouts()]
    width, height = size
    rest = outputs[head.output]
    grids = []
    for stride in STRIDES:
        rows = height // stride
        columns = width // stride
        if 0 < rows * columns <= len(rest):
            grids.append(rest[: rows * columns].reshape(rows, columns, -1))
            rest = rest[rows * columns :]
    return grids


def _offsets_follow_axes(grids: np.ndarray) -> bool:
    """Neighbours point at the same centre, so x changes along a row and y down a column.

    `grids` is [photos, rows, columns, channels]. A very small one shows nothing either way.
    """
    if min(grids.shape[1:3]) < 3:
        return True
    down = np.abs(np.diff(grids[..., :2], axis=1)).mean(axis=(0, 1, 2))
    along = np.abs(np.diff(grids[..., :2], axis=2)).mean(axis=(0, 1, 2))
    return bool(along[0] > down[0] and down[1] > along[1])

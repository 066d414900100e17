"""Heads that only declare their layouts, and the NumPy reference of kernels/decode.cu."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

import numpy as np

from trt_infer_ros.models.heads.base import (
    BoxCoding,
    Candidates,
    Channels,
    ExtraKind,
    Head,
    Layout,
    ScoreCoding,
    corners,
    listed,
    sigmoid,
    softmax,
    with_columns,
)
from trt_infer_ros.models.heads.best_pairs import Chosen, best_pairs
from trt_infer_ros.models.heads.shapes import STRIDES

BINS = 16  # of each side's distribution
_SIDES = BoxCoding.SIDE_DISTRIBUTIONS, BoxCoding.SIDE_DISTANCES  # of Ultralytics' maps


class LayoutHead(Head):
    """A head that is decoded from its `layouts`, on the CPU as on the GPU."""

    def decode(
        self, outputs: Mapping[str, np.ndarray], size: tuple[int, int], threshold: float
    ) -> Candidates:
        layouts = self.layouts()
        tables = [_as_rows(layout.scores_of(outputs)) for layout in layouts]
        if top := layouts[0].top:
            choices = best_pairs(tables, top, threshold)
        else:
            choices = []
            for rows, layout in zip(tables, layouts, strict=True):
                choices.append(_best_classes(rows, layout.score_coding, threshold))
        levels = []
        first = 0
        for layout, rows, chosen in zip(layouts, tables, choices, strict=True):
            with np.errstate(over="ignore", invalid="ignore"):  # the caller refuses an infinite box
                boxes, extras = decode_items(layout, outputs, chosen.items, size)
            levels.append((boxes, chosen.scores, chosen.class_ids, first + chosen.items, extras))
            first += len(rows)
        boxes, scores, class_ids, anchors, extras = map(np.concatenate, zip(*levels, strict=True))
        columns = _extra_columns(layouts[0], extras, outputs)
        return with_columns(listed(boxes, scores, class_ids, threshold), anchors=anchors, **columns)


@dataclass(frozen=True)
class OneOutputHead(LayoutHead):
    """One output, in which each item has four channels for its box, and then its scores."""

    channel_axis: ClassVar[int] = 2
    box_coding: ClassVar[BoxCoding] = BoxCoding.CENTRE_PIXELS
    score_coding: ClassVar[ScoreCoding] = ScoreCoding.PROBABILITY

    output: str
    num_classes: int

    def layouts(self) -> tuple[Layout, ...]:
        layout = Layout(
            boxes=Channels(self.output, self.channel_axis),
            scores=Channels(self.output, self.channel_axis, first=4),
            box_coding=self.box_coding,
            score_coding=self.score_coding,
        )
        return (layout,)


@dataclass(frozen=True)
class TwoOutputHead(LayoutHead):
    """Boxes [batch, items, 4] and scores [batch, items, channels]."""

    box_coding: ClassVar[BoxCoding]
    score_coding: ClassVar[ScoreCoding] = ScoreCoding.PROBABILITY

    boxes: str
    scores: str
    num_classes: int

    def layouts(self) -> tuple[Layout, ...]:
        layout = Layout(
            boxes=Channels(self.boxes, axis=2),
            scores=Channels(self.scores, axis=2),
            box_coding=self.box_coding,
            score_coding=self.score_coding,
        )
        return (layout,)


def _as_rows(channels: np.ndarray) -> np.ndarray:
    return channels.reshape(-1, channels.shape[-1])


def _best_classes(rows: np.ndarray, coding: ScoreCoding, threshold: float) -> Chosen:
    scores, classes = _scores(rows, coding, threshold)
    passed = np.flatnonzero(scores > threshold)
    if coding == ScoreCoding.SCORE_THEN_CLASS:
        class_ids = classes[passed, 0]
    else:
        class_ids = classes[passed].argmax(axis=1)
    return Chosen(passed, class_ids, scores[passed])


def _scores(rows: np.ndarray, coding: ScoreCoding, threshold: float) -> tuple[np.ndarray, ...]:
    """Each item's score, and the channels that tell its class."""
    match coding:
        case ScoreCoding.SCORE_THEN_CLASS:
            return rows[:, 0], rows[:, 1:]
        case ScoreCoding.OBJECTNESS:
            # No class is likelier than 1, so most rows fail on their objectness alone.
            scores = rows[:, 0].copy()
            likely = scores > threshold
            scores[likely] *= rows[likely, 1:].max(axis=1)
            return scores, rows[:, 1:]
        case ScoreCoding.SIGMOID:
            return sigmoid(rows.max(axis=1)), rows
        case ScoreCoding.SOFTMAX_WITH_BACKGROUND:
            rows = softmax(rows)[:, :-1]
    return rows.max(axis=1), rows


def decode_items(
    layout: Layout, outputs: Mapping[str, np.ndarray], items: np.ndarray, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """The corners of some items, and their extra channels [items, length], in input pixels."""
    boxes = decode_boxes(layout.boxes.of(outputs), items, layout.box_coding, size)
    if not layout.extras:
        return boxes, boxes[:, :0]
    kind, channels, length, _ = layout.extras
    grid = channels.of(outputs)[..., :length]
    extras = grid[np.unravel_index(items, grid.shape[:-1])]
    if layout.box_coding not in _SIDES or kind == ExtraKind.COEFFICIENTS:
        return boxes, extras
    cells, stride = _places(grid, items, size)
    is_yolo26 = layout.box_coding == BoxCoding.SIDE_DISTANCES
    if kind == ExtraKind.ANGLE:
        angles = extras
        if not is_yolo26:
            angles = (sigmoid(extras) - 0.25) * np.float32(np.pi)
        return _turn_about(boxes, (cells + 0.5) * stride, angles), angles
    points = extras.reshape(len(items), length // kind, kind)
    offsets = points[..., :2] + 0.5 if is_yolo26 else 2 * points[..., :2]
    points[..., :2] = (offsets + cells[:, np.newaxis]) * stride
    points[..., 2:] = sigmoid(points[..., 2:])
    return boxes, points.reshape(len(items), length)


def _turn_about(boxes: np.ndarray, pivots: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """Turns each box's centre about its pivot, since its sides are measured along turned axes."""
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    x, y = np.split(centres - pivots, 2, axis=1)
    cos = np.cos(angles)
    sin = np.sin(angles)
    shift_x = x * cos - y * sin - x
    shift_y = x * sin + y * cos - y
    return boxes + np.hstack([shift_x, shift_y, shift_x, shift_y])


def _extra_columns(
    layout: Layout, extras: np.ndarray, outputs: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """The extra channels as the columns of `with_columns`."""
    if not layout.extras:
        return {}
    kind, _, length, prototypes = layout.extras
    if prototypes:
        return {"coefficients": extras, "prototypes": outputs[prototypes]}
    if kind == ExtraKind.ANGLE:
        return {"angles": extras[:, 0]}
    points = np.ones((len(extras), length // kind, 3), np.float32)
    points[..., :kind] = extras.reshape(len(extras), length // kind, kind)
    return {"keypoints": points}


def decode_boxes(
    channels: np.ndarray, items: np.ndarray, coding: BoxCoding, size: tuple[int, int]
) -> np.ndarray:
    """The corners of some items, in input pixels. `channels` is as `Channels.of` gives it."""
    length = 4 * BINS if coding == BoxCoding.SIDE_DISTRIBUTIONS else 4
    values = _as_rows(channels[..., :length])[items]
    match coding:
        case BoxCoding.CORNER_PIXELS:
            return values
        case BoxCoding.SIDE_DISTRIBUTIONS | BoxCoding.SIDE_DISTANCES:
            if coding == BoxCoding.SIDE_DISTRIBUTIONS:
                values = softmax(values.reshape(-1, 4, BINS)) @ np.arange(BINS, dtype=np.float32)
            cells, stride = _places(channels, items, size)
            centres = cells + 0.5
            sides = np.hstack([centres - values[:, :2], centres + values[:, 2:]])
            return sides * np.tile(stride, 2)
        case BoxCoding.MAP_OFFSETS:
            cells, stride = _places(channels, items, size)
            values = np.hstack([values[:, :2] + cells, np.exp(values[:, 2:])]) * np.tile(stride, 2)
        case BoxCoding.CELL_OFFSETS:
            cells = _cells(*size)[items]
            values = np.hstack([values[:, :2] + cells[:, :2], np.exp(values[:, 2:])]) * cells[:, 2:]
        case BoxCoding.CENTRE_FRACTIONS:
            values = values * np.array(size * 2, np.float32)
    return corners(values)


def _places(
    grid: np.ndarray, items: np.ndarray, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """The column and row of some items of a map, and the width and height of its cells."""
    rows, columns, _ = grid.shape
    cells = np.stack([items % columns, items // columns], axis=1).astype(np.float32)
    return cells, np.array([size[0] / columns, size[1] / rows], np.float32)


@lru_cache(maxsize=8)
def _cells(width: int, height: int) -> np.ndarray:
    """The column, row and stride of every cell, finest grid first."""
    grids = []
    for stride in STRIDES:
        rows, columns = np.indices((height // stride, width // stride)).reshape(2, -1)
        grids.append(np.stack([columns, rows, np.full_like(rows, stride)], axis=1))
    return np.concatenate(grids).astype(np.float32)

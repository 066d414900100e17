"""What the tracker's parts ask of boxes. A box is a row of its centre's x and y, and its size."""

import cv2
import numpy as np

from trt_infer_ros.errors import require

LIKE_SIZE = 1.5  # the most that one object's width or height changes by, in a frame


def boxes_of(edges: np.ndarray) -> np.ndarray:
    """From rows of left, top, right and bottom."""
    sizes = edges[:, 2:] - edges[:, :2]
    return np.concatenate([edges[:, :2] + sizes / 2, sizes], axis=1)


def edges_of(boxes: np.ndarray) -> np.ndarray:
    """Rows of left, top, right and bottom, at least a pixel apart."""
    halves = np.maximum(boxes[:, 2:4], 1) / 2
    return np.concatenate([boxes[:, :2] - halves, boxes[:, :2] + halves], axis=1)


def sizes_of(boxes: np.ndarray) -> np.ndarray:
    """The side of a square with each box's area."""
    sides: np.ndarray = np.maximum(boxes[:, 2:4], 1)
    areas: np.ndarray = sides.prod(axis=1)
    return np.sqrt(areas)


def distances(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """From the centre of each of `rows` to that of each of `columns`."""
    across: np.ndarray = rows[:, :1] - columns[:, 0]
    down: np.ndarray = rows[:, 1:2] - columns[:, 1]
    return np.hypot(across, down)


def like_sizes(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Whether each of `rows` has about the width and height of each of `columns`."""
    is_like = np.ones((len(rows), len(columns)), bool)
    for side in (2, 3):
        ratios = np.maximum(rows[:, side, None], 1) / np.maximum(columns[:, side], 1)
        is_like &= (ratios < LIKE_SIZE) & (ratios > 1 / LIKE_SIZE)
    return is_like


def peaks(surface: np.ndarray, count: int, least: float) -> list[tuple[int, int]]:
    """The x and y of a float32 map's highest local maxima that reach `least`, the highest first."""
    highest_nearby = cv2.dilate(surface, np.ones((3, 3), np.uint8))
    is_peak = (surface >= least) & (surface == highest_nearby)
    places = np.flatnonzero(is_peak)
    heights: np.ndarray = surface.ravel()[places]
    order = np.argsort(-heights, kind="stable")
    highest = places[order[:count]]
    width = surface.shape[1]
    return [(place % width, place // width) for place in highest.tolist()]


class Assignment:
    """Gives each row at most one column, for the largest sum of gains above 0."""

    def __init__(self) -> None:
        self._solve = require("lap", package="lap", purpose="Tracking").lapjv

    def __call__(self, gains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows that got a column, and their columns."""
        possible = gains > 0
        rows = np.flatnonzero(possible.any(axis=1))
        columns = np.flatnonzero(possible.any(axis=0))
        if not len(rows):
            return rows, columns
        costs = -np.maximum(gains[rows][:, columns], 0)
        chosen, _ = self._solve(costs, extend_cost=True, return_cost=False)
        is_paired = (chosen >= 0) & possible[rows, columns[chosen]]
        return rows[is_paired], columns[chosen[is_paired]]

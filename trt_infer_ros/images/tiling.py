"""Cutting a frame into the regions that a model sees: its region of interest, and tiles."""

import math

from trt_infer_ros.errors import FrameError
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.region import Region
from trt_infer_ros.settings.values import Rectangle, Tiles


def cut(frame: Frame, roi: Rectangle, tiles: Tiles, overlap: float, rotation: int) -> list[Region]:
    """The region of interest, and then its tiles, row by row."""
    width = min(roi.width or frame.width, frame.width - roi.left)
    height = min(roi.height or frame.height, frame.height - roi.top)
    if min(width, height) <= 0:
        raise FrameError(
            "outside_roi",
            f"roi is {roi}, which lies outside this {frame.width}x{frame.height} picture.\n"
            "Give it in the pixels of the picture as it arrives, before any rotate.",
        )
    regions = [Region(frame, roi.left, roi.top, width, height, rotation)]
    if tiles.regions <= 1:
        return regions
    columns, rows = tiles
    if rotation % 180:  # the tiles are counted in the upright picture
        rows, columns = tiles
    for top, tile_height in _spans(roi.top, height, rows, overlap):
        for left, tile_width in _spans(roi.left, width, columns, overlap):
            regions.append(Region(frame, left, top, tile_width, tile_height, rotation))
    return regions


def _spans(start: int, length: int, count: int, overlap: float) -> list[tuple[int, int]]:
    """The start and the size of each tile along one side."""
    size = min(math.ceil(length / (count - (count - 1) * overlap)), length)
    gaps = max(count - 1, 1)
    return [(start + round(index * (length - size) / gaps), size) for index in range(count)]

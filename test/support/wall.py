"""A 4K wall of the sample photos at their own size."""

from dataclasses import replace

import numpy as np

from support.expected import photos
from trt_infer_ros import Detections
from trt_infer_ros.results.detections import count_matches

CONFIDENT = 0.5


def photo_wall(samples, detector):
    """The wall, and the confident boxes that `detector` finds in its photos one by one."""
    wall, parts, left, top, tallest = np.full((2160, 3840, 3), 114, np.uint8), [], 0, 0, 0
    for photo in sorted(photos(samples).values(), key=len):
        height, width, _ = photo.shape
        if left + width > 3840:
            left, top, tallest = 0, top + tallest, 0
        if top + height <= 2160:
            wall[top : top + height, left : left + width] = photo
            found = detector.detect(photo)
            parts.append(replace(found, boxes=found.boxes + np.float32([left, top] * 2)))
            left, tallest = left + width, max(tallest, height)
    together = Detections.concatenate(parts)
    return wall, together[together.scores > CONFIDENT]


def share_found(wanted, found):
    return count_matches(wanted, found, 0.5) / len(wanted)

"""Objects on a picture: boxes, captions, masks and skeletons."""

import colorsys
import zlib
from collections import Counter
from collections.abc import Iterable

import cv2
import numpy as np

from trt_infer_ros.images.frame import Frame
from trt_infer_ros.results.detections import Detections
from trt_infer_ros.results.masks import MOST_PAINTED

Colour = tuple[int, ...]
VISIBLE = 0.5  # the score from which a keypoint counts as seen
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_BLACK = (0, 0, 0)
_LEFT = (90, 230, 120)
_RIGHT = (60, 160, 255)
_MIDDLE = (255, 200, 110)
# COCO's 17 keypoints: the nose, then left and right eye, ear, shoulder, elbow, wrist, hip, knee
# and ankle.
_SKELETON = {
    _MIDDLE: [(5, 6), (11, 12), (5, 11), (6, 12)],
    _LEFT: [(0, 1), (1, 3), (5, 7), (7, 9), (11, 13), (13, 15)],
    _RIGHT: [(0, 2), (2, 4), (6, 8), (8, 10), (12, 14), (14, 16)],
}
_COCO_POINTS = 17


class Canvas:
    """A BGR copy of a frame, with lines and letters that suit its size."""

    def __init__(self, frame: Frame) -> None:
        self.image = cv2.cvtColor(frame.rgb(), cv2.COLOR_RGB2BGR)
        self._scale = max(0.45, max(frame.width, frame.height) / 1300)
        self.line = max(2, round(3 * self._scale))
        self._weight = max(1, round(1.5 * self._scale))
        (_, self._above), self._below = cv2.getTextSize("Ag", _FONT, self._scale, self._weight)

    def caption(self, text: str, colour: Colour, left: float, bottom: float) -> None:
        """It is moved as far as it must be to lie inside the picture."""
        (width, _), _ = cv2.getTextSize(text, _FONT, self._scale, self._weight)
        height = self._above
        below = self._below
        left = max(0, min(round(left), self.image.shape[1] - width - 4))
        bottom = max(round(bottom), height + below + 2)
        corner = (left + width + 4, bottom - height - below - 2)
        cv2.rectangle(self.image, (left, bottom), corner, colour, cv2.FILLED)
        origin = left + 2, bottom - below
        cv2.putText(self.image, text, origin, _FONT, self._scale, _BLACK, self._weight, cv2.LINE_AA)

    def legend(self, entries: Iterable[tuple[str, Colour]]) -> None:
        """Captions down the left edge."""
        for number, (text, colour) in enumerate(entries, 1):
            self.caption(text, colour, 0, number * (self._above + self._below + 3))

    def tint(self, labels: np.ndarray, colours: dict[int, Colour]) -> None:
        """Lays each label's colour over its pixels, translucent, with an outline."""
        palette = np.zeros((np.iinfo(labels.dtype).max + 1, 3), np.uint8)
        has_colour = np.zeros(len(palette), np.uint8)
        for label, colour in colours.items():
            palette[label] = colour
            has_colour[label] = 1
        layer = palette.take(labels, axis=0)
        inside = has_colour.take(labels)
        cv2.copyTo(cv2.addWeighted(self.image, 0.55, layer, 0.45, 0), inside, self.image)
        around = np.ones((2 * self._weight + 1,) * 2, np.uint8)
        edges = cv2.morphologyEx(labels, cv2.MORPH_GRADIENT, around) > 0
        cv2.copyTo(layer, inside & edges, self.image)


def annotate(frame: Frame, detections: Detections) -> np.ndarray:
    """A BGR copy of the frame with the detections drawn on it, the best on top."""
    canvas = Canvas(frame)
    listed = list(detections)
    if not listed:
        return canvas.image
    colours = [colour_of(found.label) for found in listed]
    order = sorted(range(len(listed)), key=lambda index: listed[index].score)
    if (masks := detections.mask_image) is not None:
        canvas.tint(masks, dict(enumerate(colours[:MOST_PAINTED], 1)))
    corners = detections.corners
    for index in order:
        if corners is None:
            left, top, right, bottom = map(round, listed[index].box)
            cv2.rectangle(canvas.image, (left, top), (right, bottom), colours[index], canvas.line)
        else:
            outline = np.rint(corners[index]).astype(np.int32)
            cv2.polylines(canvas.image, [outline], True, colours[index], canvas.line, cv2.LINE_AA)
        if detections.keypoints is not None:
            _draw_keypoints(canvas, detections.keypoints[index], colours[index])
    if corners is not None:  # oriented boxes come in dense rows, which captions would hide
        counts = Counter(found.label for found in listed)
        canvas.legend((f"{name} ({counts[name]})", colour_of(name)) for name in sorted(counts))
        return canvas.image
    for index in order:
        found = listed[index]
        text = f"{found.label} {found.score:.2f}{_caption_suffix(detections, index)}"
        canvas.caption(text, colours[index], *found.box[:2])
    return canvas.image


def _caption_suffix(found: Detections, index: int) -> str:
    """An object's track, its second class and its distance, where it has them."""
    suffix = ""
    if found.track_ids is not None and found.track_ids[index] >= 0:
        suffix += f" #{found.track_ids[index]}"
    if second := found.secondary(index):
        suffix += f" {second[0]}"
    if found.positions is not None:
        metres = np.linalg.norm(found.positions[index])
        if metres > 0:
            suffix += f" {metres:.1f} m"
    return suffix


def _draw_skeleton(canvas: Canvas, seen: dict[int, tuple[int, int]]) -> None:
    for colour, limbs in _SKELETON.items():
        for start, end in limbs:
            if start in seen and end in seen:
                cv2.line(canvas.image, seen[start], seen[end], colour, canvas.line, cv2.LINE_AA)


def _draw_keypoints(canvas: Canvas, keypoints: np.ndarray, colour: Colour) -> None:
    seen: dict[int, tuple[int, int]] = {}
    for number, (x, y, score) in enumerate(keypoints.tolist()):
        if score > VISIBLE:
            seen[number] = round(x), round(y)
    if len(keypoints) == _COCO_POINTS:
        _draw_skeleton(canvas, seen)
    for point in seen.values():
        for radius, fill in ((canvas.line + 2, (255, 255, 255)), (canvas.line, colour)):
            cv2.circle(canvas.image, point, radius, fill, cv2.FILLED, cv2.LINE_AA)


def limbs_of(points: int) -> list[tuple[int, int]]:
    """The pairs of keypoints to join, for a model with that many."""
    limbs: list[tuple[int, int]] = []
    if points == _COCO_POINTS:
        for side in _SKELETON.values():
            limbs += side
    return limbs


def colour_of(label: str) -> Colour:
    """It depends on the name alone, so a class keeps its colour in every frame and model."""
    hue = zlib.crc32(label.encode()) % 360 / 360
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, 0.6, 1))

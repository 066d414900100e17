"""Follows objects from frame to frame, in the manner of ByteTrack (Zhang et al., 2022)."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.region import Region
from trt_infer_ros.results.detections import Detections, overlap_matrix
from trt_infer_ros.steps.tracking import fast_objects, kalman
from trt_infer_ros.steps.tracking.background import Background
from trt_infer_ros.steps.tracking.box_shifts import BoxShifts
from trt_infer_ros.steps.tracking.boxes import Assignment, boxes_of, edges_of
from trt_infer_ros.steps.tracking.camera_motion import CameraMotion
from trt_infer_ros.steps.tracking.frame_clock import ROUNDING_S, FrameClock
from trt_infer_ros.steps.tracking.kalman import CENTRE, CLASS, EVIDENCE, ID, SEEN_AT

# A track is confirmed by two detections in a row that score over SURE_SCORE, or by any three.
SURE_SCORE = 0.85
CONFIRMING = 3.0
STRONG_OVERLAP = 0.2  # the IoU that a strong detection needs with a track
WEAK_OVERLAP = 0.4  # and a weak one
OTHER_CLASS = 0.6  # multiplies the IoU if the classes differ
NEW_TRACK = 0.3  # the weight of an unconfirmed track in the assignment
REACH = 0.4  # of its size, by which each side of a box grows for a second chance
FAST_TRACK = 0.5  # the most that a fast object gains in that chance, where boxes do not overlap


class Tracker:
    """Gives one camera's objects ids that last. One thread at a time may call it.

        tracker = Tracker()
        for image, seconds in video:
            found = tracker.update(detector.detect(image), seconds, image=image)
            print(found.track_ids)

    A detection that is not over `score_threshold` continues a track, but never starts one.
    """

    def __init__(
        self,
        *,
        score_threshold: float = 0.25,
        memory_s: float | None = None,
        ids: Iterator[int] | None = None,
    ) -> None:
        """`memory_s` is by default 1, or 5 frame periods if that is longer.

        Trackers that share an iterator of `ids` never give the same one.
        """
        if memory_s is not None and not memory_s > 0:
            raise SettingsError(f"memory_s cannot be {memory_s}.\nGive seconds, above 0.")
        self._threshold = score_threshold
        self._ids = ids or itertools.count(1)
        self._assign = Assignment()
        self._clock = FrameClock(memory_s)
        self._camera = CameraMotion()
        self._paths = fast_objects.PathFinder(self._assign)
        self._tracks = np.empty((0, kalman.FIELDS))
        self._names: Sequence[str] = ()  # of the tracks' classes

    def update(
        self,
        detections: Detections,
        stamp_s: float,
        *,
        strong: np.ndarray | None = None,
        image: np.ndarray | Region | None = None,
    ) -> Detections:
        """The same detections with `track_ids`: -1 until an object is seen two to four times.

        `strong` marks those that may start a track, in place of the threshold.
        `image` is their picture, whose background shows how the camera has moved.
        """
        if not math.isfinite(stamp_s):
            raise SettingsError(f"stamp_s cannot be {stamp_s}.\nGive the frame's time in seconds.")
        edges = detections.extents.astype(float)
        class_ids = detections.class_ids
        if strong is None:
            strong = detections.scores > self._threshold
        is_strong = np.asarray(strong, bool)  # zeros and ones would be read as indices
        background = _background_of(image, edges)

        self._advance(stamp_s)
        self._follow_names(detections.names)
        self._follow_resolution(background, edges)
        self._camera.advance(background, self._clock.step_s)
        overlaps = self._follow_camera(edges, class_ids, is_strong)
        rows, columns = self._match(overlaps, edges, class_ids, is_strong)

        boxes = boxes_of(edges)
        evidence = np.where(detections.scores > SURE_SCORE, CONFIRMING / 2, CONFIRMING / 3)
        ids = np.full(len(detections), -1)
        ids[columns] = self._continue(rows, boxes[columns], class_ids[columns], evidence[columns])
        is_new = is_strong.copy()
        is_new[columns] = False
        self._renew(boxes[is_new], class_ids[is_new], evidence[is_new])
        return replace(detections, track_ids=ids)

    def _advance(self, stamp_s: float) -> None:
        clock = self._clock
        clock.advance(stamp_s)
        if clock.has_restarted:
            self._end_all()
        unseen_s = clock.now_s - self._tracks[:, SEEN_AT]
        self._tracks = self._tracks[unseen_s <= clock.memory_s + ROUNDING_S]
        kalman.predict(self._tracks, clock.step_s)

    def _end_all(self) -> None:
        self._tracks = self._tracks[:0]
        self._paths.forget()

    def _follow_names(self, names: Sequence[str]) -> None:
        """With new prompts or a new model, a track keeps its class by name, or else has none."""
        before = self._names
        self._names = names
        if names is before or tuple(names) == tuple(before):
            return
        places = {name: place for place, name in enumerate(names)}
        moved = {place: places[name] for place, name in enumerate(before) if name in places}
        self._tracks[:, CLASS] = [moved.get(int(each), -1) for each in self._tracks[:, CLASS]]
        self._paths.forget()

    def _follow_resolution(self, background: Background | None, edges: np.ndarray) -> None:
        """Scales the tracks to a picture of another size, unless they fit it better as they are."""
        before = self._camera.background
        if not background or not before or background.size == before.size:
            return
        scaled = self._tracks.copy()
        scales = np.divide(background.size, before.size)
        scaled[:, kalman.BOX] *= np.tile(scales, 2)
        scaled[:, kalman.SPEED] *= np.tile(scales, 2)
        scaled[:, kalman.SEEN_CENTRE] *= scales
        scaled[:, kalman.SEEN_SPEED] *= scales
        scaled[:, kalman.TOP_SPEED] *= scales.max()

        def fit(tracks: np.ndarray) -> float:
            return float(overlap_matrix(edges_of(tracks), edges).max(axis=1, initial=0).sum())

        self._tracks = max(scaled, self._tracks, key=fit)
        self._paths.forget()

    def _follow_camera(
        self, edges: np.ndarray, class_ids: np.ndarray, is_strong: np.ndarray
    ) -> np.ndarray:
        """Shifts the tracks, and returns the overlap of each with each detection."""
        boxes = BoxShifts(self._tracks, edges, class_ids, is_strong, self._clock.step_s)
        fit = self._camera.find(boxes)
        if fit is None:  # a new id is better than a neighbour's
            self._end_all()
            return np.empty((0, len(edges)))
        if not fit.shift.any():
            return fit.overlaps
        stays = boxes.unshifted(fit, self._camera.background)
        self._tracks[~stays, CENTRE] += fit.shift
        self._paths.move(fit.shift)
        return np.where(stays[:, None], boxes.unmoved.overlaps, fit.overlaps)

    def _match(
        self, overlaps: np.ndarray, edges: np.ndarray, class_ids: np.ndarray, is_strong: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of a track and a detection. Strong detections are matched before weak ones."""
        tracks = self._tracks
        class_weights = np.where(tracks[:, CLASS, None] == class_ids, 1.0, OTHER_CLASS)
        overlaps = overlaps * class_weights
        is_confirmed = tracks[:, ID, None] >= 0
        weights = np.where(is_confirmed, 1, NEW_TRACK)
        match = np.full(len(tracks), -1)  # the detection of each track
        rows, columns = self._assign((overlaps * is_strong - STRONG_OVERLAP) * weights)
        match[rows] = columns
        if len(rows) < min(overlaps.shape):
            rows = np.flatnonzero(match < 0)
            columns = np.delete(np.arange(len(edges)), columns)
            block = np.ix_(rows, columns)
            strong = self._second_chance(
                tracks[rows], edges[columns], class_ids[columns], class_weights[block]
            )
            weak = overlaps[block] * is_confirmed[rows] - WEAK_OVERLAP
            found, chosen = self._assign(np.where(is_strong[columns], strong, weak))
            match[rows[found]] = columns[chosen]
        rows = np.flatnonzero(match >= 0)
        return rows, match[rows]

    def _second_chance(
        self, tracks: np.ndarray, edges: np.ndarray, class_ids: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """The gains of what moved further than was foreseen, as at a low frame rate."""
        near = overlap_matrix(_grown(edges_of(tracks)), _grown(edges))
        fast = fast_objects.closeness(tracks, boxes_of(edges), class_ids, self._clock)
        return np.asarray(np.maximum(near * weights - STRONG_OVERLAP, FAST_TRACK * fast))

    def _continue(
        self, rows: np.ndarray, boxes: np.ndarray, class_ids: np.ndarray, evidence: np.ndarray
    ) -> np.ndarray:
        """Gives these tracks their detections, and returns their ids."""
        tracks = self._tracks[rows]
        kalman.correct(tracks, boxes, self._clock.now_s)
        tracks[:, CLASS] = class_ids
        tracks[:, EVIDENCE] += evidence
        needs_id = (tracks[:, ID] < 0) & (tracks[:, EVIDENCE] >= CONFIRMING)
        for row in np.flatnonzero(needs_id):
            tracks[row, ID] = next(self._ids)
        self._tracks[rows] = tracks
        return tracks[:, ID]

    def _renew(self, boxes: np.ndarray, class_ids: np.ndarray, evidence: np.ndarray) -> None:
        """Starts tracks for these detections. Until a track is confirmed, one miss ends it."""
        now_s = self._clock.now_s
        new = kalman.start(boxes, class_ids, now_s)
        new[:, EVIDENCE] = evidence
        lives = (self._tracks[:, ID] >= 0) | (self._tracks[:, SEEN_AT] == now_s)
        on_path = self._paths.set_speeds(self._tracks[~lives], new, now_s)
        new[on_path, EVIDENCE] = CONFIRMING  # three may line up by chance, so it takes a fourth
        self._tracks = np.concatenate([self._tracks[lives], new])


def _background_of(image: np.ndarray | Region | None, edges: np.ndarray) -> Background | None:
    if image is None:
        return None
    if not isinstance(image, Region):
        image = Region.whole(Frame.from_array(image))
    return Background(image, edges)


def _grown(edges: np.ndarray) -> np.ndarray:
    margins = REACH * (edges[:, 2:] - edges[:, :2])
    return edges + np.concatenate([-margins, margins], axis=1)

"""Finds the tracks that meet, and those of them whose motion leaves in doubt which is which."""

import numpy as np

from trt_infer_ros.steps.tracking.boxes import like_sizes
from trt_infer_ros.steps.tracking.frame_clock import FrameClock
from trt_infer_ros.steps.tracking.kalman import (
    CENTRE,
    CENTRE_SPEED,
    CLASS,
    DOUBTS,
    HIDES,
    ID,
    KEY,
    SEEN_AT,
    SIZE,
    WAS_ALONE,
)
from trt_infer_ros.steps.tracking.meeting import Meeting

# Distances of two centres, in the boxes' sizes:
NEAR = 0.3  # at which a meeting begins
SETTLED = 0.4  # from which looks may end it
BESIDE = 0.8  # at which their looks are compared
EMERGED = 1.5  # up to which a new track may have come out from behind another


class Meetings:
    """All the meetings of one camera's tracks."""

    def __init__(self) -> None:
        self._meetings: dict[tuple[float, ...], Meeting] = {}  # by the keys of their tracks
        self._beside: list[tuple[float, ...]] = []

    def begin(self, tracks: np.ndarray, clock: FrameClock) -> None:
        """Call it with the predicted tracks, before they get their detections."""
        tracks = tracks[tracks[:, ID] >= 0]
        pairs = _pairs_beside(tracks, clock.step_s)
        all_keys = tracks[:, KEY].tolist()
        self._beside = []
        for (first, second), distance in pairs:
            keys = all_keys[first], all_keys[second]
            self._beside.append(keys)
            if distance > NEAR or keys in self._meetings:
                continue
            pair = tracks[[first, second]]
            # One that was never alone may be a second box on the same object.
            if pair[:, WAS_ALONE].all() and like_sizes(pair[:1], pair[1:]).all():
                self._meetings[keys] = Meeting(pair, clock.now_s)
                self._doubt_trios(keys)

    def follow(
        self, tracks: np.ndarray, new_rows: np.ndarray, now_s: float
    ) -> tuple[list[list[int]], np.ndarray]:
        """The rows of each two that are together, and which tracks are in doubt."""
        row_of = {key: row for row, key in enumerate(tracks[:, KEY].tolist())}
        self._end_lost(tracks, row_of)
        for row in new_rows:
            self._find_origin(tracks, row, row_of, now_s)
        is_in_doubt = tracks[:, DOUBTS] > 0
        pairs = []
        for keys in {*self._beside, *self._meetings}:
            rows = [row_of[key] for key in keys if key in row_of]
            if len(rows) == 2:
                pairs.append(rows)
            if meeting := self._meetings.get(keys):
                meeting.follow(tracks[rows], now_s)
                is_in_doubt[rows] |= not meeting.is_sure
                if meeting.is_over:
                    self._end(keys, tracks, rows)
        return pairs, is_in_doubt

    def keys(self) -> set[float]:
        """Those of the tracks that are in a meeting."""
        return {key for pair in self._meetings for key in pair}

    def settle(self, known: set[float]) -> None:
        """Ends the meetings that the looks have decided. `known` are the keys of sure tracks."""
        for keys, meeting in list(self._meetings.items()):
            if not meeting.is_sure and meeting.distance > SETTLED and known.issuperset(keys):
                del self._meetings[keys]

    def _doubt_trios(self, keys: tuple[float, ...]) -> None:
        """Three who all meet each other have too many ways to part, for their courses to tell."""
        for third in self.keys() - set(keys):
            trio = [each for pair, each in self._meetings.items() if {*pair} <= {*keys, third}]
            if len(trio) == 3:
                for meeting in trio:
                    meeting.has_strayed = True

    def _end_lost(self, tracks: np.ndarray, row_of: dict[float, int]) -> None:
        """The object of a track that has ended may still be behind the other."""
        for keys in list(self._meetings):
            rows = [row_of[key] for key in keys if key in row_of]
            if len(rows) < 2:
                tracks[rows, HIDES] = 1
                self._end(keys, tracks, rows)

    def _end(self, keys: tuple[float, ...], tracks: np.ndarray, rows: list[int]) -> None:
        if not self._meetings.pop(keys).is_sure:
            tracks[rows, DOUBTS] = 1

    def _find_origin(
        self, tracks: np.ndarray, row: int, row_of: dict[float, int], now_s: float
    ) -> None:
        """A new track beside one that hid another may have the object of either."""
        new = tracks[row]
        is_seen = tracks[:, SEEN_AT] == now_s
        hides = tracks[:, HIDES] > 0
        for first, second in self._meetings:
            hides[row_of[first]] |= not is_seen[row_of[second]]
            hides[row_of[second]] |= not is_seen[row_of[first]]
        offsets = np.abs(tracks[:, CENTRE] - new[CENTRE]) / np.maximum(new[SIZE], 1)
        is_beside = (offsets.max(axis=1) < EMERGED) & (tracks[:, CLASS] == new[CLASS])
        is_beside &= tracks[:, ID] >= 0
        for other in np.flatnonzero(is_beside):
            pair = tracks[[other, row]]
            keys = tuple(pair[:, KEY].tolist())
            self._beside.append(keys)
            if hides[other] and is_seen[other] and like_sizes(pair[:1], pair[1:]).all():
                self._meetings[keys] = Meeting(pair, now_s, has_strayed=True)
                tracks[other, HIDES] = 0


def _pairs_beside(tracks: np.ndarray, step_s: float) -> list[tuple[list[int], float]]:
    """The rows of each two of one class, and their least distance during the last step."""
    steps = tracks[:, CENTRE_SPEED] * step_s
    middles = tracks[:, CENTRE] - steps / 2
    reaches = (BESIDE * tracks[:, SIZE] + np.abs(steps)) / 2
    is_in_reach = np.abs(middles[:, :1] - middles[:, 0]) < reaches[:, :1] + reaches[:, 0]
    is_in_reach &= np.abs(middles[:, 1:] - middles[:, 1]) < reaches[:, 1:] + reaches[:, 1]
    first, second = np.nonzero(is_in_reach)
    is_pair = (first < second) & (tracks[first, CLASS] == tracks[second, CLASS])
    if not is_pair.any():
        return []
    first = first[is_pair]
    second = second[is_pair]
    sizes = np.maximum(tracks[first, SIZE] + tracks[second, SIZE], 1) / 2
    offsets = (tracks[first, CENTRE] - tracks[second, CENTRE]) / sizes
    moves = (steps[first] - steps[second]) / sizes
    shares = (offsets * moves).sum(axis=1) / np.maximum((moves**2).sum(axis=1), 1e-9)
    nearest = offsets - shares.clip(0, 1)[:, None] * moves
    pairs = np.column_stack([first, second])
    return list(zip(pairs.tolist(), np.hypot(*nearest.T).tolist(), strict=True))

"""Finds the tracks that meet, and withholds their ids while it is in doubt which is which."""

from collections.abc import Iterator

import numpy as np

from trt_infer_ros.results.detections import overlap_matrix
from trt_infer_ros.steps.tracking.boxes import edges_of, grown, like_sizes
from trt_infer_ros.steps.tracking.kalman import (
    CENTRE,
    CENTRE_SPEED,
    CLASS,
    ID,
    IDENTITY,
    KEY,
    SEEN_AT,
    SIZE,
    WAS_ALONE,
)
from trt_infer_ros.steps.tracking.meeting import Meeting

NEAR = 0.3  # the distance of two centres at which a meeting begins, in the boxes' sizes
ENDED = -np.inf  # as the time at which a track was seen


class Meetings:
    """All the meetings of one camera's tracks. One outlasts a track that ends while hidden."""

    def __init__(self, ids: Iterator[int]) -> None:
        self._ids = ids
        self._meetings: list[Meeting] = []

    def begin(self, tracks: np.ndarray, now_s: float, step_s: float) -> None:
        """Call it with the predicted tracks, before they get their detections."""
        # One that was never alone may be a second box on the same object.
        tracks = tracks[(tracks[:, ID] >= 0) & (tracks[:, WAS_ALONE] > 0)]
        known = {frozenset(each.pair[:, KEY].tolist()) for each in self._meetings}
        for rows in _near_pairs(tracks, step_s):
            pair = tracks[rows]
            if frozenset(pair[:, KEY].tolist()) not in known and _are_alike(pair[:1], pair[1:])[0]:
                self._meetings.append(Meeting(pair, now_s))

    def involve(self, tracks: np.ndarray) -> np.ndarray:
        """Whether each track is in a meeting."""
        keys = [key for each in self._meetings for key in each.pair[:, KEY].tolist()]
        return np.asarray((tracks[:, KEY, None] == keys).any(axis=1))

    def follow(self, tracks: np.ndarray, new_rows: np.ndarray, now_s: float) -> np.ndarray:
        """Puts the tracks' ids right, in place, and returns those that may be shown, or -1."""
        is_shown = np.ones(len(tracks), bool)
        is_new = np.zeros(len(tracks), bool)
        is_new[new_rows] = True
        going_on = {}
        for meeting in self._meetings:
            if len(new_rows):
                _find_hidden(meeting, tracks, is_new, now_s)
            pair, sides, rows = _look_up(meeting, tracks)
            is_shown[rows] &= meeting.follow(pair, now_s, self._ids)
            tracks[rows] = pair[sides]
            if len(rows) and not meeting.is_over:
                going_on[frozenset(rows.tolist())] = meeting  # of those it hid, the last counts
        self._meetings = list(going_on.values())
        return np.where(is_shown, tracks[:, ID], -1)


def _near_pairs(tracks: np.ndarray, step_s: float) -> np.ndarray:
    """The rows of each two that were near each other at some time in the last step."""
    steps = tracks[:, CENTRE_SPEED] * step_s
    middles = tracks[:, CENTRE] - steps / 2
    reaches = (NEAR * tracks[:, SIZE] + np.abs(steps)) / 2
    is_in_reach = np.abs(middles[:, :1] - middles[:, 0]) < reaches[:, :1] + reaches[:, 0]
    is_in_reach &= np.abs(middles[:, 1:] - middles[:, 1]) < reaches[:, 1:] + reaches[:, 1]
    first, second = np.nonzero(is_in_reach)
    pairs = np.column_stack([first, second])[first < second]
    if not len(pairs):
        return pairs
    first, second = pairs.T
    sizes = np.maximum(tracks[first, SIZE] + tracks[second, SIZE], 1) / 2
    offsets = (tracks[first, CENTRE] - tracks[second, CENTRE]) / sizes
    moves = (steps[first] - steps[second]) / sizes
    shares = (offsets * moves).sum(axis=1) / np.maximum((moves**2).sum(axis=1), 1e-9)
    nearest = offsets - shares.clip(0, 1)[:, None] * moves
    return np.asarray(pairs[np.hypot(*nearest.T) < NEAR])


def _are_alike(track: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.asarray(like_sizes(track, others)[0] & (track[0, CLASS] == others[:, CLASS]))


def _look_up(meeting: Meeting, tracks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Its two tracks, which of the two still live, and their rows."""
    sides, rows = np.nonzero(meeting.pair[:, KEY, None] == tracks[:, KEY])
    pair = meeting.pair.copy()
    pair[:, ID] = -1
    pair[:, SEEN_AT] = ENDED
    pair[sides] = tracks[rows]
    return pair, sides, rows


def _find_hidden(meeting: Meeting, tracks: np.ndarray, is_new: np.ndarray, now_s: float) -> None:
    """A new track beside the one that is seen takes the place of the hidden one."""
    pair, _, _ = _look_up(meeting, tracks)
    is_seen = pair[:, SEEN_AT] == now_s
    if is_seen.sum() != 1:
        return
    shown = pair[is_seen]
    hidden = pair[~is_seen][0]
    nearness = overlap_matrix(grown(edges_of(shown)), grown(edges_of(tracks)))[0]
    nearness *= is_new & _are_alike(shown, tracks)
    if not nearness.any():
        return
    row = nearness.argmax()
    is_replaced = tracks[:, KEY] == hidden[KEY]
    tracks[is_replaced, SEEN_AT] = ENDED
    tracks[is_replaced, KEY] = np.nan
    tracks[row, IDENTITY] = hidden[IDENTITY]
    is_new[row] = False
    meeting.has_strayed = True

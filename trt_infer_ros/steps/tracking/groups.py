"""Keeps the tracks that have been together in a group, until it is known which is which."""

import itertools
from collections.abc import Iterator

import numpy as np

from trt_infer_ros.steps.tracking.boxes import Assignment
from trt_infer_ros.steps.tracking.choice import UNSURE, choose
from trt_infer_ros.steps.tracking.kalman import (
    DOUBTS,
    FIELDS,
    GROUP,
    ID,
    IDENTITY,
    KEY,
    LOOK,
    SEEN_AT,
)

PATIENCE = 4  # frames in which a track that has left the others may still show which it is
MOST_FORMER = 200  # members that are remembered: a crowd's group may never end


class Groups:
    """A track leaves its group with the id of its object, or else with a new one."""

    def __init__(self, assign: Assignment, ids: Iterator[int]) -> None:
        self._assign = assign
        self._ids = ids
        self._numbers = itertools.count(1)
        self._members = np.empty((0, FIELDS))  # as they were after the last frame
        self._former = np.empty((0, FIELDS))  # members whose objects may still be in their groups

    def follow(
        self, tracks: np.ndarray, pairs: list[list[int]], is_in_doubt: np.ndarray, now_s: float
    ) -> np.ndarray:
        """Puts the ids right, in place. Marks the tracks that are seen, and sure of theirs.

        `pairs` are the rows of each two that are together now.
        """
        is_seen = tracks[:, SEEN_AT] == now_s
        if not pairs and not len(self._members):
            return np.asarray(is_seen)
        self._note_ended(tracks)
        is_apart = is_seen.copy()
        for first, second in pairs:
            self._join(tracks, first, second)
            is_apart[first] = is_apart[second] = False
        is_sure = self._share_out(tracks, is_seen, is_in_doubt)
        tracks[is_sure, DOUBTS] = 0
        tracks[is_apart & ~is_sure, DOUBTS] += 1
        for row in np.flatnonzero(tracks[:, DOUBTS] > PATIENCE):
            self._renew(tracks[row])
            is_sure[row] = True
        tracks[is_apart & is_sure, GROUP] = 0
        self._members = tracks[tracks[:, GROUP] > 0]
        return is_sure

    def _note_ended(self, tracks: np.ndarray) -> None:
        """The look of a track that has ended stays for as long as its group. Its id does not."""
        lives = (self._members[:, KEY, None] == tracks[:, KEY]).any(axis=1)
        if lives.all() and not len(self._former):
            return
        ended = self._members[~lives & (self._members[:, ID] >= 0)]
        ended[:, ID] = -1
        former = np.concatenate([self._former, ended])
        has_group = (former[:, GROUP, None] == tracks[:, GROUP]).any(axis=1)
        self._former = former[has_group][-MOST_FORMER:]

    def _join(self, tracks: np.ndarray, first: int, second: int) -> None:
        for row in (first, second):
            if not tracks[row, GROUP]:
                tracks[row, GROUP] = next(self._numbers)
        kept = tracks[first, GROUP]
        dropped = tracks[second, GROUP]
        if kept != dropped:
            for table in (tracks, self._former):
                table[table[:, GROUP] == dropped, GROUP] = kept

    def _share_out(
        self, tracks: np.ndarray, is_seen: np.ndarray, is_in_doubt: np.ndarray
    ) -> np.ndarray:
        """Gives the members the ids that are surely theirs. Marks the tracks that are sure."""
        is_sure = is_seen.copy()
        rows = np.flatnonzero(is_seen & (tracks[:, GROUP] > 0))
        if not len(rows):
            return is_sure
        table = np.concatenate([tracks, self._former])
        choices = choose(table, rows, is_in_doubt[rows], self._assign)
        is_sure[rows] = choices != UNSURE
        is_change = is_sure[rows] & (choices != rows)
        if not is_change.any():
            return is_sure
        sources = list(range(len(table)))  # whose identity each row gets
        for row, choice in zip(rows[is_change], choices[is_change], strict=True):
            holder = sources.index(choice)
            sources[holder] = sources[row]
            sources[row] = choice
            table[holder, DOUBTS] = 1
        table[:, IDENTITY] = table[sources, IDENTITY]
        # Nothing shows that an id without a look belongs where it has gone.
        has_moved = np.arange(len(table)) != sources
        table[has_moved & np.isnan(table[:, LOOK]).any(axis=1), ID] = -1
        tracks[:] = table[: len(tracks)]
        self._former = table[len(tracks) :]
        return is_sure

    def _renew(self, track: np.ndarray) -> None:
        """The object whose id it had may be with another member."""
        self._former = np.vstack([self._former, track])
        self._former[-1, ID] = -1
        track[ID] = next(self._ids)
        track[LOOK] = np.nan
        track[DOUBTS] = 0

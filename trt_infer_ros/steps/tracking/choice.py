"""Chooses which of a group's objects each of its tracks has, where that is sure."""

import numpy as np

from trt_infer_ros.steps.tracking import looks
from trt_infer_ros.steps.tracking.boxes import Assignment
from trt_infer_ros.steps.tracking.kalman import GROUP, ID, LOOK, SEEN_LOOK

# In the units of `looks.costs`:
SURE = 0.6  # by how much each other choice must be worse
MOTION = 0.9  # the cost of another's object, for a track whose motion leaves no doubt
FORBIDDEN = 100.0
UNSURE = -1


def choose(
    tracks: np.ndarray, own: np.ndarray, is_in_doubt: np.ndarray, assign: Assignment
) -> np.ndarray:
    """For each of the rows `own`, which are seen now: the row whose object it has, or UNSURE."""
    seen = tracks[own]
    by_look = looks.costs(seen[:, SEEN_LOOK], tracks[:, LOOK])
    by_look[seen[:, GROUP, None] != tracks[:, GROUP]] = FORBIDDEN
    rows = np.arange(len(seen))
    is_vouched_for = ~is_in_doubt & (seen[:, ID] >= 0)
    costs = by_look + MOTION * is_vouched_for[:, None]
    costs[rows, own] = by_look[rows, own]

    is_plain = np.count_nonzero(costs <= costs[rows, own, None] + SURE, axis=1) == 1
    choices = own.copy()
    for group in set(seen[~is_plain, GROUP].tolist()):
        rows = np.flatnonzero(seen[:, GROUP] == group)
        columns = np.flatnonzero(tracks[:, GROUP] == group)
        block = np.ix_(rows, columns)
        best, is_sure = _solve(costs[block], assign)
        is_sure &= ~_is_disputed(by_look[block], best, tracks[columns[best], LOOK])
        choices[rows] = np.where(is_sure, columns[best], UNSURE)
    return choices


def _solve(costs: np.ndarray, assign: Assignment) -> tuple[np.ndarray, np.ndarray]:
    """The best column for each row, and whether the whole would be clearly worse without it."""
    rows, best = assign(2 * FORBIDDEN - costs)
    count = len(rows)
    extra = costs - costs[rows, best, None]
    # What it costs each row to take each other's column. The last stands for the free columns.
    moves = np.zeros((count + 1, count + 1))
    moves[:count, :count] = extra[:, best]
    extra[:, best] = np.inf
    moves[:count, count] = extra.min(axis=1)
    np.fill_diagonal(moves, np.inf)
    for via in range(count + 1):  # the cheapest ring of moves through each row, by Floyd-Warshall
        moves = np.minimum(moves, moves[:, via, None] + moves[via])
    return best, moves.diagonal()[:count] > SURE


def _is_disputed(by_look: np.ndarray, best: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Marks each two that show one look: one covers the other, but either may be in front."""
    looks_other = by_look[np.arange(len(best)), best] > by_look.min(axis=1) + SURE
    looks_other &= ~np.isnan(known).any(axis=1)
    shown = by_look[looks_other].argmin(axis=1)
    return np.asarray(looks_other | (best[:, None] == shown).any(axis=1))

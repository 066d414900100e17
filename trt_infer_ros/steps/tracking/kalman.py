"""The table of tracks, a row for each, and the Kalman filter that moves them."""

import math

import numpy as np

from trt_infer_ros.steps.tracking.boxes import sizes_of

# The columns: a box's centre and size, and their speeds.
BOX, CENTRE, SIZE = slice(0, 4), slice(0, 2), slice(2, 4)
SPEED, CENTRE_SPEED, SIZE_SPEED = slice(4, 8), slice(4, 6), slice(6, 8)
# These four coordinates share one 2x2 covariance matrix.
BOX_VAR, COVAR, SPEED_VAR = 8, 9, 10
ID, CLASS, SEEN_AT, EVIDENCE = 11, 12, 13, 14
TOP_SPEED = 15  # the centre's highest of late, which a bounce between two frames does not hide
FIELDS = 16

# The filter's noise, in the box's own sizes and in seconds.
BOX_NOISE, FIRST_SPEED, ACCELERATION, WANDER = 0.1, 1.0, 0.3, 0.05
SIZE_MEMORY_S = 0.5  # a size's trend is trusted for less long than a centre's
JUMP = 0.5  # of its size: a track that moves further in one frame takes that as its speed
TOP_SPEED_KEPT = 0.9  # from one detection to the next


def start(boxes: np.ndarray, class_ids: np.ndarray, now_s: float) -> np.ndarray:
    """Tracks that stand still, and have no id."""
    tracks = np.zeros((len(boxes), FIELDS))
    tracks[:, BOX] = boxes
    tracks[:, BOX_VAR] = BOX_NOISE**2
    tracks[:, SPEED_VAR] = FIRST_SPEED**2
    tracks[:, ID] = -1
    tracks[:, CLASS] = class_ids
    tracks[:, SEEN_AT] = now_s
    return tracks


def predict(tracks: np.ndarray, step_s: float) -> None:
    tracks[:, SIZE_SPEED] *= math.exp(-step_s / SIZE_MEMORY_S)
    tracks[:, BOX] += step_s * tracks[:, SPEED]
    covar = tracks[:, COVAR]
    speed_var = tracks[:, SPEED_VAR]
    noise = ACCELERATION**2 * step_s
    box_noise = noise * step_s**2 / 3 + WANDER**2 * step_s
    tracks[:, BOX_VAR] += step_s * (2 * covar + step_s * speed_var) + box_noise
    tracks[:, COVAR] += step_s * speed_var + noise * step_s / 2
    tracks[:, SPEED_VAR] += noise


def correct(tracks: np.ndarray, boxes: np.ndarray, now_s: float) -> None:
    """Updates each of the four coordinates alone."""
    errors = boxes - tracks[:, BOX]
    unseen_s = now_s - tracks[:, SEEN_AT]
    jumps = (np.abs(errors[:, CENTRE]) / np.maximum(boxes[:, SIZE], 1)).max(axis=1)
    has_turned = jumps > JUMP / 2
    if has_turned.any():  # its speed is not what the filter took it for: raise the uncertainty
        has_turned &= (tracks[:, ID] < 0) | is_fast(tracks, unseen_s) | _has_sped_up(errors, boxes)
        powers = unseen_s[has_turned, None] ** [0, -1, -2]
        tracks[has_turned, BOX_VAR : SPEED_VAR + 1] += jumps[has_turned, None] ** 2 * powers
    gains = tracks[:, BOX_VAR : COVAR + 1] / (tracks[:, BOX_VAR, None] + BOX_NOISE**2)
    tracks[:, BOX] += gains[:, :1] * errors
    tracks[:, SPEED] += gains[:, 1:] * errors
    tracks[:, SPEED_VAR] -= gains[:, 1] * tracks[:, COVAR]
    tracks[:, BOX_VAR : COVAR + 1] *= 1 - gains[:, :1]
    tracks[:, SEEN_AT] = now_s
    speeds = np.hypot(*tracks[:, CENTRE_SPEED].T)
    tracks[:, TOP_SPEED] = np.maximum(speeds, TOP_SPEED_KEPT * tracks[:, TOP_SPEED])


def _has_sped_up(errors: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Whether a box is far ahead at its old size. One that is partly hidden changes its size."""
    sizes = np.maximum(boxes[:, SIZE], 1)
    is_far = np.hypot(*errors[:, CENTRE].T) > JUMP * sizes_of(boxes)
    return np.asarray(is_far & (np.abs(errors[:, SIZE]) < JUMP / 2 * sizes).all(axis=1))


def is_fast(tracks: np.ndarray, seconds: float | np.ndarray) -> np.ndarray:
    """Whether each track jumps in that time."""
    return np.asarray(tracks[:, TOP_SPEED] * seconds > JUMP * sizes_of(tracks))


def last_centres(tracks: np.ndarray, now_s: float) -> np.ndarray:
    """Where each track was last seen, moved with the camera since."""
    return tracks[:, CENTRE] - (now_s - tracks[:, SEEN_AT, None]) * tracks[:, CENTRE_SPEED]

"""The table of tracks, a row for each, and the Kalman filter that moves them."""

import math

import numpy as np

from trt_infer_ros.steps.tracking.boxes import sizes_of

# The columns: a box's centre and size, and their speeds.
BOX = slice(0, 4)
CENTRE = slice(0, 2)
SIZE = slice(2, 4)
SPEED = slice(4, 8)
CENTRE_SPEED = slice(4, 6)
SIZE_SPEED = slice(6, 8)
# These four coordinates share one 2x2 covariance matrix.
BOX_VAR = 8
COVAR = 9
SPEED_VAR = 10
# What else is known of the track.
ID = 11  # -1 until it is confirmed
CLASS = 12
SEEN_AT = 13  # in seconds
EVIDENCE = 14  # from its detections, which confirms it
TOP_SPEED = 15  # the centre's highest of late, which a bounce between two frames does not hide
SEEN_CENTRE = slice(16, 18)  # of its latest detection
SEEN_SPEED = slice(18, 20)  # from the detection before that, unfiltered
JITTER = 20  # the usual error of its detections' size, as a share of that size
FIELDS = 21

# The filter's noise, in the box's own sizes and in seconds.
BOX_NOISE = 0.1  # of a detection
FIRST_SPEED = 1.0  # of a new track
ACCELERATION = 0.3  # the random walk of a speed
WANDER = 0.05  # the random walk of a box
SIZE_MEMORY_S = 0.5  # a size's trend is trusted for less long than a centre's
JUMP = 0.5  # of its size: a track that moves further in one frame takes that as its speed
TOP_SPEED_KEPT = 0.9  # from one detection to the next
JITTER_KEPT = 0.8


def start(boxes: np.ndarray, class_ids: np.ndarray, now_s: float) -> np.ndarray:
    """Tracks that stand still, and have no id."""
    tracks = np.zeros((len(boxes), FIELDS))
    tracks[:, BOX] = boxes
    tracks[:, BOX_VAR] = BOX_NOISE**2
    tracks[:, SPEED_VAR] = FIRST_SPEED**2
    tracks[:, ID] = -1
    tracks[:, SEEN_CENTRE] = boxes[:, CENTRE]
    tracks[:, CLASS] = class_ids
    tracks[:, SEEN_AT] = now_s
    return tracks


def predict(tracks: np.ndarray, step_s: float) -> None:
    """Moves the tracks on by that time, in place."""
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
    sizes: np.ndarray = np.maximum(boxes[:, SIZE], 1)
    jumps = (np.abs(errors[:, CENTRE]) / sizes).max(axis=1)
    has_new_speed = jumps > JUMP / 2
    if has_new_speed.any():  # the filter had it wrong, so its uncertainty is raised
        is_new = tracks[:, ID] < 0
        has_new_speed &= is_new | is_fast(tracks, unseen_s) | _has_sped_up(errors, boxes)
        powers = unseen_s[has_new_speed, None] ** [0, -1, -2]
        variances = jumps[has_new_speed, None] ** 2
        tracks[has_new_speed, BOX_VAR : SPEED_VAR + 1] += variances * powers
    gains = tracks[:, BOX_VAR : COVAR + 1] / (tracks[:, BOX_VAR, None] + BOX_NOISE**2)
    tracks[:, BOX] += gains[:, :1] * errors
    tracks[:, SPEED] += gains[:, 1:] * errors
    tracks[:, SPEED_VAR] -= gains[:, 1] * tracks[:, COVAR]
    tracks[:, BOX_VAR : COVAR + 1] *= 1 - gains[:, :1]
    tracks[:, SEEN_AT] = now_s
    tracks[:, SEEN_SPEED] = (boxes[:, CENTRE] - tracks[:, SEEN_CENTRE]) / unseen_s[:, None]
    tracks[:, SEEN_CENTRE] = boxes[:, CENTRE]
    jitters = (np.abs(errors[:, SIZE]) / sizes).mean(axis=1)
    tracks[:, JITTER] += (1 - JITTER_KEPT) * (jitters - tracks[:, JITTER])
    speeds = np.hypot(*tracks[:, CENTRE_SPEED].T)
    tracks[:, TOP_SPEED] = np.maximum(speeds, TOP_SPEED_KEPT * tracks[:, TOP_SPEED])


def _has_sped_up(errors: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Whether a box is far ahead at its old size. One that is partly hidden changes its size."""
    sizes = np.maximum(boxes[:, SIZE], 1)
    is_far = np.hypot(*errors[:, CENTRE].T) > JUMP * sizes_of(boxes)
    keeps_side: np.ndarray = np.abs(errors[:, SIZE]) < JUMP / 2 * sizes
    return np.asarray(is_far & keeps_side.all(axis=1))


def is_fast(tracks: np.ndarray, seconds: float | np.ndarray) -> np.ndarray:
    """Whether each track jumps in that time."""
    return np.asarray(tracks[:, TOP_SPEED] * seconds > JUMP * sizes_of(tracks))


def last_centres(tracks: np.ndarray, now_s: float) -> np.ndarray:
    """Where each track was last seen, moved with the camera since."""
    unseen_s = now_s - tracks[:, SEEN_AT, None]
    return tracks[:, CENTRE] - unseen_s * tracks[:, CENTRE_SPEED]

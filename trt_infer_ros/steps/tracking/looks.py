"""A box's look: the mean colours of three bands of its middle. It is NaN where it is unknown."""

import cv2
import numpy as np

BANDS = 3
LOOK_FIELDS = 3 * BANDS
COLUMNS = np.array([0.33, 0.67])  # the sides of the bands, as shares of the box
ROWS = np.linspace(0.1, 0.9, BANDS + 1)
DARK = 20  # grey levels, which keep a dark picture's noise from passing for colour
COLOUR = 9.0  # the weight of a band's tint, as against its brightness, which the light changes
ALIKE = 0.1  # differences up to this are noise
STRANGER = 0.5  # the difference that is assumed from a look that is unknown
UNLIKE = 0.4  # the difference from which two looks are those of two objects
CHANGED = 0.7  # and which one object seldom shows, even in real video
CLEARLY = 0.36  # a difference is clearly less than another up to this share of it
MISMATCH = 0.2  # multiplies the IoU of a pair whose looks belong to others
KEPT = 0.88  # of a track's look, at each new view

# From a box's edges to the x and then the y of its bands' sides.
_SIDES = np.zeros((4, len(COLUMNS) + len(ROWS)))
_SIDES[0::2, :2] = 1 - COLUMNS, COLUMNS
_SIDES[1::2, 2:] = 1 - ROWS, ROWS
_TINTING = COLOUR * np.eye(3) + (1 - COLOUR) / 3  # moves a colour away from its grey


def looks_of(colours: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Of boxes in a thumbnail's pixels. They are relative to its brightness, which may flicker."""
    height, width = colours.shape[:2]
    sums = cv2.integral(colours)
    places = np.fmax(np.ceil(edges @ _SIDES), 0)
    xs = np.fmin(places[:, :2], width).astype(int)
    ys = np.fmin(places[:, 2:], height).astype(int)
    above = sums[ys, xs[:, 1:]] - sums[ys, xs[:, :1]]
    bands = above[:, 1:] - above[:, :-1]
    areas = (ys[:, 1:] - ys[:, :-1]) * (xs[:, 1:] - xs[:, :1])
    brightness = sums[-1, -1].sum() / colours.size + DARK
    scales = np.where(areas > 0, areas * brightness, np.nan)
    means = np.sqrt(bands / scales[..., None])
    return np.asarray(means.reshape(-1, 3) @ _TINTING).reshape(-1, LOOK_FIELDS)


def differences(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The RMS difference of each look of `rows` from each of `columns`."""
    offsets = rows[:, None] - columns
    return np.asarray(np.sqrt(np.einsum("ijk,ijk->ij", offsets, offsets) / LOOK_FIELDS))


def pair_weights(known: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """For each track and detection: 1, or less if both look much more like others."""
    apart = differences(known, seen)
    by_track = np.fmin.reduce(apart, axis=1, initial=np.inf)
    by_detection = np.fmin.reduce(apart, axis=0, initial=np.inf)
    has_better = np.maximum(by_track[:, None], by_detection) < CLEARLY * apart
    return np.where(has_better & (apart > UNLIKE), MISMATCH, 1.0)


def have_changed(known: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Whether each look that is seen is wholly unlike the known one in its row."""
    return np.asarray(((known - seen) ** 2).sum(axis=1) > CHANGED**2 * LOOK_FIELDS)


def costs(seen: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Of taking each look that is seen for each known one: the logarithm of their difference."""
    apart = differences(seen, known)
    apart[np.isnan(apart)] = STRANGER
    return np.asarray(np.log(np.maximum(apart, ALIKE)))


def blended(known: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Tracks' looks after one more view."""
    mixed = KEPT * known + (1 - KEPT) * seen
    return np.where(np.isnan(mixed), np.fmax(known, seen), mixed)

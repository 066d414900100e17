"""Questions about one frame's output values, which tell families apart where shapes do not."""

import numpy as np

SLACK = 0.05  # by which FP16 and INT8 may take a probability out of its range
ENOUGH_BOXES = 50
BACKGROUND_SCORE = 0.02  # a class's own score is under it at most anchors


def are_probabilities(values: np.ndarray) -> bool:
    """Whether all are from 0 to 1, give or take rounding."""
    return bool(values.min(initial=0) >= -SLACK and values.max(initial=0) <= 1 + SLACK)


def are_indices(values: np.ndarray) -> bool:
    """Whether all are whole numbers, give or take rounding."""
    return bool((np.abs(values - np.rint(values)) < 0.01).all())


def is_dense(boxes: np.ndarray) -> bool:
    """Whether [n, 4] has enough boxes, apart from padding, to tell how they are written."""
    return int(boxes.any(axis=1).sum()) >= ENOUGH_BOXES


def are_corners(boxes: np.ndarray) -> bool:
    """From anchor to anchor both corners move together, while a size does not follow its centre."""
    used = boxes[boxes.any(axis=1)].astype(float)
    if not is_dense(used) or (used[:, 2:] >= used[:, :2]).all(axis=1).mean() < 0.95:
        return False
    starts, ends = np.split(used - used.mean(axis=0), 2, axis=1)
    covariance = (starts * ends).sum()
    spread = np.sqrt((starts**2).sum() * (ends**2).sum())
    return bool(covariance > 0.3 * spread)


def are_centres(boxes: np.ndarray) -> bool:
    """Few sizes are negative: nothing trains those of the background's anchors."""
    used = boxes[boxes.any(axis=1)]
    return is_dense(used) and bool((used[:, 2:] >= 0).mean() > 0.75) and not are_corners(used)


def are_whole_scores(scores: np.ndarray) -> bool:
    """Whether [anchors, channels] are the scores of classes, with no objectness before them.

    Beside an objectness, a class's probability assumes that there is an object. It is then high
    for the background too; and wherever the objectness is high, so is one of the classes.
    """
    if not are_probabilities(scores) or np.median(scores.max(axis=1)) > BACKGROUND_SCORE:
        return False
    first = scores[:, 0]
    others = scores[:, 1:].max(axis=1, initial=0)
    strongest = np.argsort(-first)[:5]
    return not (first.max() > 0.1 and (others[strongest] > first[strongest] / 2).all())


def starts_with_objectness(scores: np.ndarray) -> bool:
    """Whether [anchors, channels] are an objectness, and then classes that assume an object."""
    if not are_probabilities(scores):
        return False
    best_class = np.median(scores[:, 1:].max(axis=1))
    return bool(best_class > max(BACKGROUND_SCORE, np.median(scores[:, 0])))


def are_cell_offsets(boxes: np.ndarray) -> bool:
    """Whether [n, 4] are centres from their cells' corners, and logarithms of sizes, in cells.

    Such centres scatter around the middle of a cell, and many leave it, which no fraction of the
    input and no sigmoid does. Pixels, and distances to a box's sides, are larger.
    """
    if not is_dense(boxes):
        return False
    middles = np.median(boxes, axis=0)
    centres = boxes[:, :2]
    are_around_the_middle = (np.abs(middles[:2] - 0.5) < 0.4).all()
    leave_on_both_sides = min((centres < -SLACK).mean(), (centres > 1 + SLACK).mean()) > 0.01
    are_logarithms = (np.abs(middles[2:]) < 4).all()
    return bool(are_around_the_middle and leave_on_both_sides and are_logarithms)

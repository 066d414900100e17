"""Which objects are people, and the points that stand for a person's unseen legs."""

import re

import numpy as np

from trt_infer_ros.results.detections import Detections

BODY_KEYPOINTS = 17  # COCO's
# The heights between which Nav2's collision monitor counts points, by default.
LOWEST_M = 0.05
HIGHEST_M = 0.5
ENOUGH_POINTS = 16
LEG_COLUMNS = 8
LEG_HEIGHTS_M = np.array([0.1, 0.2, 0.3, 0.4], np.float32)

_PERSON = re.compile(
    r"(?:^| )(?:person|people|pedestrian|human|worker|operator|m[ae]n|wom[ae]n|boy|girl|child"
    r"|children|adult)s?"
    # A prompt may go on to describe them.
    r"(?:$|,| (?:\w+ing|\w+ed|who|that|in|on|at|by|with|without|near|behind|beside|next|under)\b)"
)


def are_people(found: Detections) -> np.ndarray:
    """bool [n]. A class is a person by its name, or by a body's keypoints."""
    if found.keypoints is not None and found.keypoints.shape[1] == BODY_KEYPOINTS:
        return np.ones(len(found), bool)
    answers = []
    for class_id in found.class_ids.tolist():
        name = found.names[class_id] if class_id < len(found.names) else ""
        answers.append(names_a_person(name))
    return np.array(answers, bool)


def names_a_person(name: str) -> bool:
    """True for `sitting_person` and `a worker in a vest`, and not for `child seat`."""
    words = " ".join(name.lower().replace("_", " ").split())
    return bool(_PERSON.search(words.replace("pedestrian crossing", "")))


def with_legs(points: np.ndarray, to_floor: np.ndarray) -> np.ndarray:
    """A person's points [m, 3], carried down to the floor if few of them are near it.

    They are in the optical frame. `to_floor` leads to a frame whose plane z = 0 is the floor.
    """
    up = to_floor[2, :3].astype(np.float32)
    heights = points @ up + np.float32(to_floor[2, 3])
    is_low = (heights >= LOWEST_M) & (heights <= HIGHEST_M)
    if np.count_nonzero(is_low) >= ENOUGH_POINTS:
        return points
    feet = points - heights[:, None] * up
    nearest_first = np.square(feet).sum(axis=1).argsort()
    chosen = nearest_first[np.arange(LEG_COLUMNS) * (len(points) - 1) // (LEG_COLUMNS - 1)]
    legs = feet[chosen, None] + LEG_HEIGHTS_M[:, None] * up
    return np.concatenate([points, legs.reshape(-1, 3)])

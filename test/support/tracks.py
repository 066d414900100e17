"""Sequences for the tracker, and its scores by motmetrics."""

from collections import Counter, defaultdict

import cv2
import numpy as np

from trt_infer_ros import Detections, Tracker
from trt_infer_ros.results.detections import overlap_matrix


def as_detections(boxes, scores=0.9, class_ids=0):
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    columns = np.resize(np.float32(scores), len(boxes)), np.resize(class_ids, len(boxes))
    return Detections(boxes, *columns, names=("person", "dog"))


def read_mot(path):
    """By frame: rows of an id, four edges and a score."""
    rows = np.loadtxt(path, delimiter=",")
    rows[:, 4:6] += rows[:, 2:4]
    return {int(n): rows[rows[:, 0] == n, 1:7] for n in np.unique(rows[:, 0])}


def crowd(objects, frames, *, hz=25, seed=0):
    """People who wander in a 1080p picture: their true rows, and a noisy detector's."""
    random = np.random.default_rng(seed)
    sizes = random.uniform(80, 200, (objects, 1)) * [0.4, 1]
    places, speeds = (
        random.uniform(0, 1, (objects, 2)) * [1920, 1080],
        random.normal(0, 60, (objects, 2)),
    )
    truth, found = {}, {}
    for frame in range(1, frames + 1):
        speeds += random.normal(0, 50 / hz**0.5, speeds.shape)
        places += speeds / hz
        boxes = np.hstack([places - sizes / 2, places + sizes / 2])
        truth[frame] = np.column_stack([np.arange(objects), boxes, np.ones(objects)])
        noisy = truth[frame].copy()
        noisy[:, 1:5] += random.normal(0, 0.05, boxes.shape) * np.tile(sizes, 2)
        found[frame] = noisy[random.random(objects) > 0.1]
    return truth, found


def scores_of(truth, found, *, hz):
    """MOTA and IDF1 in percent, and the id switches, at an IoU of 0.5."""
    import motmetrics

    tracker, tally = Tracker(), motmetrics.MOTAccumulator(auto_id=True)
    for frame, wanted in truth.items():
        rows = found.get(frame, np.empty((0, 6)))
        ids = tracker.update(as_detections(rows[:, 1:5], rows[:, 5]), frame / hz).track_ids
        distances = 1 - overlap_matrix(wanted[:, 1:5], rows[ids >= 0, 1:5])
        tally.update(
            wanted[:, 0].astype(int), ids[ids >= 0], np.where(distances > 0.5, np.nan, distances)
        )
    figures = motmetrics.metrics.create().compute(tally, metrics=["mota", "idf1", "num_switches"])
    mota, idf1, switches = figures.to_numpy()[0]
    return 100 * mota, 100 * idf1, int(switches)


def texture(width=3000, height=1200, *, seed=0, contrast=30):
    """A grey wall with blotches of several sizes."""
    random = np.random.default_rng(seed)
    wall = np.zeros((height, width), np.float32)
    for size in (8, 24, 70):
        blotches = random.normal(0, 0.6, (height // size, width // size)).astype(np.float32)
        wall += cv2.resize(blotches, (width, height), interpolation=cv2.INTER_CUBIC)
    return (120 + contrast * wall).clip(0, 255).astype(np.uint8)


def squares(centres, side=40):
    centres = np.array(centres, float).reshape(-1, 2)
    return np.hstack([centres - side / 2, centres + side / 2])


def shot(wall, boxes, pan=(0, 0), *, zoom=1.0, roll=0.0):
    """A 640x480 view of a wall's middle, which `pan` moves, with bright objects on it.

    Returns the picture, and the boxes of the objects that are wholly in it, by their numbers.
    """
    warp = cv2.getRotationMatrix2D((320, 240), roll, zoom)
    warp[:, 2] += warp[:, :2] @ pan
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2 @ warp[:, :2].T + warp[:, 2]
    halves = zoom * (boxes[:, 2:] - boxes[:, :2]) / 2
    warp[:, 2] -= warp[:, :2] @ (np.subtract(wall.shape[::-1], (640, 480)) / 2)
    picture = cv2.warpAffine(wall, warp, (640, 480), borderMode=cv2.BORDER_REFLECT)
    seen = {}
    for number, box in enumerate(np.hstack([centres - halves, centres + halves])):
        left, top, right, bottom = box.clip(0).astype(int)
        picture[top:bottom, left:right] = 250
        if box.min() >= 0 and box[2] <= 640 and box[3] <= 480:
            seen[number] = box
    return picture, seen


def follow(shots, *, hz=30, stamps=None, pictures=True, tracker=None):
    """Each object's ids, by its number. A shot is a picture or None, and boxes by number."""
    tracker = tracker or Tracker()
    random = np.random.default_rng(0)
    ids = defaultdict(list)
    for frame, (picture, seen) in enumerate(shots):
        numbers = random.permutation(list(seen)).tolist()
        found = as_detections([seen[number] for number in numbers])
        seconds = frame / hz if stamps is None else stamps[frame]
        tracked = tracker.update(found, 100 + seconds, image=picture if pictures else None)
        for number, track_id in zip(numbers, tracked.track_ids.tolist(), strict=True):
            ids[number].append(track_id)
    return dict(ids)


def shared_ids(ids):
    """Those that more than one object has had."""
    counts = Counter(each for own in ids.values() for each in set(own) - {-1})
    return [each for each, count in counts.items() if count > 1]


def all_keep_one_id(ids):
    """Whether each object has an id of its own from its fourth frame on."""
    settled = [set(own[3:]) for own in ids.values() if own[3:]]
    return not shared_ids(ids) and all(len(own) == 1 and -1 not in own for own in settled)

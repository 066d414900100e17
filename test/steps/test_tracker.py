from dataclasses import replace

import numpy as np
import pytest
from support.tracks import as_detections, crowd, read_mot, scores_of

from trt_infer_ros import Detections, SettingsError, Tracker


def walker(seconds, score=0.9, class_id=0):
    left = 100 + 120 * seconds
    return as_detections([left, 100, left + 50, 220], score, class_id)


def ids_of(tracker, *frames):
    """Each frame is the arguments of `walker`, or only its time."""
    frames = [each if isinstance(each, tuple) else (each,) for each in frames]
    return [int(tracker.update(walker(*each), 50 + each[0]).track_ids[0]) for each in frames]


def test_tud_campus(samples):
    pytest.importorskip("motmetrics")
    truth, found = (read_mot(samples / f"mot/TUD-Campus/{name}.txt") for name in ("gt", "det"))
    mota, idf1, _ = scores_of(truth, found, hz=25)
    assert mota >= 59 and idf1 >= 70


@pytest.mark.parametrize("hz", [5, 60])
def test_a_crowd_at_any_rate(hz):
    pytest.importorskip("motmetrics")
    mota, idf1, switches = scores_of(*crowd(25, 60, hz=hz, seed=3), hz=hz)
    assert mota > 83 and idf1 > 88 and switches <= 3


def test_a_track_is_confirmed_by_two_sure_detections_or_by_three():
    assert ids_of(Tracker(), 0, 0.04, 0.08) == [-1, 1, 1]
    assert ids_of(Tracker(), (0, 0.4), (0.04, 0.4), (0.08, 0.4)) == [-1, -1, 1]


def test_weak_detections_continue_a_track_and_start_none():
    assert ids_of(Tracker(), *[(n / 25, 0.2) for n in range(5)]) == [-1] * 5
    weak = [(0.2 * n, 0.2) for n in range(1, 12)]
    assert ids_of(Tracker(), 0, 0.04, *weak, 2.3) == [-1] + [1] * 13


def test_uneven_frames_and_a_flickering_class_keep_the_id():
    assert set(ids_of(Tracker(), 0, 0.1, 0.13, (0.3, 0.9, 1), 0.31, 1.2, (1.25, 0.9, 1))[1:]) == {1}


FACE, HELMET = [180, 72, 271, 179], [115, 141, 305, 297]


@pytest.mark.parametrize(
    ("box", "names", "class_id", "wanted"),
    [
        (HELMET, ("a helmet", "a flag"), 0, [-1, 2]),
        (HELMET, ("a flag", "a face"), 1, [1, 1]),
        (FACE, ("Gesicht",), 0, [1, 1]),
    ],
    ids=["another name in its place", "its name in another place", "a model with other names"],
)
def test_with_new_names_a_track_s_class_is_its_name(box, names, class_id, wanted):
    tracker = Tracker()
    for seconds in (0, 1.2):
        tracker.update(replace(as_detections(FACE), names=("a face",)), seconds)
    found = replace(as_detections(box, 0.9, class_id), names=names)
    assert [tracker.update(found, seconds).track_ids[0] for seconds in (2.4, 3.6)] == wanted


def test_an_id_ends_with_the_memory_or_the_bag_and_is_not_reused():
    assert ids_of(Tracker(memory_s=0.5), 0, 0.1, 0.7, 0.8, 0, 0.1) == [-1, 1, -1, 2, -1, 3]


def test_stamps_that_stand_still():
    tracker = Tracker()
    assert [tracker.update(walker(n / 30), 0).track_ids[0] for n in range(50)] == [-1] + [1] * 49


def test_two_who_cross_keep_their_ids_and_their_order_does_not_matter():
    tracker, seen = Tracker(), []
    for frame in range(60):
        lefts = np.array([100 + 5 * frame, 400 - 5 * frame])
        order = [1, 0] if frame % 3 else [0, 1]
        boxes = np.column_stack([lefts, [100, 110], lefts + 50, [220, 225]])[order]
        found = tracker.update(as_detections(boxes), frame / 25)
        np.testing.assert_array_equal(found.boxes, boxes)
        seen.append(tuple(found.track_ids[order]))
    assert len(set(seen[1:])) == 1 and min(seen[1]) > 0


def test_empty_frames_and_bad_times():
    assert Tracker().update(as_detections([]), 0).track_ids.shape == (0,)
    with pytest.raises(SettingsError, match="stamp_s"):
        Tracker().update(walker(0), float("nan"))


@pytest.mark.parametrize("hz", [10, 30, 120])
@pytest.mark.parametrize("pixels", [14, 18, 22])
def test_a_small_object_that_moves_its_own_size_in_a_frame_keeps_one_id(hz, pixels):
    tracker = Tracker()
    frames = [as_detections([pixels * n, 0, pixels * n + 20, 20]) for n in range(12)]
    ids = [tracker.update(found, n / hz).track_ids[0] for n, found in enumerate(frames)]
    assert ids == [-1] + [1] * 11


def test_a_burst_of_frames_that_is_a_little_out_of_order_keeps_the_id():
    assert ids_of(Tracker(), 0, 0.033, 0.066, 0.067, 0.064, 0.1) == [-1] + [1] * 5


def test_stamps_that_stand_still_after_a_pause():
    assert ids_of(Tracker(), 0, 0.04, 5, 5, 5) == [-1, 1, -1, 2, 2]


@pytest.mark.parametrize("strong", [np.array([1, 0]), [True, False]])
def test_strong_is_a_mask_whatever_its_type(strong):
    boxes = np.array([[0, 0, 50, 50], [300, 300, 350, 350]], np.float32)
    both = Detections(boxes, np.full(2, 0.9, np.float32), np.zeros(2, int), ("cat",))
    tracker = Tracker()
    for frame in range(3):
        tracked = tracker.update(both, frame / 30, strong=strong)
    assert tracked.track_ids.tolist() == [1, -1]


@pytest.mark.filterwarnings("error")
def test_any_boxes_times_and_pictures_give_each_id_once_in_a_frame():
    random = np.random.default_rng(0)
    tracker = Tracker()
    corners = random.uniform(-50, 700, (120, 2))
    sizes = random.choice([0, 0.5, 20, 20, 20, 5000], (120, 2))
    picture = np.zeros((1, 1), np.uint8)
    seconds = 0.0
    given = set()
    for _ in range(200):
        seconds += random.choice([0.03] * 12 + [0, 1e-6, -5, 3])
        corners += random.choice([0, 0, 40]) * random.normal(size=2)
        if random.random() < 0.3:
            shape = random.choice([(1, 1), (3, 900), (480, 640), (480, 640)])
            picture = random.integers(0, 255, shape, np.uint8)
        boxes = np.hstack([corners, corners + sizes])[: random.choice([0, 1, 2, 30, 120])]
        image = picture if random.random() < 0.8 else None
        ids = tracker.update(as_detections(boxes), seconds, image=image).track_ids
        assert len(set(ids[ids > 0])) == np.count_nonzero(ids > 0)
        given.update(ids[ids > 0])
    assert given

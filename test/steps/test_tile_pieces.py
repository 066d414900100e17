"""A tile's piece of an object never takes the place of the whole, and real objects survive."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from support.task_models import sample_model

from trt_infer_ros import Detections, Detector
from trt_infer_ros.images.files import PHOTOS
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.geometry import fit
from trt_infer_ros.images.tiling import cut
from trt_infer_ros.models.tasks import task_named
from trt_infer_ros.models.tasks.masks import with_masks
from trt_infer_ros.models.tasks.selection import Selection
from trt_infer_ros.results.detections import overlap
from trt_infer_ros.settings.values import Rectangle, Tiles

# The whole picture; the left tile, which ends at x = 1000; and the right, which starts at 800.
REGIONS = cut(Frame.from_array(np.zeros((600, 1800), np.uint8)), Rectangle(), Tiles(2, 1), 0.2, 0)
SELECTION = Selection(
    score_threshold=0.25, iou_threshold=0.45, max_detections=300, wanted=np.ones(1, bool)
)
WHOLE = (400, 100, 1400, 500)

every_task = pytest.mark.parametrize("task", ["detect", "segment", "pose", "obb"])


def seen_by(region, task, scores):
    """`scores` has one for each box, which is in the frame's pixels."""
    boxes = np.float32(list(scores)).reshape(-1, 4) - np.float32([region.left, region.top] * 2)
    count = len(boxes)
    found = Detections(boxes, np.float32(list(scores.values())), np.zeros(count, int), ("person",))
    if task == "obb":
        return replace(found, angles=np.zeros(count, np.float32))
    if task == "pose":
        return replace(found, keypoints=np.insert(boxes.reshape(-1, 2, 2), 2, 0.9, axis=2))
    if task == "segment":
        size = region.width, region.height
        everywhere = np.ones((1, 8, 8), np.float32)
        weights = np.ones((count, 1), np.float32)
        return with_masks(found, weights, everywhere, size, fit(size, size, "stretch"))
    return found


def merged(task, *scores):
    parts = [(at, seen_by(at, task, each)) for at, each in zip(REGIONS, scores, strict=True)]
    return task_named(task).merge(parts, SELECTION)


def boxes_of(found):
    return sorted(map(tuple, found.boxes.round().astype(int).tolist()))


@every_task
@pytest.mark.parametrize("end", [1000, 988, 960, 870, 820])
def test_a_surer_piece_does_not_replace_the_whole(task, end):
    found = merged(task, {WHOLE: 0.4}, {(400, 100, end, 500): 0.9}, {})
    assert boxes_of(found) == [WHOLE]
    if task == "segment":
        assert found.masks[0].sum() == 1000 * 400
    if task == "pose":
        assert found.keypoints[0, :, :2].ravel().tolist() == list(WHOLE)


@every_task
def test_a_piece_that_ends_short_of_the_seam_is_joined_to_the_next(task):
    found = merged(task, {}, {(400, 100, 985, 500): 0.9}, {(800, 100, 1400, 500): 0.6})
    assert boxes_of(found) == [WHOLE]


@every_task
@pytest.mark.parametrize(
    "small", [(500, 300, 600, 480), (900, 300, 985, 480), (400, 100, 750, 500)]
)
def test_a_smaller_object_in_front_of_a_large_one_survives(task, small):
    found = merged(task, {WHOLE: 0.5}, {small: 0.9}, {})
    assert boxes_of(found) == sorted([small, WHOLE])


@every_task
def test_an_object_that_covers_all_that_a_tile_sees_of_another_hides_neither(task):
    large = (850, 100, 1500, 500)
    small = (850, 150, 980, 500)
    found = merged(task, {large: 0.5}, {small: 0.9, (850, 100, 1000, 500): 0.4}, {})
    assert boxes_of(found) == sorted([small, large])


@every_task
def test_neighbours_survive_a_weak_box_around_both(task):
    left = (400, 100, 890, 500)
    right = (910, 100, 1400, 500)
    assert boxes_of(merged(task, {WHOLE: 0.3}, {left: 0.9}, {right: 0.8})) == [left, right]


def test_a_cut_piece_does_not_suppress_the_whole():
    whole = (700, 100, 1100, 500)
    piece = (700, 190, 1000, 590)
    second = (700, 100, 1000, 500)
    assert boxes_of(merged("detect", {whole: 0.4}, {piece: 0.9, second: 0.3}, {})) == [whole]


def test_the_pictures_border_is_no_seam():
    tiles = (-20, 100, 60, 200)
    assert boxes_of(merged("obb", {(-30, 100, 60, 200): 0.4}, {tiles: 0.9}, {})) == [tiles]


def test_tiles_keep_the_person_that_the_whole_picture_finds(samples, tmp_path):
    picture = np.full((1080, 1920, 3), 130, np.uint8)
    picture[:, 400:1480] = cv2.resize(cv2.imread(str(PHOTOS / "astronaut.jpg")), (1080, 1080))
    with Detector(sample_model(samples, tmp_path, "yolov8n"), device="cpu", tiles="3x2") as tiled:
        found = tiled.detect(picture)
    assert overlap(np.array([420, 30, 1164, 1065]), found.boxes).max() > 0.9

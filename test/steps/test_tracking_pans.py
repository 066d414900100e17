"""Ids while the camera moves, and while only the picture does."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from support.tracks import (
    all_keep_one_id,
    as_detections,
    follow,
    read_mot,
    shared_ids,
    shot,
    squares,
    texture,
)

from trt_infer_ros import FrameError, Tracker
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.region import Region
from trt_infer_ros.steps.tracking.background import Background
from trt_infer_ros.steps.tracking.step import Tracking

WALL = texture()
FAINT = texture(contrast=4)
BARE = np.full((480, 640), 120, np.uint8)
SCATTERED = squares([(200, 150), (290, 170), (430, 140), (240, 300), (400, 330)])
SUDDEN = [0] * 5 + [1] * 5


def row(count, spacing=80):
    return squares([(320 + spacing * (n - count // 2), 240) for n in range(count)])


def pan(wall, boxes, shift, path=SUDDEN):
    return [shot(wall, boxes, np.multiply(shift, share)) for share in path]


@pytest.mark.parametrize("shift", [(30, 0), (90, 20), (-160, 0), (0, -110)])
@pytest.mark.parametrize("path", [SUDDEN, [0, 0, 0, 0, 0.4, 0.8, 1, 1, 0, 0]], ids=["once", "on"])
def test_the_boxes_alone_show_a_pan(shift, path):
    assert all_keep_one_id(follow(pan(BARE, SCATTERED, shift, path), pictures=False))


@pytest.mark.parametrize("shift", [65, 80, -80, 95, 160])
@pytest.mark.parametrize("pictures", [True, False])
def test_a_short_row_is_followed_without_a_background(shift, pictures):
    assert all_keep_one_id(follow(pan(BARE, row(4), (shift, 0)), pictures=pictures))


@pytest.mark.parametrize("count", [3, 4, 5])
@pytest.mark.parametrize("shift", [80, -80])
def test_a_pan_that_takes_a_short_row_out_of_a_bare_picture(count, shift):
    path = [0, 0, 0, 0, 1, 2, 3, 4, 4, 4]
    assert all_keep_one_id(follow(pan(BARE, row(count), (shift, 0), path)))


@pytest.mark.parametrize("shift", [65, 80, -80, 90, 160, -320])
@pytest.mark.parametrize("wall", [WALL, FAINT], ids=["textured", "faint"])
def test_the_background_decides_for_a_row_that_fills_the_picture(wall, shift):
    assert all_keep_one_id(follow(pan(wall, row(21), (shift, 0))))


@pytest.mark.parametrize(
    "steps",
    [
        [0, 0, 0, 0, 80, 80, 80, 80, 0, -80, -80, 0],
        [80] * 8,
        [0, 0, 0, 2, 4, 6, 8, 10, 12, 14, 16, 16, 96, 16, 16, 0, 0],
        [0, 0, 0, *range(1, 15), *[14] * 20, 94, 14, 14],
    ],
    ids=["to and fro", "from the start", "a jolt in a gradual pan", "and in a steady one"],
)
def test_a_row_in_a_pan_that_lasts(steps):
    assert all_keep_one_id(follow(pan(WALL, row(41), (1, 0), np.cumsum(steps))))


@pytest.mark.parametrize("shift", [55, 60, 100])
def test_where_nothing_can_decide_the_ids_are_new(shift):
    ids = follow(pan(BARE, row(21), (shift, 0)))
    assert not shared_ids(ids)
    assert ids[10][4] > 0 and ids[10][-1] > ids[10][4]


@pytest.mark.parametrize("shift", [60, 68, 92, 144, 220])
def test_a_row_that_leaps_by_nearly_whole_spacings_passes_no_id_on(shift):
    ids = follow(pan(BARE, np.add(row(21), [5, 0, 5, 0]), (shift, 0)))
    assert not shared_ids(ids)
    assert ids[8][-1] > ids[8][4] > 0


def test_a_belt_that_stops_and_goes_keeps_its_ids():
    steps = 6 * (np.arange(60) // 15 % 2)
    assert all_keep_one_id(follow(pan(BARE, row(41), (1, 0), np.cumsum(steps))))


@pytest.mark.parametrize("speed", [3, 9, 20])
@pytest.mark.parametrize("frames_to_speed", [1, 30])
@pytest.mark.parametrize("pictures", [True, False])
def test_a_belt_that_fills_a_bare_picture_keeps_its_ids(speed, frames_to_speed, pictures):
    steps = np.minimum(np.arange(40) / frames_to_speed, 1) * speed
    shots = pan(BARE, row(41, spacing=76), (1, 0), np.cumsum(steps))
    assert all_keep_one_id(follow(shots, pictures=pictures))


def test_a_lone_object_is_followed_by_the_background():
    assert all_keep_one_id(follow(pan(WALL, squares([200, 200]), (170, -60))))


def test_a_pan_with_a_little_zoom_and_roll():
    shots = [shot(WALL, row(21))] * 5 + [shot(WALL, row(21), (80, 0), zoom=1.03, roll=2)] * 5
    assert all_keep_one_id(follow(shots))


@pytest.mark.parametrize("pictures", [True, False])
def test_a_steady_zoom_and_roll(pictures):
    shots = [shot(WALL, row(7), zoom=1 + n / 100, roll=n) for n in range(15)]
    assert all_keep_one_id(follow(shots, pictures=pictures))


def test_a_pan_whose_blur_hides_the_objects():
    shots = pan(WALL, row(21), (80, 0), [0, 0, 0, 0, 1, 2, 3, 3, 3])
    for frame in (4, 5):
        shots[frame] = cv2.blur(shots[frame][0], (25, 1)), {}
    assert all_keep_one_id(follow(shots))


@pytest.mark.parametrize("others", [0, 5])
def test_what_goes_with_the_camera_keeps_its_id(others):
    shots = pan(WALL, SCATTERED[:others], (90, 0), [0, 0, 0, 0, 1, 2, 2, 2])
    for _, seen in shots:
        seen[99] = squares([320, 430])[0]
    assert all_keep_one_id(follow(shots))


@pytest.mark.parametrize("rows", [200, 330, 480])
@pytest.mark.parametrize("step", [30, 80])
def test_a_large_thing_that_passes_a_still_camera_moves_no_id(rows, step):
    """It passes behind the objects. At its largest, it hides them."""
    lorry = texture(seed=1, contrast=60)
    shots = [shot(WALL, row(5)) for _ in range(12)]
    for frame in range(4, 9):
        picture, seen = shots[frame]
        picture[:rows] = shot(lorry, row(5 * (rows < 480)), (step * frame, 0))[0][:rows]
        if rows == 480:
            seen.clear()
    assert all_keep_one_id(follow(shots))


def test_before_a_still_background_one_goes_and_one_comes_at_the_ends_of_a_row():
    shots = [shot(WALL, row(5)) for _ in range(10)]
    for frame, (_, seen) in enumerate(shots):
        del seen[4 if frame < 5 else 0]
    assert all_keep_one_id(follow(shots))


def test_noise_and_flicker_move_no_id():
    random = np.random.default_rng(0)
    for wall in (BARE, WALL):
        picture, seen = shot(wall, row(21))
        gains = [1, 1, 1, 1, 0.5, 1, 0.1, 1, 1]
        noisy = [picture * gain + random.normal(0, 4, picture.shape) for gain in gains]
        assert all_keep_one_id(follow([(cv2.convertScaleAbs(each), seen) for each in noisy]))


@pytest.mark.parametrize("noise", [6, 12])
def test_a_steady_pan_over_a_background_that_noise_nearly_hides(noise):
    random = np.random.default_rng(0)
    shots = [
        (cv2.convertScaleAbs(picture + random.normal(0, noise, picture.shape)), seen)
        for picture, seen in pan(FAINT, row(21), (7, 0), range(20))
    ]
    assert all_keep_one_id(follow(shots))


def test_a_cut_gives_new_ids():
    others = SCATTERED + np.tile([[25, 0], [0, -20], [300, 0], [-90, 60], [-20, 10]], 2)
    picture, seen = shot(texture(seed=2), others)
    after = picture, {f"new {number}": box for number, box in seen.items()}
    assert all_keep_one_id(follow([shot(WALL, SCATTERED)] * 5 + [after] * 5))


@pytest.mark.parametrize("scale", [0.01, 0.5, 2])
def test_a_change_of_resolution_keeps_the_ids(scale):
    picture, seen = shot(WALL, row(5))
    resized = cv2.resize(picture, None, fx=scale, fy=scale)
    after = resized, {number: box * scale for number, box in seen.items()}
    ids = follow([(picture, seen)] * 4 + [after] * 4)
    assert all_keep_one_id(ids) if scale > 0.1 else not shared_ids(ids)


def test_a_picture_that_is_cropped_keeps_the_ids():
    picture, seen = shot(WALL, row(5))
    assert all_keep_one_id(follow([(picture, seen)] * 4 + [(picture[:400, :560], seen)] * 4))


@pytest.mark.parametrize("turn", [0, 90])
def test_the_step_sees_a_pan_in_a_region_of_a_buffer_that_is_reused(turn):
    step = Tracking(None)
    selection = SimpleNamespace(thresholds=np.array([0.25]))
    buffer = np.empty((480, 640, 3), np.uint8)
    region = Region(Frame.from_array(buffer), 200, 100, 240, 300, turn)
    ids = {}
    for frame, (picture, seen) in enumerate(pan(WALL, row(21), (80, 0))):
        buffer[:] = picture[..., None]
        seen = {number: box for number, box in seen.items() if 200 < box[0] < 400}
        job = SimpleNamespace(camera=0, seconds=frame / 30, selection=selection, regions=[region])
        tracked = step(job, as_detections(list(seen.values())))
        for number, track_id in zip(seen, tracked.track_ids.tolist(), strict=True):
            ids.setdefault(number, []).append(track_id)
    assert len(ids) == 4 and all_keep_one_id(ids)


def test_the_background_is_not_measured_while_nothing_is_in_doubt(monkeypatch):
    shots = pan(WALL, SCATTERED, (2, 0), range(12))
    tracker = Tracker()
    follow(shots[:3], tracker=tracker)
    monkeypatch.delattr(Background, "shifts")
    assert all_keep_one_id(follow(shots[3:], stamps=np.arange(3, 12) / 30, tracker=tracker))


def test_a_background_that_runs_along_the_pan_is_not_taken_for_still():
    shelves = cv2.resize(texture(seed=3)[:, :1], WALL.shape[::-1])
    posts = cv2.addWeighted(shelves, 0.7, WALL, 0.5, 0)
    assert all_keep_one_id(follow(pan(posts, row(21), (80, 0))))


def test_an_image_that_is_none_such_is_refused():
    with pytest.raises(FrameError, match="uint8"):
        Tracker().update(as_detections([]), 0, image=np.zeros((48, 64), np.float32))


def test_jolts_in_a_real_video_bring_no_more_ids(samples):
    video = cv2.VideoCapture(str(samples / "video/pets09-s2l1-200.mp4"))
    found = read_mot(samples / "video/pets09-s2l1-200.det.txt")
    steady = Tracker()
    jolted = Tracker()
    pairs = []
    for frame in range(1, 201):
        picture = video.read()[1]
        boxes, scores = found[frame][:, 1:5], found[frame][:, 5]
        wanted = steady.update(as_detections(boxes, scores), frame / 7, image=picture)
        shift = 60 * (frame // 10 % 3)
        moved = as_detections(np.add(boxes, [shift, 0, shift, 0]), scores)
        picture = cv2.copyMakeBorder(picture, 0, 0, shift, 120 - shift, cv2.BORDER_REFLECT)
        got = jolted.update(moved, frame / 7, image=picture)
        pairs += zip(wanted.track_ids.tolist(), got.track_ids.tolist(), strict=True)
    pairs = {pair for pair in pairs if min(pair) > 0}
    wanted_ids, got_ids = map(set, zip(*pairs, strict=True))
    assert len(got_ids) <= len(wanted_ids) + 1
    assert len(pairs) <= 1.5 * len(wanted_ids)  # people who cross may swap either way

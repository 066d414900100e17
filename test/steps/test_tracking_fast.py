"""Ids of objects that move further than their own size in a frame."""

import numpy as np
import pytest
from support.tracks import all_keep_one_id, follow, shared_ids, shot, squares, texture

WALL = texture()


def flights(*paths, side=20):
    """Shots without pictures. Each path has a centre, or None, for each frame."""
    return [
        (None, {n: squares(at, side)[0] for n, at in enumerate(places) if at is not None})
        for places in zip(*paths, strict=True)
    ]


def line(start, step, frames=14):
    return [np.add(start, np.multiply(step, n)) for n in range(frames)]


def bouncing(start, step, frames=40, room=(600, 440)):
    return [room - np.abs(at % np.multiply(room, 2) - room) for at in line(start, step, frames)]


@pytest.mark.parametrize("hz", [0.1, 1, 30, 200])
@pytest.mark.parametrize("step", [(25, 0), (-40, 30), (0, 100), (250, 0)])
def test_a_small_fast_object_has_one_id_from_its_fourth_frame(hz, step):
    assert all_keep_one_id(follow(flights(line((0, 0), step)), hz=hz))


def test_at_an_uneven_rate():
    stamps = np.cumsum([0, 0.03, 0.07, 0.03, 0.1, 0.02, 0.04, 0.13, 0.03, 0.03])
    assert all_keep_one_id(follow(flights([(1500 * at, 100) for at in stamps]), stamps=stamps))


@pytest.mark.parametrize(
    "paths",
    [
        [line((0, 60 * n), (45, 0)) for n in range(4)],
        [line((0, 80 * n), (30 + 15 * n, 5)) for n in range(5)],
        [line((0, 0), (40, 30)), line((0, 400), (40, -30))],
        [line((0, 200), (45, 0)), line((600, 205), (-45, 0))],
        [line((0, 200), (45, 0)), line((310, 200), (0, 0))],
    ],
    ids=["abreast", "at five speeds", "crossing", "head on", "past one at rest"],
)
def test_several(paths):
    assert all_keep_one_id(follow(flights(*paths)))


@pytest.mark.parametrize("step", [(30, 0), (47, 0), (55, 38), (25, 70)])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_bounces(step, count):
    paths = [np.add(bouncing((50, 60), step), (0, 200 * n)) for n in range(count)]
    assert all_keep_one_id(follow(flights(*paths)))


@pytest.mark.parametrize("missed", [[6], [6, 7], [11], [12], [13], [11, 12]])
def test_misses_in_flight_and_at_a_bounce(missed):
    path = bouncing((50, 60), (47, 12), 20)
    assert all_keep_one_id(follow(flights([None if n in missed else path[n] for n in range(20)])))


@pytest.mark.parametrize("gravity", [1, 3, 6])
def test_a_ball_that_is_dropped(gravity):
    path = [(100, gravity * max(n - 10, 0) ** 2 / 2) for n in range(40)]
    assert all_keep_one_id(follow(flights(path)))


@pytest.mark.parametrize("pan", [0, 70])
def test_with_the_picture_of_a_still_camera_or_a_jolted_one(pan):
    path = line((30, 200), (35, 5))
    shots = [shot(WALL, squares(at, 20), (pan * (n > 6), 0)) for n, at in enumerate(path)]
    assert all_keep_one_id(follow(shots))


@pytest.mark.parametrize("hz", [0.2, 30])
@pytest.mark.parametrize("unseen", [0, 1, 4])
@pytest.mark.parametrize("step", [(0, 0), (30, 0)])
@pytest.mark.parametrize("place", [(500, 400), (0, 100), (200, 220)])
def test_a_distant_new_object_does_not_inherit_an_id(hz, unseen, step, place):
    lost = line((100, 100), step, 6) + [None] * (unseen + 6)
    new = [None] * (6 + unseen) + line(place, step, 6)
    assert all_keep_one_id(follow(flights(lost, new), hz=hz))


def test_a_pause_within_the_memory_does_not_lengthen_the_reach():
    stamps = [n / 30 + 0.8 * (n >= 6) for n in range(12)]
    lost = line((100, 100), (30, 0), 6) + [None] * 6
    new = [None] * 6 + line((400, 250), (0, 0), 6)
    assert all_keep_one_id(follow(flights(lost, new), stamps=stamps))


def test_false_detections_at_random_places_next_to_never_get_an_id():
    places = np.random.default_rng(0).uniform(0, 1, (300, 2)) * [640, 480]
    ids = follow([(None, {n: squares(at, 20)[0]}) for n, at in enumerate(places)])
    assert not shared_ids(ids)
    assert sum(own != [-1] for own in ids.values()) <= 6

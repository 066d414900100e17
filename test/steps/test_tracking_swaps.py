"""No id passes to another object, when objects meet or the camera pans along a row."""

import cv2
import numpy as np
import pytest
from support.encodings import fields_of
from support.tracks import (
    COLOURS,
    all_keep_one_id,
    follow,
    meeting,
    painted,
    shared_ids,
    squares,
    swapped_ids,
)

from trt_infer_ros.images.encodings import ENCODINGS
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.thumbnail import ColourThumbnail

GREY = [name for name, each in ENCODINGS.items() if each.to_rgb == cv2.COLOR_GRAY2RGB]
TURNS = [("back", 0.3, 0), ("back", 0, 0.5), ("back", 0.15, 3), ("turn", 0, 0)]


def ids_in(frames, colours, *, hidden_from=2, pictures=True):
    """Each object's first id and its last, in a scene in which none is swapped."""
    shots = [painted(boxes, COLOURS[colours], hidden_from=hidden_from) for boxes in frames]
    ids = follow(shots, hz=15, pictures=pictures)
    assert not swapped_ids(frames, shots, ids)
    return [(own[3], own[-1]) for own in ids.values()]


def panned_row(colours, spacings):
    row = squares([(330 + 80 * n, 240) for n in range(-10, 11)])
    moved = row + np.tile([80 * spacings, 0], 2)
    return follow([painted(row, colours)] * 5 + [painted(moved, colours)] * 5)


@pytest.mark.parametrize("colours", ["unlike", "of one grey"])
@pytest.mark.parametrize(("move", "gap", "stand_s"), [("back", 0, 0), *TURNS])
def test_two_who_look_unlike_keep_their_ids(colours, move, gap, stand_s):
    for first, last in ids_in(meeting(move, gap=gap, stand_s=stand_s), colours):
        assert first == last > 0


@pytest.mark.parametrize("pictures", [True, False])
@pytest.mark.parametrize(("move", "gap", "stand_s"), TURNS)
def test_identical_ones_who_turn_get_new_ids(pictures, move, gap, stand_s):
    frames = meeting(move, gap=gap, stand_s=stand_s)
    for first, last in ids_in(frames, "identical", pictures=pictures):
        assert last > first > 0


@pytest.mark.parametrize("hidden_from", [2, 0.5])
def test_identical_ones_who_pass_keep_their_ids(hidden_from):
    for first, last in ids_in(meeting("pass"), "identical", hidden_from=hidden_from):
        assert first == last > 0


@pytest.mark.parametrize("move", ["pass", "turn"])
def test_three_who_meet_keep_their_ids_only_by_their_looks(move):
    frames = meeting(move, gap=0.15, count=3)
    for first, last in ids_in(frames, "unlike"):
        assert first == last > 0
    for first, last in ids_in(frames, "identical"):
        assert last > first > 0


@pytest.mark.parametrize("colours", ["unlike", "identical"])
@pytest.mark.parametrize("hidden_from", [2, 0.5])
@pytest.mark.parametrize("hz", [5, 30])
def test_noisy_boxes_that_stop_show_no_id_of_another(hz, hidden_from, colours):
    frames = meeting("back", gap=0.3, stand_s=0.5, hz=hz)
    noise = {"noise": 0.05, "random": np.random.default_rng(0)}
    shots = [painted(boxes, COLOURS[colours], hidden_from=hidden_from, **noise) for boxes in frames]
    ids = follow(shots, hz=hz)
    assert not swapped_ids(frames, shots, ids)
    assert min(own[-1] for own in ids.values()) > 0


def test_two_of_unlike_sizes_who_turn_keep_their_ids_without_a_picture():
    margins = np.array([[0, 0, 0, 0], [-6, -6, 6, 6]])
    frames = [boxes + margins for boxes in meeting("turn")]
    for first, last in ids_in(frames, "identical", pictures=False):
        assert first == last > 0


def test_one_box_around_two_objects_has_no_id():
    both = squares([(300, 240), (320, 240)])
    around = np.array([280, 220, 340, 260])
    apart = None, dict(enumerate(both))
    ids = follow([apart] * 4 + [(None, {2: around})])
    assert min(ids[0][-1], ids[1][-1]) > 0
    assert ids[2] == [-1]


@pytest.mark.parametrize("colours", COLOURS)
def test_one_who_is_hidden_for_longer_than_the_memory_gets_a_new_id(colours):
    ends = ids_in(meeting("back", stand_s=3), colours, hidden_from=0.5)
    assert min(last for _, last in ends) > 0
    assert max(last for _, last in ends) > 2


@pytest.mark.parametrize("spacings", [0.7, 1, 1.2, 2])
def test_looks_show_a_pan_along_a_row(spacings):
    colours = np.random.default_rng(0).integers(0, 256, (21, 3))
    assert all_keep_one_id(panned_row(colours, spacings))


@pytest.mark.parametrize("seed", [1, 3])
@pytest.mark.parametrize("spacings", [3, 4, 5])
def test_a_row_that_shows_other_colours_at_once_passes_no_id_on(spacings, seed):
    colours = np.random.default_rng(seed).integers(0, 256, (21, 3))
    ids = panned_row(colours, spacings)
    assert not shared_ids(ids)
    assert ids[7][-1] > 0


@pytest.mark.parametrize("spacings", [0.2, 0.8, 0.9, 1.1, 2.7])
def test_a_row_of_identical_objects_that_leaps_gets_new_ids(spacings):
    ids = panned_row(COLOURS["identical"], spacings)
    assert not shared_ids(ids)
    assert ids[8][-1] > ids[8][4] > 0


@pytest.mark.parametrize("encoding", [name for name in ENCODINGS if name not in GREY])
def test_every_encoding_gives_the_same_colours(encoding):
    cells = np.random.default_rng(1).integers(40, 216, (12, 16, 3), np.uint8)
    frame = Frame.from_buffer(**fields_of(cells.repeat(4, 0).repeat(4, 1), encoding, padding=6))
    colours, step = ColourThumbnail.of(frame, 16)
    assert step == 4
    assert np.abs(colours.astype(int) - cells[..., ::-1]).max() <= 3

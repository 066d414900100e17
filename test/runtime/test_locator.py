"""Which depth a picture gets, when it gets no 3D at all, and what is then said to be wrong."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest.mock import Mock

import numpy as np
import pytest
from support.rgbd import MIDDLE_BOX, Rig, flat
from support.scenes3d import pose

from trt_infer_ros import FrameError
from trt_infer_ros.images.depth import DepthImage
from trt_infer_ros.steps.spatial import depth_camera
from trt_infer_ros.steps.spatial.depth_pairing import Moment, find_nearest
from trt_infer_ros.steps.spatial.surfaces import find_surfaces

CORNER_BOX = 20, 20, 80, 80


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """A frame waits until a test gives up on it, however busy the machine is."""
    monkeypatch.setattr("trt_infer_ros.steps.spatial.locator.WAIT_S", 600)


def with_object(value, background, dtype=np.float32):
    values = flat(background, dtype)
    values[220:260, 300:340] = value
    return values


def missing(*_):
    raise FrameError("without_transform", "there is no transform")


def test_3d_waits_for_the_nearest_depth_and_2d_does_not():
    rig = Rig()

    def distance(ms):
        return rig.picture(ms, wait=True)[0, 2]

    rig.depth(967, 1)
    rig.depth(1000, 2)
    assert distance(1001) == pytest.approx(2) and rig.distances == [2]
    assert distance(1033) == pytest.approx(2) and rig.distances == [2]
    rig.depth(1033, 3)
    assert rig.distances == [2, 3] and np.isnan(distance(1200))
    rig.depth(1210, 4)
    rig.depth(10, 5)  # a bag starts again
    assert distance(10) == pytest.approx(5) and rig.distances == [2, 3, 4, 5]


@pytest.mark.parametrize(("picture", "depth"), [(0, 0), (0, 1), (1, 0)])
def test_zero_stamps_pair_by_arrival_within_the_tolerance(picture, depth):
    rig = Rig()
    for metres in (1, 2, 3):
        rig.depth(depth * (7000 + metres), metres, at=metres * 100)
    rig.picture(picture * 9000, at=210)
    assert rig.distances == [2]
    for at in (5300, 5900):
        assert np.isnan(rig.picture(picture * at, at=at)).all()
    assert rig.distances == [2] and rig.word == "no_depth" and "arrival" in rig.locator.trouble[1]


def test_arrival_decides_between_depths_of_the_picture_s_stamp():
    rig = Rig()
    for metres in (1, 2, 3):
        rig.depth(7, metres, at=metres * 100)
    rig.picture(7, at=100)
    rig.picture(7, at=200)
    assert rig.distances == [1, 2]


def test_stamps_that_never_change_pair_by_arrival():
    rig = Rig()
    for metres in (1, 2, 3):
        rig.depth(7, metres, at=metres * 100)
        rig.picture(7, at=metres * 100)
    rig.picture(7, at=5000)
    assert rig.distances == [1, 2, 3]


@pytest.mark.parametrize(
    ("spoil", "options", "count", "word", "words"),
    [
        (lambda rig: None, {}, "without_depth", "no_depth", "no depth has come on /depth"),
        (lambda rig: rig.depth(900, 2), {}, "without_depth", "no_depth", "is 100 ms from the"),
        (lambda rig: rig.camera.read_depth(b"?"), {}, "without_depth", "no_depth", "be read"),
        (lambda rig: rig.depth(1000, 2, "ir"), {}, "unregistered", "bad_geometry", "frame 'ir'"),
        (
            lambda rig: rig.depth(1000, flat(2, shape=(480, 848))),
            {},
            "unregistered",
            "bad_geometry",
            "it is 848x480",
        ),
        (
            lambda rig: rig.depth(1000, 2),
            {"info": False},
            "without_camera_info",
            "bad_geometry",
            "/info",
        ),
        (lambda rig: rig.depth(1000, 2), {}, "without_transform", "bad_geometry", "no transform"),
    ],
)
def test_what_is_missing_is_named_and_counted(spoil, options, count, word, words):
    spoil(rig := Rig(target=("map", missing), **options))
    assert rig.locator.trouble is None
    assert np.isnan(rig.picture(1000)).all()
    assert not rig.results and rig.locator.counts[f"frames_{count}"] == 1
    assert rig.word == word and words in rig.locator.trouble[1]


@pytest.mark.parametrize("boxes", [MIDDLE_BOX, []], ids=["an object", "none"])
@pytest.mark.parametrize(
    "blank", [flat(0, np.uint16), flat(65535, np.uint16), *map(flat, (0, np.nan, np.inf, -2))]
)
def test_blank_depth_gives_no_3d_message(blank, boxes):
    rig = Rig()
    rig.assert_refuses("no_depth", "is blank", blank, boxes)
    rig.depth(1100, 2)
    rig.picture(1100, boxes)
    assert len(rig.results) == 1 and rig.word is None


@pytest.mark.parametrize("brightness", [0, 255])
def test_a_picture_that_shows_nothing_gives_no_empty_3d_message(brightness):
    rig = Rig()
    rig.brightness = brightness
    rig.depth(1000, 2)
    rig.picture(1000, [])
    assert not rig.results and rig.locator.counts["frames_with_blank_picture"] == 1
    assert rig.centre()[2] == pytest.approx(2)


def test_sparse_depth_is_not_blank():
    lines = flat(0)
    lines[::16] = 3
    rig = Rig()
    rig.depth(1000, lines)
    rig.picture(1000, [])
    assert len(rig.results[0].objects) == 0 and rig.word is None
    assert Rig().centre(with_object(2, np.inf))[2] == pytest.approx(2)


@pytest.mark.parametrize(
    "values",
    [
        with_object(0, 2000, np.uint16),
        with_object(65535, 2000, np.uint16),
        *(with_object(hole, 2) for hole in (np.inf, -np.inf, -1, 65535, 65.535)),
    ],
)
def test_an_object_without_depth_is_nan_and_never_an_empty_message(values):
    rig = Rig()
    rig.assert_refuses("objects_without_depth", "have no depth", values)
    lost, placed = rig.picture(1010, [MIDDLE_BOX, CORNER_BOX])
    assert np.isnan(lost).all() and placed[2] == pytest.approx(2)
    assert len(rig.results[0].objects) == 1 and rig.locator.counts["objects_without_depth"] == 2
    for ms, word in ((1500, "objects_without_depth"), (2100, None)):
        rig.depth(ms, values)
        rig.picture(ms, CORNER_BOX)
        assert rig.word == word


@pytest.mark.parametrize(
    ("values", "scale", "metres"),
    [
        (with_object(450, 1200), 0.001, 0.45),
        (with_object(80, 400), 0.001, 0.08),
        (with_object(2500, np.nan), 0.001, 2.5),
        (with_object(120, 150), 1, 120),
        (with_object(2, 6, np.uint16), 1, 2),
    ],
)
def test_a_unit_in_doubt_places_nothing_until_depth_scale_is_set(values, scale, metres):
    Rig().assert_refuses("bad_geometry", "depth_scale", values)
    Rig().assert_refuses("bad_geometry", "depth_scale", values, boxes=[])
    assert Rig(depth_scale=scale).centre(values)[2] == pytest.approx(metres, rel=0.001)


@pytest.mark.parametrize(("metres", "background"), [(5, 1000), (70, 120), (0.08, 0.2)])
def test_far_and_near_views_in_metres_are_believed(metres, background):
    assert Rig().centre(with_object(metres, background))[2] == pytest.approx(metres, rel=0.001)


def test_depth_scale_applies_to_integers_and_keeps_their_holes():
    assert Rig(depth_scale=0.0002).centre(flat(10000, np.uint16))[2] == pytest.approx(2)
    Rig(depth_scale=0.0002).assert_refuses("no_depth", "blank", flat(65535, np.uint16))
    Rig(depth_scale=1).assert_refuses("no_depth", "depth_scale", flat(2000, np.uint16))


def test_trouble_waits_out_a_few_unpaired_frames_and_clears_on_recovery():
    rig = Rig()
    words = []
    for ms in range(1000, 2300, 100):
        if ms in (1000, 1200, 2200):
            rig.depth(ms, 2)
        rig.picture(ms)
        words.append(rig.word)
    assert words == [None] * 8 + ["no_depth"] * 4 + [None]
    rig.depth(2300, 0)
    rig.picture(2300)
    assert rig.word == "no_depth"
    rig.locator.reset()
    assert rig.word is None


def test_2d_keeps_its_positions_while_a_transform_is_only_late():
    known = {1}

    def look_up(header, _):
        return pose() if header.sec in known else missing()

    rig = Rig(target=("map", look_up))
    rig.centre()
    rig.depth(2000, 2)
    assert rig.picture(2000, wait=True)[0, 2] == pytest.approx(2)
    rig.locator.flush(give_up=True)
    rig.depth(3000, 2)
    assert np.isnan(rig.picture(3000)).all() and len(rig.results) == 1


@pytest.mark.parametrize("brightness", [0, 255])
def test_the_depth_s_trouble_stays_up_to_date_while_pictures_show_nothing(brightness):
    rig = Rig()
    rig.picture(1000)
    assert "no depth has come" in rig.locator.trouble[1]
    rig.brightness = brightness
    rig.depth(1100, 0)
    rig.picture(1100, [])
    assert "is blank" in rig.locator.trouble[1]
    rig.depth(1200, 2)
    rig.picture(1200, [])
    assert rig.locator.trouble is None
    rig.picture(2000, [])
    rig.picture(3000, [])
    assert rig.word == "no_depth" and not rig.results
    assert +rig.locator.counts == {"frames_without_depth": 1, "frames_with_blank_picture": 4}


def test_a_slow_model_still_has_the_depth_that_a_fast_one_has_passed(monkeypatch):
    decode = Mock(wraps=DepthImage.from_buffer)
    monkeypatch.setattr(DepthImage, "from_buffer", decode)
    fast = Rig()
    slow = fast.another_model()
    for metres in (1, 2, 3):
        fast.depth(metres * 100, metres)
        fast.picture(metres * 100)
    slow.picture(100)
    assert fast.distances == [1, 2, 3] and slow.distances == [1] and decode.call_count == 3
    slow.picture(900)
    slow.picture(1500)
    assert slow.word == "no_depth" and fast.word is None
    assert "frames_without_depth" not in fast.locator.counts


def test_one_depth_finishes_the_frame_of_each_model_that_is_still_there():
    first = Rig()
    rigs = [first, first.another_model(), first.another_model()]
    for rig in rigs:
        rig.picture(1000, wait=True)
    first.locator.close()
    first.depth(1000, 2)
    assert [rig.distances for rig in rigs] == [[], [2], [2]]


@contextmanager
def finding_surfaces(monkeypatch, work):
    """Holds another thread, which does `work`, at the start of its first search for surfaces."""
    has_begun = threading.Event()
    may_finish = threading.Event()

    def find(*arguments):
        if not has_begun.is_set():
            has_begun.set()
            may_finish.wait()
        return find_surfaces(*arguments)

    monkeypatch.setattr(depth_camera, "find_surfaces", find)
    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(work)
        has_begun.wait()
        try:
            yield
        finally:
            may_finish.set()
        done.result()


def test_no_thread_waits_while_a_device_s_thread_finds_surfaces(monkeypatch):
    rig = Rig()
    other = rig.another_model()
    rig.depth(1000, 2)
    with finding_surfaces(monkeypatch, lambda: rig.picture(1000)):
        assert not rig.locator._lock.locked()
        rig.depth(1100, 3)
        rig.locator.flush()
        other.picture(1100)
        assert other.distances == [3] and not rig.results
    assert rig.distances == [2]


def test_results_keep_their_order_while_the_depth_s_thread_finds_surfaces(monkeypatch):
    rig = Rig()
    rig.picture(1000, wait=True)
    with finding_surfaces(monkeypatch, lambda: rig.depth(1000, 2)):
        assert not rig.locator._lock.locked()
        rig.depth(1100, 3)
        assert rig.picture(1100, wait=True)[0, 2] == pytest.approx(3) and not rig.results
    assert rig.distances == [2, 3]


def test_a_model_that_closes_while_surfaces_are_found_publishes_nothing(monkeypatch):
    rig = Rig()
    rig.picture(1000, wait=True)
    with finding_surfaces(monkeypatch, lambda: rig.depth(1000, 2)):
        rig.locator.close()
    assert not rig.results


@pytest.mark.parametrize(
    ("stamps", "picture", "nearest"),
    [
        ((10, 20, 30), Moment(22, 300), (1, -2)),
        ((10, 20, 30), Moment(0, 110), (0, -10)),
        ((0, 0, 0), Moment(22, 290), (2, 10)),
        ((7, 7, 7), Moment(7, 190), (1, 0)),
        ((7, 7, 7), Moment(7, 310, is_repeat=True), (2, -10)),
    ],
)
def test_the_rule_that_pairs_depth_with_a_picture(stamps, picture, nearest):
    depths = [Moment(stamp, 100 * (n + 1), stamp in stamps[:n]) for n, stamp in enumerate(stamps)]
    assert find_nearest(depths, picture) == nearest

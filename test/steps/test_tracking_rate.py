"""Slow cameras and pauses: the tracks' memory, and the warning for one that is set too short."""

from types import SimpleNamespace

import numpy as np
import pytest
from support.tracks import all_keep_one_id, as_detections, follow, squares

from trt_infer_ros import Tracker
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.region import Region
from trt_infer_ros.settings import Settings
from trt_infer_ros.steps.second_stage import CropClass, SecondStage
from trt_infer_ros.steps.tracking.step import Tracking

FAST = [1 / 30] * 10
SLOW = {
    "slow": [1.3] * 30,
    "near the limit": [0.9, 0.9, 1.1] * 6,
    "after a pause and a jump": [600, *[0.1] * 30, 1e9, *[1.3] * 9],
    "large batches": [1.6, *[0.001] * 63] * 6,
}


def ids_after(gaps_s, *, memory_s=None, cameras=1):
    """Of an object that stands still. Several cameras take turns."""
    step = Tracking(memory_s)
    found = as_detections([10, 10, 60, 120], 0.9)
    selection = SimpleNamespace(thresholds=np.array([0.25]))
    regions = [Region.whole(Frame.from_array(np.zeros((160, 160), np.uint8)))]
    jobs = (
        SimpleNamespace(camera=n % cameras, seconds=seconds, selection=selection, regions=regions)
        for n, seconds in enumerate(1.8e9 + np.cumsum([0, *gaps_s]))
    )
    return [int(step(job, found).track_ids[0]) for job in jobs]


@pytest.mark.parametrize(
    "gaps_s",
    [[0.5] * 9, [1] * 9, [2] * 9, [10] * 9, [2, 5, 1, 3.5, 0.3, 6, 2], [3, 0.01, 3] * 4],
    ids=["2 Hz", "1 Hz", "0.5 Hz", "0.1 Hz", "uneven", "in pairs"],
)
def test_a_slow_camera_has_ids_from_its_second_frame(caplog, gaps_s):
    ids = ids_after(gaps_s)
    assert ids[:3] == [-1, 1, 1] and ids[-4:] == [ids[-1]] * 4 and ids[-1] > 0
    assert caplog.messages == []


@pytest.mark.parametrize("gaps_s", [*SLOW.values(), FAST + [4] * 8], ids=[*SLOW, "slowed down"])
def test_the_memory_follows_the_rate(caplog, gaps_s):
    ids = ids_after(gaps_s)
    assert ids[-1] > 0 and set(ids[-len(ids) // 10 - 2 :]) == {ids[-1]}
    assert caplog.messages == []


@pytest.mark.parametrize(("hz", "frames"), [(30, 30), (2, 5), (0.1, 5)])
def test_the_memory_is_a_second_or_five_periods(hz, frames):
    def ids_around(missed):
        seen = [(None, {0: squares([50, 50])[0]})] * 3
        return follow(seen + [(None, {})] * missed + seen, hz=hz)[0]

    assert ids_around(frames - 1) == [-1, 1, 1, 1, 1, 1]
    assert ids_around(frames) == [-1, 1, 1, -1, 2, 2]


def test_each_camera_has_its_own_period():
    ids = ids_after([0.7] * 11, cameras=2)
    assert ids == [-1, -1, *[1, 2] * 5]


@pytest.mark.parametrize("hz", [0.1, 0.5, 2])
def test_walkers_before_a_slow_camera(hz):
    shots = [
        (None, dict(enumerate(squares([(70 * n, 100), (800 - 55 * n, 200)])))) for n in range(9)
    ]
    assert all_keep_one_id(follow(shots, hz=hz))


@pytest.mark.parametrize("memory_s", [None, 1.0])
@pytest.mark.parametrize("on", [FAST, FAST[:3], [0.002] * 220], ids=["on", "briefly", "500 Hz"])
@pytest.mark.parametrize("off_s", [1.5, 60])
def test_off_and_on_brings_new_ids_and_no_advice(caplog, memory_s, on, off_s):
    ids = ids_after([*on, off_s] * 5, memory_s=memory_s)
    assert ids == [each for n in range(1, 6) for each in [-1, *[n] * len(on)]] + [-1]
    assert caplog.messages == []


def test_a_pause_of_a_slow_camera_or_at_the_start_is_no_period():
    assert ids_after([2, 2, 60, 2, 2, 15, 2]) == [-1, 1, 1, -1, 2, 2, -1, 3]
    assert ids_after([60, *FAST, 2, 0.03])[-3:] == [1, -1, 2]


def test_a_memory_that_is_set_is_obeyed():
    assert set(ids_after([2] * 9, memory_s=1.5)) == {-1}
    assert set(ids_after([*FAST, 20, *FAST], memory_s=30)[1:]) == {1}
    assert follow([(None, {0: squares([9, 9])[0]})] * 3, hz=1, tracker=Tracker(memory_s=0.5)) == {
        0: [-1] * 3
    }


@pytest.mark.parametrize(
    ("gaps_s", "cameras", "advice"),
    [*zip(SLOW.values(), [1] * 4, [6, 4, 6, 7], strict=True), ([0.7] * 10, 2, 6)],
    ids=[*SLOW, "two cameras"],
)
def test_a_memory_that_is_too_short_brings_one_warning_whose_value_works(
    caplog, gaps_s, cameras, advice
):
    ids_after(gaps_s, memory_s=1.0, cameras=cameras)
    assert len(caplog.messages) == cameras
    assert all(f"track_memory_s to {advice}," in each for each in caplog.messages)
    before, after = ids_after(gaps_s, memory_s=advice, cameras=cameras)[-1 - cameras :: cameras]
    assert before == after > 0


@pytest.mark.parametrize(
    "gaps_s",
    [[0.1] * 30, [0] * 30, [5, *[0.03] * 40] * 5, [0.03, 0.03, -0.06] * 9],
    ids=["at the limit", "stamps that stand still", "pauses", "a looping bag"],
)
def test_other_gaps_bring_none(caplog, gaps_s):
    assert max(ids_after(gaps_s, memory_s=0.1)) > 0 and caplog.messages == []


def test_on_a_slow_camera_the_second_stage_s_crops_still_take_turns(monkeypatch):
    def classify(_, job, boxes, then):
        return then([CropClass(1, 0.9, job.seconds)] * len(boxes))

    monkeypatch.setattr(SecondStage, "_classify", classify)
    options = {"model": "a.onnx", "secondary.model": "b.onnx", "secondary.max_crops": 1}
    task = SimpleNamespace(has_candidates=True, has_boxes=False)
    model = SimpleNamespace(task=task, names=("sits", "stands"))
    classifier = SimpleNamespace(model=model, failure=None)
    stage = SecondStage(Settings.parse(options), classifier)
    found = as_detections(squares([(50, 50), (150, 50), (250, 50)]))
    detector = SimpleNamespace(names=found.names)
    stage.check(detector)
    tracker = Tracker()
    for seconds in range(10, 60, 10):
        job = SimpleNamespace(camera=0, seconds=seconds, model=detector)
        result = stage(job, tracker.update(found, seconds))
    assert result.secondary_ids.tolist() == [1, 1, 1]
    assert (stage.crops, stage.over_cap) == (5, 10)

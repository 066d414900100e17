"""The warning for frames that come too seldom to be tracked."""

from types import SimpleNamespace

import numpy as np
import pytest
from support.tracks import as_detections

from trt_infer_ros.pipeline.tracking import Tracking


def ids_after(gaps_s, *, memory_s=1.0, cameras=1):
    """Of an object that stands still. Several cameras take turns."""
    step, found = Tracking(memory_s), as_detections([10, 10, 60, 120], 0.9)
    selection = SimpleNamespace(thresholds=np.array([0.25]))
    jobs = (
        SimpleNamespace(camera=number % cameras, seconds=seconds, selection=selection)
        for number, seconds in enumerate(1.8e9 + np.cumsum([0, *gaps_s]))
    )
    return [int(step(job, found).track_ids[0]) for job in jobs]


@pytest.mark.parametrize(
    ("gaps_s", "cameras", "advice"),
    [
        ([1.3] * 30, 1, 6),
        ([0.9, 0.9, 1.1] * 5, 1, 5),
        ([600, *[0.1] * 30, 1e9, 1.3, 1.3], 1, 6),
        ([0.7] * 10, 2, 6),
        ([1.6, *[0.001] * 63] * 4, 1, 7),
    ],
    ids=["slow", "near the limit", "after a pause and a jump", "two cameras", "large batches"],
)
def test_slow_frames_bring_one_warning_whose_value_works(caplog, gaps_s, cameras, advice):
    ids_after(gaps_s, cameras=cameras)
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

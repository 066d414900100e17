"""The verdicts of benchmarks/summary.py."""

import pytest

from benchmarks.contenders import OURS, USUAL
from benchmarks.summary import targets_table


def verdict(results, figure):
    (row,) = (line for line in targets_table(results, "gpu").splitlines() if figure in line)
    return row.split(" | ")[-1].removesuffix(" |")


@pytest.mark.parametrize(
    ("ours", "held_back", "wanted"),
    [
        (400, None, "met"),
        (400, OURS, "met"),
        (400, USUAL, "in doubt: the cameras held usual node back"),
        (200, OURS, "in doubt: the cameras held this node back"),
        (200, USUAL, "**missed**"),
    ],
)
def test_a_rate_that_the_cameras_limited_is_only_a_bound(ours, held_back, wanted):
    rates = {
        name: {
            "4 x 1080p frames/s": [rate],
            "4 x 1080p limited by the cameras": [name == held_back],
        }
        for name, rate in ((USUAL, 100), (OURS, ours))
    }
    assert verdict({"highest_rate": rates}, "4 x 1080p") == wanted


@pytest.mark.parametrize(
    ("lost", "wanted"), [(0.2, "met"), (25, "in doubt: usual node lost frames")]
)
def test_a_saturated_baseline_is_not_beaten(lost, wanted):
    figures = {
        name: {"end-to-end p50 ms": [ms], "lost %": [share]}
        for name, ms, share in ((USUAL, 1200, lost), (OURS, 150, 0))
    }
    assert verdict({"one_camera": figures}, "End to end") == wanted
    assert verdict({"one_camera": figures}, "300 boxes") == "not measured"

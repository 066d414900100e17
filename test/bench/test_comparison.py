"""The searches, checks and verdicts of benchmarks.compare."""

import pytest

pytest.importorskip("rclpy")

from benchmarks import names
from benchmarks.agreement import boxes_agree
from benchmarks.contenders import USUAL, Rig
from benchmarks.highest_rate import LISTENER, RateSearch, Trial
from benchmarks.summary import gather, targets_table
from trt_infer_ros.errors import InferenceError


def verdict(figure, **scenarios):
    results = {name: gather(figures.items()) for name, figures in scenarios.items()}
    (row,) = (line for line in targets_table(results, "gpu").splitlines() if figure in line)
    return row.split(" | ")[-1].removesuffix(" |")


@pytest.mark.parametrize(
    ("rate", "limit", "wanted"),
    [
        (3000, "node", "met"),
        (3000, "cameras", "met, although the cameras set the limit"),
        (1000, "listener", "in doubt: the listener set the limit"),
        (1000, "node", "**missed**"),
    ],
)
def test_a_rate_that_the_node_did_not_limit_is_only_a_bound(rate, limit, wanted):
    cameras = {names.SHARED: {names.RATE: rate, f"limited by the {limit}": True}}
    engine = {"batch 8": {names.RATE: 4000}}
    assert verdict("Eight cameras", engine=engine, eight_cameras=cameras) == wanted
    assert verdict("Eight cameras", eight_cameras=cameras) == "not measured"


@pytest.mark.parametrize(
    ("usual", "wanted"),
    [
        ({"lost %": 0.2, "same boxes": True}, "met"),
        ({"lost %": 25}, "in doubt: usual node lost frames"),
        ({"same boxes": False}, "in doubt: usual node found other boxes"),
    ],
)
def test_a_saturated_or_disagreeing_baseline_is_not_beaten(usual, wanted):
    figures = {USUAL: {names.TO_RESULT: 14} | usual, names.SHARED: {names.TO_RESULT: 2}}
    assert verdict("result / the usual node", one_camera=figures) == wanted


def test_a_jpeg_decoder_that_fell_back_is_named():
    def jpeg(on_gpu):
        figures = {names.CPU_JPEG: (18, False), names.GPU_JPEG: (4, on_gpu)}
        return {k: {names.TO_RESULT: ms, names.GPU_DECODED: g} for k, (ms, g) in figures.items()}

    assert verdict("JPEG: camera", jpeg=jpeg(True)) == "met"
    assert "wrong device" in verdict("JPEG: camera", jpeg=jpeg(False))


def test_the_search_follows_a_limit_that_moves_and_says_whose_it_is():
    def play(hz):
        return Trial(LISTENER if hz > most else None, {"hz": hz})

    search = RateSearch(play, 200)
    for most in (330, 450, 250):
        figures = search.repeat()
        assert most / 1.1 <= figures["hz"] <= most
        assert (figures["limited by the listener"], figures["limited by the cameras"]) == (1, 0)
    most = 0
    with pytest.raises(InferenceError, match="no rate passes"):
        search.repeat()


def test_boxes_are_compared_with_the_first_to_see_the_same_pictures(tmp_path):
    def found(shift):
        return {str(n): [["0", 0.9, 10 * n + shift, 0, 10 * n + shift + 50, 50]] for n in range(20)}

    rig = Rig(tmp_path, tmp_path, tmp_path)
    assert boxes_agree(rig, "raw", "first", found(0)) and boxes_agree(rig, "raw", "near", found(1))
    assert not boxes_agree(rig, "raw", "wrong", found(30))
    assert boxes_agree(rig, "raw", "right again", found(0))
    assert boxes_agree(rig, "jpeg", "other pictures", found(30))
    assert not boxes_agree(rig, "dark", "blind", {"0": []})

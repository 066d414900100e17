"""The figures and the verdict, on invented runs."""

import pytest

from trt_infer_ros.replay.advice import gather_advice
from trt_infer_ros.replay.recording import KEPT_FRAMES, FrameLog, SentFrame, stamp_for
from trt_infer_ros.replay.run import HIGHEST_HZ, LOWEST_HZ, RESOLUTION, find_max_rate
from trt_infer_ros.telemetry.advice import USE_SHARE
from trt_infer_ros.transport.messages.diagnostics import Status


def failures(report):
    failed = {check["name"]: check["message"] for check in report["checks"] if not check["passed"]}
    assert report["passed"] == (not failed)
    return failed


def test_figures(made_up, track):
    report, _ = made_up(track([*range(1, 101), None]))
    assert report["latency_ms"] == {"p50": 50, "p95": 95, "p99": 99, "max": 100}
    assert (report["sent"], report["answered"], report["jitter_ms"]) == (101, 100, 1)
    assert report["cameras"][0]["hz"] == 10
    assert report["stage_ms"]["inference"]["p99"] == pytest.approx(59.4)
    assert sum(report["breakdown_ms"]["mean"].values()) == pytest.approx(50.5, abs=0.01)
    assert sum(report["breakdown_ms"]["slowest"].values()) == pytest.approx(98, abs=0.01)
    assert report["breakdown_ms"]["slowest"]["from_node"] == pytest.approx(0.5)


@pytest.mark.parametrize(("limit", "failed"), [(20, []), (19.9, ["latency /image"])])
def test_the_latency_limit(made_up, track, limit, failed):
    assert [*failures(made_up(track([10, 20]), max_p99_ms=limit)[0])] == failed


def test_good_cameras_do_not_hide_a_bad_one(made_up, track):
    busy, slow, dead = [5] * 500, [50], [None]
    tracks = track(busy), track(slow, topic="/slow"), track(dead, topic="/dead")
    report, _ = made_up(*tracks, max_p99_ms=10)
    assert report["latency_ms"]["p99"] == 5
    assert [*failures(report)] == ["latency /slow", "answered /dead", "loss /dead", "latency /dead"]


@pytest.mark.parametrize("latencies", [[], [None, None]])
def test_no_frames_never_pass(made_up, track, latencies):
    report, _ = made_up(track(latencies), max_loss=1)
    assert [*failures(report)] == ["answered /image"]
    assert report["latency_ms"]["p50"] is None


def test_mostly_lost_frames_fail_with_no_limit_given(made_up, track):
    counters = {"received": 3, "dropped_superseded": 1, "dropped_malformed": 0}
    report, _ = made_up(track([5, 5, None, None, None], counters=counters))
    assert (report["lost_in_transport"], report["dropped_by_node"]) == (2, 1)
    message = failures(report)["loss /image"]
    assert message.endswith("2 lost in transport, 1 dropped by the node as superseded")


@pytest.mark.parametrize(("lost", "failed"), [(1, []), (2, ["loss /image"])])
def test_one_frame_in_a_hundred_may_be_lost(made_up, track, lost, failed):
    assert [*failures(made_up(track([5] * (100 - lost) + [None] * lost))[0])] == failed


@pytest.mark.parametrize(
    ("answered", "received", "superseded", "passes"),
    [(10, 300, 0, True), (10, 298, 0, True), (10, 290, 0, False), (9, 300, 1, False)],
)
def test_frames_that_max_rate_hz_skips_are_not_lost(
    made_up, track, answered, received, superseded, passes
):
    skipped = received - answered - superseded
    counters = {
        "received": received,
        "dropped_rate_limited": skipped,
        "dropped_superseded": superseded,
    }
    report, _ = made_up(track([5] * answered + [None] * (300 - answered), counters=counters))
    assert [*failures(report)] == ([] if passes else ["loss /image"])


@pytest.mark.parametrize("received", [-40, 1, 3])
def test_impossible_counts_are_unknown(made_up, track, received):
    report, _ = made_up(track([5, 5], counters={"received": received}))
    assert report["lost_in_transport"] is None


@pytest.mark.parametrize(
    ("slips", "limits", "passes"),
    [
        ([90] * 200, {}, True),
        ([110] * 200, {}, False),
        ([110] * 200, {"max_slip_ms": 200}, True),
        ([0] * 199 + [500], {}, True),
        ([0] * 199 + [1500], {}, False),
    ],
)
def test_the_player_must_keep_pace(made_up, track, slips, limits, passes):
    report, _ = made_up(track([5] * 200, slips=slips), **limits)
    assert [*failures(report)] == ([] if passes else ["pace /image"])


def test_stage_limits(made_up, track):
    report, _ = made_up(track([10]), max_stage_ms={"inference": 5, "queue": 5})
    assert [*failures(report)] == ["stage_inference /image"]


def test_a_limit_on_an_unreported_stage_fails(made_up, track):
    report, _ = made_up(track([10], inference=None), max_stage_ms={"inference": 500})
    assert "not measured" in failures(report)["stage_inference /image"]


@pytest.mark.parametrize("stage", ["copy", "upload", "download"])
def test_a_limit_on_a_stage_that_the_device_lacks_fails(made_up, track, stage):
    frames = track([10], inference=None)
    frames.time(1, {stage: 0.0, "inference": 10.0, "total": 10.0, "age": 10.0})
    report, _ = made_up(frames, max_stage_ms={stage: 5, "inference": 50, "from_node": 5})
    ((name, message),) = failures(report).items()
    assert name == f"stage_{stage} /image" and "this device has no such stage" in message


@pytest.mark.parametrize(("inference", "keys"), [(0.1, ["transport_dominates"]), (0.8, [])])
def test_advice_on_transport(made_up, track, inference, keys):
    report, _ = made_up(track([20] * 5, inference=inference))
    assert [each["key"] for each in report["advice"]] == keys


@pytest.mark.parametrize("shared", [False, True])
def test_shared_frames_are_advised_only_over_dds(made_up, track, shared):
    report, _ = made_up(track([20] * 5, inference=0.1))
    stale = Status(1, "trt_infer: advice slow_take", "", "", {"fix": USE_SHARE})
    advice = gather_advice(report | {"shared_frames": shared}, [stale])
    assert ["share --" in each.fix for each in advice] == ([False] if shared else [True] * 2)


def test_announcing_a_frame_is_not_the_detectors_time(track):
    made = track([20, 20])
    before = made.stage_ms()
    made.postpone([0.002, 0])
    assert made.latency_ms == pytest.approx([18, 20])
    assert made.stage_ms()["to_node"] == pytest.approx(before["to_node"] - [2, 0])
    assert made.stage_ms()["from_node"] == pytest.approx(before["from_node"], abs=1e-4)


@pytest.mark.parametrize(("received", "advised"), [(10, True), (5, False)])
def test_the_time_spent_fetching_counts_received_frames_only(made_up, track, received, advised):
    report, _ = made_up(track([99] * 5 + [None] * 5, counters={"received": received}))
    report["cameras"][0]["stage_ms"]["take"]["p50"] = 80
    report["node"]["devices"] = {"cpu": {"device": "cpu"}}
    assert ("slow_take" in {each.key for each in gather_advice(report, [])}) == advised


def test_only_a_frames_first_answer_counts(track):
    made = track([5, None])
    assert not made.answer(1, 9.0, list) and not made.answer(77, 9.0, list)
    assert made.answered == 1 and made.latency_ms[0] == pytest.approx(5)


def test_stamps_are_unique_even_if_the_clock_stands_or_steps_back():
    stamps = [[0], [0]]
    for now in (10**18, 10**18, 10**17):
        for camera, own in enumerate(stamps):
            own.append(stamp_for(camera, now, after=own[-1]))
    assert len({*stamps[0][1:], *stamps[1][1:]}) == 6
    assert all(own == sorted(own) for own in stamps)


def test_a_long_bag_keeps_an_even_sample_of_detections():
    long = FrameLog("/image", 10 * KEPT_FRAMES)
    for place in range(10 * KEPT_FRAMES):
        long.add(SentFrame(place, place, 0.0, 0.0))
        long.answer(place, 1.0, list)
    assert [*long.detections] == [*range(0, 10 * KEPT_FRAMES, 10)]


@pytest.mark.parametrize("capacity", [0.7, 3, 10, 47, 900])
def test_the_search_ends_just_below_the_capacity(capacity):
    assert capacity / RESOLUTION <= find_max_rate(lambda hz: hz <= capacity) <= capacity


def test_the_search_has_ends():
    assert find_max_rate(lambda _: False) is None
    assert find_max_rate(lambda _: True) == find_max_rate(lambda _: True, 2000) == HIGHEST_HZ


@pytest.mark.parametrize(("asked", "first"), [(90, 90), (1e6, HIGHEST_HZ), (1e-6, LOWEST_HZ)])
def test_the_search_starts_where_it_is_told_to_within_its_range(asked, first):
    tried = []
    found = find_max_rate(lambda hz: tried.append(hz) or hz <= 100, asked)
    assert tried[0] == first and 100 / RESOLUTION <= found <= 100

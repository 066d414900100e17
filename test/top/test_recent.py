"""The figures that a node works out for `top`."""

from trt_infer_ros.telemetry.health.words import Health
from trt_infer_ros.telemetry.recent import RecentFrames, slowest_frames
from trt_infer_ros.telemetry.slow_frames import SlowFrame
from trt_infer_ros.telemetry.stats import Arrivals, CameraStats

OK = Health("ok")


def answer(stats, frames, ms):
    for _ in range(frames):
        stats.arrivals.count()
        stats.publish({"total": ms, "age": 99.0}, truncated=False)


def test_the_figures_are_those_of_the_last_seconds():
    stats = CameraStats(Arrivals("/image"))
    answer(stats, 995, 50.0)  # so that the timeline's ring wraps
    recent = RecentFrames(stats, 0)
    answer(stats, 11, 2.0)
    answer(stats, 1, 9.0)
    for reason in ("superseded", *["rate_limited"] * 7):
        stats.arrivals.count(missed=5 * (reason == "superseded"))
        stats.drop(reason)
    first = recent.overview(OK, 1)
    assert (first.received_hz, first.published_hz) == (20, 12)
    assert (first.lost_percent, first.dropped_percent) == (20, 5)
    assert (first.p50_ms, first.p99_ms) == ({"total": 2}, {"total": 9})
    answer(stats, 4, 3.0)
    second = recent.overview(OK, 2)
    assert second.published_hz == 8
    assert (second.p99_ms, second.last_second_max_ms) == ({"total": 9}, {"total": 3})
    for now in range(3, 8):
        last = recent.overview(OK, now)
    assert (last.received_hz, last.lost_percent, last.p50_ms) == (0, 0, {})


def test_the_slowest_recent_frames_come_first():
    cameras = [CameraStats(Arrivals("/a")), CameraStats(Arrivals("/b"))]
    for camera, at_s, ms in ((0, 1, 900), (0, 990, 40), (1, 980, 70)):
        frame = SlowFrame("", "", 0, at_s * 10**9, ms, 5, "queue", ms - 5, "unknown", "", "")
        cameras[camera].slow_frames.append(frame)
    found = slowest_frames(cameras, 1000 * 10**9)
    assert [(each.total_ms, each.age_s) for each in found] == [(70, 20), (40, 10)]

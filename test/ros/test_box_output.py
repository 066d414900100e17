"""What stands for the node's sinks while its frames run directly."""

from types import SimpleNamespace

import numpy as np

from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.region import Region
from trt_infer_ros.ros.node import model_health
from trt_infer_ros.ros.node.box_output import COUNT_EVERY_S, RosBoxOutput
from trt_infer_ros.ros.node.model_health import ModelHealth
from trt_infer_ros.telemetry.stats import Arrivals, CameraStats


def output_with(subscribers=(), health=None):
    handle = SimpleNamespace(publish_raw=None, get_subscription_count=lambda: len(subscribers))
    publisher = SimpleNamespace(handle=handle)
    return RosBoxOutput(0, SimpleNamespace(from_records=None), publisher, [publisher], health)


def test_each_frame_gets_a_job_from_soon_after_a_subscriber_comes_until_it_goes():
    subscribers = []
    output = output_with(subscribers)
    assert not output.needs_job(0)
    subscribers.append("viewer")
    assert all(output.needs_job(COUNT_EVERY_S + frame / 1000) for frame in range(5))
    subscribers.clear()
    assert not output.needs_job(COUNT_EVERY_S + 0.005)


def test_a_covered_lens_is_noticed_without_a_job():
    news = []
    lane = SimpleNamespace(stats={0: CameraStats(Arrivals("image"))})
    health = ModelHealth(lane, lambda: news.append(health.watches[0].pictures.trouble))
    health.watch({0}, active=True)
    black = Region.whole(Frame.from_array(np.zeros((120, 160, 3), np.uint8)))
    output_with(health=health).follow_up(black, 0, 0.001, False)
    assert [trouble.word for trouble in news] == ["dark"]


SQUARES = np.uint8(np.indices((6, 8)).sum(0) % 2 * 120 + 60).repeat(20, 0).repeat(20, 1)


def after_a_pause(monkeypatch, period_s, pictures):
    """Of eight cameras that fire together, the close looks and the troubles after each batch."""
    clock = SimpleNamespace(now=100.0)
    monkeypatch.setattr(model_health, "perf_counter", lambda: clock.now + 1e-4)
    lane = SimpleNamespace(stats={n: CameraStats(Arrivals(f"image{n}")) for n in range(8)})
    health = ModelHealth(lane, lambda: None)
    health.watch(range(8), active=True)
    watches = [watch.pictures for watch in health.watches.values()]

    def run(picture):
        clock.now += period_s
        before = sum(each.looks for each in watches)
        for camera in range(8):
            region = Region.whole(Frame.from_array(picture))
            health.note_result(camera, region, clock.now, clock.now, False)
        looks = sum(each.looks for each in watches) - before
        return looks, sum(bool(each.trouble) for each in watches)

    assert [run(SQUARES) for _ in range(3)] == [(8, 0), (0, 0), (0, 0)]
    clock.now += 5
    return list(map(run, pictures))


def test_only_fast_cameras_take_turns_for_a_routine_close_look(monkeypatch):
    pictures = [SQUARES + n for n in range(1, 10)]
    assert after_a_pause(monkeypatch, 0.003, pictures) == [(1, 0)] * 8 + [(0, 0)]
    assert after_a_pause(monkeypatch, 0.033, pictures[:1]) == [(8, 0)]


def test_a_covered_lens_waits_for_no_turn(monkeypatch):
    assert after_a_pause(monkeypatch, 0.003, [SQUARES * 0]) == [(8, 8)]

"""What stands for the node's sinks while its frames run directly."""

from types import SimpleNamespace

import numpy as np

from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.region import Region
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

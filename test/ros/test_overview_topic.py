"""The node's side of `top`, without a process."""

from types import SimpleNamespace
from unittest.mock import Mock, patch

import pytest

from trt_infer_ros.ros.node import overview_topic
from trt_infer_ros.ros.node.overview_topic import OverviewTopic
from trt_infer_ros.ros.node.publishers import Publishers
from trt_infer_ros.ros.topics import CameraTopics
from trt_infer_ros.settings import Settings
from trt_infer_ros.telemetry.machine.usage import DeviceUsage
from trt_infer_ros.telemetry.overview import read_overview
from trt_infer_ros.telemetry.timeline import Timeline
from trt_infer_ros.transport.messages.cdr import Reader
from trt_infer_ros.transport.messages.results import DetectionArrayWriter

pytestmark = pytest.mark.ros


def topic_with(subscribers):
    node = Mock(**{"get_fully_qualified_name.return_value": "/robot/trt_infer"})
    publisher = Mock()
    publisher.get_subscription_count.return_value = subscribers
    with patch.object(overview_topic, "lasting_publisher", return_value=publisher):
        return OverviewTopic(node), publisher


def last_message(publisher):
    return read_overview(Reader(publisher.publish.call_args.args[0]).text())


def test_without_a_subscriber_nothing_is_read_or_sent():
    topic, publisher = topic_with(0)
    untouchable = object()
    topic.publish(untouchable, {})
    topic.publish(untouchable, {})
    assert not publisher.publish.called


def test_an_unconfigured_node_answers():
    topic, publisher = topic_with(1)
    topic.publish(None, {})
    found = last_message(publisher)
    assert (found.name, found.state) == ("/robot/trt_infer", "unconfigured")


def test_a_dlas_load_is_the_time_of_its_batches(monkeypatch):
    clock = SimpleNamespace(perf_counter=lambda: 0.0, time_ns=lambda: 0)
    monkeypatch.setattr(overview_topic, "time", clock)
    monkeypatch.setattr(overview_topic.UsageMeter, "read", lambda _, each: DeviceUsage(str(each)))
    worker = Mock(batches=500, times=Timeline())
    worker.name = "dla:1"
    pipeline = SimpleNamespace(lanes=[], all_lanes=[SimpleNamespace(workers=[worker])])
    configured = Mock(pipeline=pipeline, models=[])
    topic, publisher = topic_with(1)
    topic.publish(configured, {})
    topic._watch._reading.result()
    for _ in range(30):
        worker.times.add({"inference": 10.0})
        worker.batches += 1
    clock.perf_counter = lambda: 1.0
    topic.publish(configured, {})
    topic.close()
    loads = {each.name: each.load_percent for each in last_message(publisher).devices}
    assert loads == {"cpu": None, "dla:1": 30, "gpu:0": None}


def test_a_viewer_of_jpegs_gets_frames_that_would_have_no_job():
    outputs = Mock(publisher=lambda _kind, names, _qos: Mock(topic_name=names[0]))
    boxes = Mock(type="vision_msgs/msg/Detection2DArray", write=Mock(spec=DetectionArrayWriter))
    model = Mock(**{"topics.return_value": [boxes]})
    cameras = {0: CameraTopics("a", "/a", "/a/detections")}
    publishers = Publishers(outputs, cameras, model, Settings(model="model.onnx"))
    *_, pictures = publishers.for_boxes(0, model)
    publishers.close()
    assert [each.topic_name for each in pictures] == ["/a/annotated", "/a/annotated/compressed"]

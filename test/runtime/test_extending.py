"""A task, a step, a source and a sink from outside the package, and the seams that they use."""

import sys
import threading
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pytest
from support.models import assert_finds, colour_classifier, scene

from trt_infer_ros import Detector
from trt_infer_ros.images.frame import Frame, Lease
from trt_infer_ros.images.preprocessing import Preprocessing
from trt_infer_ros.images.region import Region
from trt_infer_ros.models.heads.base import Head
from trt_infer_ros.models.tasks import Matches, ResultTopic, Task, register_task
from trt_infer_ros.pipeline import Pipeline
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.runtime.roles import Sink
from trt_infer_ros.settings import Settings
from trt_infer_ros.transport.messages.cdr import Header, Writer


class Redness(Task):
    """One number for a picture: its share of red."""

    name = "redness"

    def decode(self, model, outputs, geometry, selection):
        return round(model.head.decode(outputs, None, None), 2)

    def merge(self, parts, selection):
        return float(np.mean([share for _, share in parts]))

    def draw(self, frame, result):
        return np.full((8, 8, 3), (0, 0, round(255 * result)), np.uint8)

    def compare(self, wanted, found):
        return Matches(1, 1, abs(wanted - found) < 0.05)

    def topics(self, model, class_ids):
        def write(header, share):
            return Writer().double(share).message()

        return [ResultTopic("redness", "std_msgs/msg/Float64", write)]


register_task(Redness())


@dataclass(frozen=True)
class RednessHead(Head):
    name, task, score_threshold, num_classes = "redness", "redness", 0.0, 0
    preprocessing = Preprocessing(resize="stretch")

    @classmethod
    def read(cls, signature):
        return cls()

    def decode(self, outputs, size, threshold):
        return float(outputs["logits"][0] / 5)


class Stripes:
    lossless = True

    def __iter__(self):
        for number in range(9):
            yield Job(
                0, Header(number), Frame.from_array(scene(32, 32, red=(0, 0, 4 * number, 32)))
            )


class Total:
    name, total = "total_so_far", 0.0

    def __call__(self, job, result):
        self.total += result
        return self.total


class Log(Sink, list):
    def publish(self, job, result):
        self.append((job.header.sec, result))


@pytest.fixture
def options(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "toys", sys.modules[__name__])
    model = colour_classifier(tmp_path / "m.onnx")
    return {"model": model, "head": "toys:RednessHead", "device": "cpu", "max_batch": 4}


def test_a_toy_task_step_source_and_sink_run_in_the_pipeline(options):
    pipeline = Pipeline(Settings.parse(options), steps=[Total()], sinks=[log := Log()])
    pipeline.start()
    pipeline.consume(Stripes())
    pipeline.close()
    assert [number for number, _ in log] == list(range(9))
    np.testing.assert_allclose([total for _, total in log], np.cumsum(np.arange(9) / 8), atol=0.03)
    assert pipeline.lanes[0].stats[0].counts().published == 9
    assert "total_so_far" in pipeline.lanes[0].stats[0].times.summary()
    assert pipeline.lanes[0].workers[0].times.count == 3, "the batches are full"


def test_a_sink_that_fails_in_its_follow_up_keeps_no_frame(options):
    given_back = []

    class Broken(Log):
        def follow_up(self, job, result):
            raise OSError("the disk is full")

    class Leased(Stripes):
        def __iter__(self):
            for job in super().__iter__():
                lease = Lease(partial(given_back.append, job.header.sec))
                yield Job(0, job.header, replace(job.frame, lease=lease))

    pipeline = Pipeline(Settings.parse(options), sinks=[Broken()], live=False)
    pipeline.start()
    consuming = threading.Thread(target=pipeline.consume, args=[Leased()], daemon=True)
    consuming.start()
    consuming.join(20)
    pipeline.close()
    assert sorted(given_back) == list(range(9))
    assert not consuming.is_alive() and str(pipeline.failure) == "the disk is full"


def test_the_detector_returns_the_toy_task_s_result(options):
    with Detector(**options) as detector:
        assert detector.detect(scene(64, 64, red=(0, 0, 32, 64))) == 0.5


@pytest.mark.ros
def test_the_node_publishes_and_draws_the_toy_task(options, peer, monkeypatch):
    from sensor_msgs.msg import Image
    from std_msgs.msg import Float64
    from support.checkout import ROOT
    from support.ros import image_message

    monkeypatch.setenv("PYTHONPATH", str(ROOT / "test"), prepend=":")
    peer.start_node(**options | {"head": "runtime.test_extending:RednessHead"})
    shares, pictures = peer.listen(Float64, "image/redness"), peer.listen(Image, "image/annotated")
    message = image_message(Frame.from_array(scene(64, 64, red=(0, 0, 16, 64))))
    peer.wait(lambda: peer.camera().publish(message) or (shares and pictures))
    assert (shares[0].data, list(pictures[0].data[:3])) == (0.25, [0, 0, 64])


@pytest.mark.parametrize("turn", [0, 90, 180, 270])
def test_regions_are_run_in_batches_and_merged_in_the_frame_s_pixels(colour_model, turn):
    boxes = {"red": (40, 60, 200, 140), "green": (900, 420, 960, 600), "blue": (600, 100, 640, 180)}
    frame = Frame.from_array(scene(1280, 640, **boxes))
    regions = [Region(frame, left, 0, 640, 640, turn) for left in (0, 320, 640)]

    class Tiles:
        lossless = True

        def __iter__(self):
            yield Job(0, Header(), frame, regions=regions)

    settings = Settings.parse({"model": colour_model, "device": "cpu", "max_batch": 2})
    pipeline = Pipeline(settings, sinks=[log := Log()], live=False)
    pipeline.start()
    pipeline.consume(Tiles())
    pipeline.close()
    assert_finds(log[0][1], boxes, within=0)


def test_a_turned_region_is_turned_clockwise():
    frame = Frame.from_array(scene(6, 4, red=(1, 0, 2, 1)))
    picture = Region(frame, 1, 0, 4, 2, rotation=90).picture()
    assert (picture.width, picture.height) == (2, 4)
    assert np.argwhere(picture.pixels[..., 2]).tolist() == [[0, 1]]


def test_detections_keep_their_anchors_through_indexing_and_concatenation(colour_model):
    with Detector(colour_model, device="cpu") as detector:
        found = detector.detect(scene(64, 64, red=(0, 0, 9, 9), blue=(20, 20, 40, 40)))
    assert (found.anchors.tolist(), found.track_ids) == ([3, 5], None)  # 0 and 2 are suppressed
    blue = found[found.class_ids == 2]
    assert (list(blue), blue.anchors.tolist()) == ([found[-1]], [5])
    tracked = replace(blue, track_ids=np.array([7]))
    both = type(found).concatenate([tracked, found[[0]]])
    assert ([each.label for each in both], both.anchors.tolist()) == (["blue", "red"], [5, 3])
    assert both.track_ids is None and tracked[[0, 0]].track_ids.tolist() == [7, 7]
    assert found[:1] == [found[0]] and len(found[[]]) == 0

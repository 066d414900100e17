"""What only the TensorRT backend does with the tasks: sparing large results, and INT8."""

import cv2
import numpy as np
import pytest
from support import task_models as models
from support.expected import photos
from support.models import scene

from trt_infer_ros import Detector
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.models.tasks.selection import Detail
from trt_infer_ros.pipeline import Pipeline
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.runtime.roles import Sink
from trt_infer_ros.settings import Settings
from trt_infer_ros.transport.messages.cdr import Header

DEVICES = pytest.mark.parametrize(
    "machine", ["emulated", pytest.param("real", marks=[pytest.mark.gpu, pytest.mark.tensorrt])]
)


@pytest.fixture
def options(request, machine, tmp_path):
    if machine == "emulated":
        request.getfixturevalue("jetson")(kernels=request.getfixturevalue("cpu_kernels"))
    return {"device": "gpu", "optimization_level": 0, "cache_dir": tmp_path, "max_batch": 1}


class Fickle(Sink):
    """A source of one frame, and a sink whose wishes change."""

    lossless = False

    def __iter__(self):
        yield Job(0, Header(), Frame.from_array(scene(1280, 720, red=(160, 80, 640, 400))))

    def wants(self, camera):
        return self.detail

    def publish(self, job, result):
        self.result = result


@DEVICES
def test_masks_are_made_only_as_far_as_a_sink_wants_them(options, tmp_path):
    model, sink = models.colour_objects(tmp_path / "model.onnx", "segment"), Fickle()
    pipeline = Pipeline(Settings.parse(options | {"model": model}), sinks=[sink])
    pipeline.start()
    made = []
    for sink.detail in (Detail.OBJECTS, Detail.IMAGES, Detail.ALL, Detail.OBJECTS):
        pipeline.consume(sink)
        image = sink.result.mask_image
        made.append((image is not None, sink.result.masks is not None))
        assert image is None or image.sum() == pytest.approx(480 * 320, rel=0.03)
    pipeline.close()
    assert made == [(False, False), (True, False), (True, True), (False, False)]


@DEVICES
def test_depth_in_int8(samples, tmp_path, options, record_property):
    model = models.sample_model(samples, tmp_path, "fastdepth-224")
    photo = cv2.imread(str(samples / "rgbd/desk1.color.jpg"))
    reading = {"head": "depth", "std": 1}
    options |= reading | {"precision": "int8", "calibration": samples / "coco/images"}
    with Detector(model, **options) as int8, Detector(model, device="cpu", **reading) as cpu:
        assert int8.facts["precision"] == "int8"
        error = float(np.median(np.abs(int8.detect(photo).values / cpu.detect(photo).values - 1)))
    record_property("median error", error)
    assert error < 0.15


@pytest.mark.parametrize("name", ["yolov8n-seg", "yolo11n-pose"])
def test_a_cut_model_in_int8_on_the_stand_in_s_dla(samples, tmp_path, jetson, cpu_kernels, name):
    jetson(kernels=cpu_kernels)
    model = models.sample_model(samples, tmp_path, name)
    photo = photos(samples)["000000252219.jpg"]
    (tmp_path / "few").mkdir()
    cv2.imwrite(str(tmp_path / "few/photo.png"), photo)
    cv2.imwrite(str(tmp_path / "few/mirrored.png"), photo[:, ::-1])
    options = {"device": "dla:0", "calibration": tmp_path / "few", "cache_dir": tmp_path}
    options["min_agreement"] = 0  # two pictures are too few to judge by
    with Detector(model, **options) as dla, Detector(model, device="cpu") as cpu:
        path = [dla.facts[key] for key in ("precision", "postprocess")]
        assert path == ["int8", "gpu"] and dla.model.head.name.endswith("_maps")
        wanted, _, matched = cpu.model.task.compare(cpu.detect(photo), dla.detect(photo))
    assert matched >= 3 and matched >= 0.6 * wanted

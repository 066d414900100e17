"""YOLOX is recognised by its values, and nothing else of its shape is taken for it."""

import re

import numpy as np
import onnx
import pytest
from onnx import helper
from support import exports
from support.heads import CELLS, FLOAT, SIZE, assert_colours, scenes
from support.models import _Graph

from trt_infer_ros import Detector
from trt_infer_ros.errors import ModelError
from trt_infer_ros.images.files import PHOTOS, read_picture
from trt_infer_ros.models.onnx_file import read_signature
from trt_infer_ros.models.proof import needs_values
from trt_infer_ros.settings import Settings

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
ASTRONAUT = read_picture(PHOTOS / "astronaut.jpg")


class Nano:
    """The real YOLOX-nano at any size, with nodes to add before and after it."""

    def __init__(self, samples, folder, size=(416, 416)):
        self.proto = onnx.load(samples / "models/yolox_nano.onnx")
        self.path = folder / "model.onnx"
        self.size = size
        self.before = _Graph("before/")
        self.op = _Graph("after/")
        self.image = "images"
        self.grids = [(size[1] // stride, size[0] // stride, stride) for stride in (8, 16, 32)]
        self.cells = np.array(
            [(x, y, s) for rows, columns, s in self.grids for y, x in np.ndindex(rows, columns)],
            float,
        )

    def channels(self, start, end):
        return self.op("Slice", "output", [start], [end], [2])

    def rows(self, order):
        return self.op("Gather", "output", np.array(order, np.int64), axis=1)

    def join(self, *parts):
        return self.op("Concat", *parts, axis=2)

    def decoded(self):
        strides = self.cells[:, 2:]
        centres = self.op("Mul", self.op("Add", self.channels(0, 2), self.cells[:, :2]), strides)
        return self.join(centres, self.op("Mul", self.op("Exp", self.channels(2, 4)), strides))

    def normalise(self, mean, std):
        """Makes it take RGB with this mean and deviation."""
        self.image = "pixels"
        spread = self.before("Mul", "pixels", 255.0 * np.reshape(std, (3, 1, 1)))
        levels = self.before("Add", spread, 255.0 * np.reshape(mean, (3, 1, 1)))
        self.before("Gather", levels, [2, 1, 0], axis=1, output="images")

    def save(self, table="output", channels=85, *, is_open=False):
        graph = self.proto.graph
        nodes = [*self.before.nodes, *graph.node, *self.op.nodes]
        constants = [*graph.initializer, *self.before.constants, *self.op.constants]
        picture = ("height", "width") if is_open else self.size[::-1]
        image = helper.make_tensor_value_info(self.image, FLOAT, [1, 3, *picture])
        output = helper.make_tensor_value_info(table, FLOAT, [1, "cells", channels])
        graph.CopyFrom(helper.make_graph(nodes, "nano", [image], [output], constants))
        onnx.save(self.proto, self.path)
        return self.path


@pytest.fixture
def nano(samples, tmp_path):
    return Nano(samples, tmp_path)


def assert_finds_the_astronaut(path, **options):
    with Detector(path, device="cpu", max_batch=1, **options) as detector:
        assert detector.model.head.name == "yolox"
        found = detector.detect(ASTRONAUT)
    height, width = ASTRONAUT.shape[:2]
    assert found.class_ids[0] == 0
    np.testing.assert_allclose(
        found.boxes[0] / (width, height, width, height), (0, 0, 0.72, 1), atol=0.12
    )
    return detector.model


def advised(path, cause, **options):
    with pytest.raises(ModelError, match=cause) as error:
        Detector(path, device="cpu", **options)
    return re.findall(r"head:=(\w+)", str(error.value))


def test_a_generated_yolox_is_recognised_and_read(tmp_path):
    with Detector(exports.dense_yolox(tmp_path / "model.onnx"), device="cpu") as detector:
        assert detector.model.head.name == "yolox"
        for picture, boxes in scenes():
            assert_colours(detector.detect(picture), boxes, within=2.5)


def test_the_published_file_is_recognised_without_a_warning(samples):
    assert assert_finds_the_astronaut(samples / "models/yolox_nano.onnx").warnings == ()


@pytest.mark.parametrize("size", [(160, 96), (224, 224), (640, 192), (384, 640), (960, 544)])
def test_at_another_size(samples, tmp_path, size):
    assert_finds_the_astronaut(Nano(samples, tmp_path, size).save())


def test_at_an_open_size(nano):
    assert_finds_the_astronaut(nano.save(is_open=True), input_size=(512, 384))


@pytest.mark.parametrize("classes", [1, 2, 3])
def test_with_few_classes(nano, classes):
    model = assert_finds_the_astronaut(nano.save(nano.channels(0, 5 + classes), 5 + classes))
    assert len(model.names) == classes


def test_with_a_fourth_grid(samples, tmp_path):
    """Every second cell of the third grid stands in for it, without its objectness."""
    nano = Nano(samples, tmp_path, (448, 384))
    x, y, strides = nano.cells.T
    fourth = nano.rows(np.flatnonzero((strides == 32) & (x % 2 == 0) & (y % 2 == 0)))
    fourth = nano.op("Mul", fourth, (np.arange(85) != 4) * 1.0)
    assert_finds_the_astronaut(nano.save(nano.op("Concat", "output", fourth, axis=1)))


def test_one_that_finds_nothing_in_the_photos_is_recognised(nano):
    quiet = nano.op("Min", nano.channels(4, 5), 0.01)
    path = nano.save(nano.join(nano.channels(0, 4), quiet, nano.channels(5, 85)))
    with Detector(path, device="cpu") as detector:
        assert detector.model.head.name == "yolox"


@pytest.mark.parametrize("size", [(416, 416), (160, 96), (640, 192)])
@pytest.mark.parametrize("stated", [IMAGENET, {"mean": (0, 0, 0), "std": (1, 1, 1)}])
def test_weights_for_a_normalised_input_are_refused_until_it_is_stated(
    samples, tmp_path, stated, size
):
    nano = Nano(samples, tmp_path, size)
    nano.normalise(**stated)
    path = nano.save()
    with pytest.raises(ModelError, match=r"input of 0 to 255.\n.*mean:=0.485.*std:=1 "):
        Detector(path, device="cpu")
    assert_finds_the_astronaut(path, channel_order="rgb", **stated)


@pytest.mark.parametrize("order", ["coarsest first", "column by column"])
def test_cells_in_another_order_are_refused(nano, order):
    x, y, strides = nano.cells.T
    keys = (x, y, -strides) if order == "coarsest first" else (y, x, strides)
    assert "yolox_decoded" in advised(nano.save(nano.rows(np.lexsort(keys))), "its cells do not")


def test_other_strides_are_refused_at_an_open_size(nano):
    path = nano.save(nano.op("Slice", "output", [52 * 52], [1 << 30], [1]), is_open=True)
    assert "yolox_decoded" in advised(path, "its cells do not", input_size=(416, 416))


@pytest.mark.parametrize("classes", [1, 80])
@pytest.mark.parametrize("unit", [1.0, 416.0], ids=["pixels", "fractions"])
def test_an_export_with_its_decoding_must_be_named(nano, unit, classes):
    table = nano.join(nano.op("Div", nano.decoded(), unit), nano.channels(4, 5 + classes))
    path = nano.save(table, 5 + classes)
    assert "yolox_decoded" in advised(path, "cannot be told")
    with Detector(path, device="cpu", head="yolox_decoded") as detector:
        assert detector.detect(ASTRONAUT).class_ids[0] == 0


def test_offsets_without_an_objectness_are_not_read(nano):
    scores = nano.op("Mul", nano.channels(4, 5), nano.channels(5, 85))
    with pytest.raises(ModelError, match="cannot be told"):
        Detector(nano.save(nano.join(nano.channels(0, 4), scores), 84), device="cpu")


def test_a_model_that_overflows_on_yolox_s_input_is_still_read(tmp_path):
    source = exports.dense_colours(tmp_path / "source.onnx")
    export = exports.Export(source, size=SIZE, classes=3, anchors=len(CELLS))
    op = export.op
    headroom = op("Sqrt", op("Sub", 2.0, op("ReduceMax", export.image, keepdims=0)))
    rows = op(
        "Add", export.join(export.corners, export.best, export.index), op("Mul", headroom, 0.0)
    )
    path = export.save(tmp_path / "model.onnx", {"out": (rows, len(CELLS), 6)})
    with Detector(path, device="cpu") as detector:
        assert detector.model.head.name == "deepstream"


def test_a_model_that_its_metadata_names_is_not_run_to_rule_yolox_out():
    image = helper.make_tensor_value_info("in", FLOAT, ["batch", 3, "height", "width"])
    output = helper.make_tensor_value_info("out", FLOAT, ["batch", 300, 6])
    proto = helper.make_model(helper.make_graph([], "empty", [image], [output]))
    helper.set_model_props(proto, {"task": "detect", "end2end": "True"})
    assert not needs_values(read_signature(proto), Settings())

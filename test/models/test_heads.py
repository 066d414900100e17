"""Each family from pixels to boxes, on the CPU."""

import numpy as np
import onnx
import pytest
from support import heads
from support.encodings import encode
from support.heads import assert_colours, scenes
from support.models import NAMES, scene

from trt_infer_ros import Detector
from trt_infer_ros.building.standard_model import StandardModel
from trt_infer_ros.errors import InferenceError, ModelError
from trt_infer_ros.models.standard_form import fold_constant_inputs
from trt_infer_ros.settings import Settings

RECOGNISED = [
    *("yolov5", "yolov8", "yolov10", "detr", "rtdetr", "rfdetr", "efficient_nms"),
    *("rtdetr_ultralytics", "rtdetr_ultralytics_scores", "rfdetr_seg", "detectnet_v2"),
]
NAMED = ["yolox", "yolox_decoded", "rtdetr_hf", "rtmdet"]
PICTURES, BOXES = zip(*scenes(), strict=True)


def open_family(family, folder, export=None, **options):
    path = getattr(heads, family)(folder / "model.onnx", **export or {})
    return Detector(path, device="cpu", head=family if family in NAMED else None, **options)


def check(detector):
    for found, boxes in zip(detector.detect_batch(PICTURES), BOXES, strict=True):
        assert_colours(found, boxes, within=1.5)  # an input pixel covers up to two of the source's


@pytest.mark.parametrize(
    "export", [{}, {"half": True}, {"batch": 1}, {"batch": 3}], ids=["plain", "fp16", "b1", "b3"]
)
@pytest.mark.parametrize("family", RECOGNISED + NAMED)
def test_known_boxes_come_back_in_source_pixels(family, export, tmp_path):
    with open_family(family, tmp_path, export, max_batch=4) as detector:
        assert detector.model.head.name == family
        check(detector)
        assert len(detector.detect(scene(64, 48))) == 0


@pytest.mark.parametrize("family", NAMED)
def test_an_ambiguous_export_asks_for_its_head(family, tmp_path):
    with pytest.raises(ModelError, match=rf"cannot be told.*\n.*head:={family}\b"):
        Detector(getattr(heads, family)(tmp_path / "model.onnx"), device="cpu")


@pytest.mark.parametrize("family", ["yolov5", "yolov10", "rtdetr", "detr", "efficient_nms"])
def test_tensors_may_have_any_names(family, tmp_path):
    proto = onnx.load(getattr(heads, family)(tmp_path / "model.onnx"))
    ends = [*proto.graph.input, *proto.graph.output]
    names = {info.name: f"tensor{number}" for number, info in enumerate(ends)}
    for info in ends:
        info.name = names[info.name]
    for node in proto.graph.node:
        node.input[:], node.output[:] = (
            [names.get(name, name) for name in side] for side in (node.input, node.output)
        )
    onnx.save(proto, tmp_path / "model.onnx")
    # This DETR's logits are as many as its coordinates, so only the order is left to go by.
    head = family if family == "detr" else None
    with Detector(tmp_path / "model.onnx", device="cpu", head=head) as detector:
        check(detector)


@pytest.mark.parametrize("family", RECOGNISED)
def test_outputs_may_leave_every_size_open(family, tmp_path):
    proto = onnx.load(getattr(heads, family)(tmp_path / "model.onnx"))
    for output in proto.graph.output:
        for axis, dim in enumerate(output.type.tensor_type.shape.dim[1:]):
            dim.dim_param = f"{output.name}_{axis}"
    onnx.save(proto, tmp_path / "model.onnx")
    with Detector(tmp_path / "model.onnx", device="cpu") as detector:
        assert detector.model.head.name == family
        check(detector)


@pytest.mark.parametrize("encoding", ["rgb8", "bgr8", "rgba8", "bgra8"])
@pytest.mark.parametrize(
    ("family", "options", "red", "corner"),
    [
        ("yolov5", {}, (1, 0, 0), (114 / 255,) * 3),
        ("yolov5", {"channel_order": "bgr", "resize": "stretch"}, (0, 0, 1), (0, 0, 1)),
        ("yolox", {}, (0, 0, 255), (0, 0, 255)),
        ("rtdetr", {}, (1, 0, 0), (1, 0, 0)),
        ("rfdetr", {}, (2.249, -2.036, -1.804), (2.249, -2.036, -1.804)),
        ("rtmdet", {}, (-1.804, -2.036, 2.249), (-1.804, -2.036, 2.249)),
    ],
)
def test_red_lands_in_the_model_s_red_plane(family, options, red, corner, encoding, tmp_path):
    with open_family(family, tmp_path, **options) as detector:
        frame = encode(scene(160, 60, red=(0, 0, 160, 60)), encoding)
        planes = detector.model.preprocessing.apply(frame)
    np.testing.assert_allclose(planes[:, 48, 80], red, atol=1e-3)
    np.testing.assert_allclose(planes[:, 0, 0], corner, atol=1e-3)


@pytest.mark.parametrize("resize", ["letterbox", "corner"])
def test_target_sizes_hold_for_any_resize(resize, tmp_path):
    with open_family("rtdetr", tmp_path, resize=resize) as detector:
        check(detector)


@pytest.mark.parametrize("batch", ["batch", 2])
@pytest.mark.parametrize("family", ["rtdetr", "detr"])
def test_a_second_input_folds_into_the_graph(family, batch, tmp_path):
    with open_family(family, tmp_path, {"batch": batch}) as detector:
        proto = onnx.load(tmp_path / "model.onnx")
        fold_constant_inputs(proto, detector.model)
    onnx.checker.check_model(proto, full_check=True)
    onnx.save(proto, tmp_path / "folded.onnx")
    with Detector(tmp_path / "folded.onnx", device="cpu", head=family, max_batch=3) as folded:
        assert len(proto.graph.input) == 1
        check(folded)


def test_labels_count_the_classes_of_a_model_that_does_not_show_them(tmp_path):
    labels = tmp_path / "labels.txt"
    with open_family("rtdetr", tmp_path) as detector:
        assert [each.label for each in detector.detect(PICTURES[0])] == ["0", "1", "2"]
        assert "unnamed classes" in str(detector.model)
    labels.write_text("red\ngreen\nblue\n")
    with open_family("rtdetr", tmp_path, labels=labels) as detector:
        assert tuple(each.label for each in detector.detect(PICTURES[0])) == NAMES
    labels.write_text("red\ngreen\n")
    too_few = open_family("rtdetr", tmp_path, labels=labels)
    with too_few, pytest.raises(InferenceError, match="a class outside 0 to 1"):
        too_few.detect(PICTURES[0])
    with pytest.raises(ModelError, match="2 names, and the model 3 classes"):
        open_family("yolov10", tmp_path, labels=labels)
    labels.write_text("red\n\ngreen\nblue\n")
    with pytest.raises(ModelError, match="no name for index 1"):
        open_family("rtdetr", tmp_path, labels=labels)


def test_each_of_rf_detr_s_objects_gets_its_own_mask(tmp_path):
    picture = scene(320, 192, red=(16, 16, 176, 176))
    picture[96:, 96:] = 0
    red = np.ptp(picture, axis=2) > 200
    blue = np.zeros_like(red)
    blue[112:160, 112:288] = True  # partly inside the red box
    picture[blue] = scene(1, 1, blue=(0, 0, 1, 1))[0, 0]
    with open_family("rfdetr_seg", tmp_path) as detector:
        found = detector.detect(picture)
        assert detector.detect(scene(64, 48)).masks.shape == (0, 48, 64)
    assert found.class_ids.tolist() == [0, 2]
    for mask, wanted in zip(found.masks, [red, blue], strict=True):
        assert (mask & wanted).sum() / (mask | wanted).sum() > 0.95


def test_mmdeploy_s_changing_number_of_rows_is_read_and_is_fixed_for_an_engine(tmp_path):
    with open_family("rtmdet", tmp_path, {"suppresses": True}, max_batch=4) as detector:
        check(detector)
        assert len(detector.detect(scene(64, 48))) == 0
    standard = StandardModel.load(tmp_path / "model.onnx", Settings(head="rtmdet")).proto
    onnx.checker.check_model(standard, full_check=True)
    assert [each.type.tensor_type.shape.dim[1].dim_value for each in standard.graph.output] == [
        1000,
        1000,
    ]
    onnx.save(standard, tmp_path / "fixed.onnx")
    with Detector(tmp_path / "fixed.onnx", device="cpu", head="rtmdet", max_batch=4) as fixed:
        check(fixed)
        assert len(fixed.detect(scene(64, 48))) == 0


def test_the_nms_plugin_is_sent_to_the_gpu(tmp_path):
    with pytest.raises(ModelError, match="TensorRT plugin: use device:=gpu"):
        open_family("efficient_nms", tmp_path, {"plugin": True})

"""Other exporters' layouts give the right boxes or a refusal, on the CPU and on TensorRT."""

import json
import re

import cv2
import numpy as np
import onnx
import pytest
from support import expected, exports
from support.exports import READ, Export
from support.heads import CELLS, SIZE, assert_colours, scenes
from support.models import scene

from trt_infer_ros import Detector
from trt_infer_ros.errors import InferenceError, ModelError, SettingsError
from trt_infer_ros.images.files import PHOTOS, read_picture
from trt_infer_ros.results.detections import Detection
from trt_infer_ros.tools.cli.main import main

PICTURES, BOXES = zip(*scenes(), strict=True)
ON_GPU = pytest.param("gpu", marks=[pytest.mark.gpu, pytest.mark.tensorrt])
devices = pytest.mark.parametrize("device", ["cpu", ON_GPU])
layouts = pytest.mark.parametrize("layout", READ, ids=lambda each: each.__name__)
QUICK = {"optimization_level": 0, "precision": "fp32", "score_threshold": 0.25}


@pytest.fixture
def colours(tmp_path):
    source = exports.dense_colours(tmp_path / "source.onnx")
    return Export(source, size=SIZE, classes=3, anchors=len(CELLS))


@pytest.fixture
def yolov8n(samples):
    source = exports.sample_model(samples, "yolov8n-dynamic")
    return Export(source, size=(640, 640), classes=80, anchors=8400)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def check_colours(detector):
    for found, boxes in zip(detector.detect_batch(PICTURES), BOXES, strict=True):
        assert_colours(found, boxes, within=2.5)


@devices
@layouts
def test_a_layout_is_recognised_and_read(colours, path, layout, device):
    with Detector(layout(colours, path), device=device, max_batch=3, **QUICK) as detector:
        assert detector.model.head.name == READ[layout]
        check_colours(detector)
        if device == "gpu":
            decoded = "cpu" if layout is exports.torchvision else "gpu"
            assert (detector.facts["preprocess"], detector.facts["postprocess"]) == ("gpu", decoded)


@layouts
@pytest.mark.parametrize(("generation", "device"), [(10, "gpu"), (10, "dla:0"), (11, "gpu")])
def test_a_layout_is_read_from_an_engine_and_from_its_file(
    jetson, colours, path, layout, generation, device
):
    jetson(generation)
    options = {"device": device, "score_threshold": 0.25, "precision": "fp32" * (device == "gpu")}
    with Detector(layout(colours, path), **options) as detector:
        check_colours(detector)
    with Detector(detector.facts["engine"], device=device, score_threshold=0.25) as detector:
        check_colours(detector)


@devices
@layouts
def test_with_real_weights_it_gives_ultralytics_boxes(
    samples, yolov8n, path, layout, device, monkeypatch
):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")  # its rounding can change which anchor is best
    wanted = expected.expected_boxes(samples, "yolov8n")
    photos = list(expected.photos(samples).items())[5 : 9 if device == "cpu" else None]
    options = QUICK | {"labels": samples / "labels/coco80_yolox_ros.txt"}
    with Detector(layout(yolov8n, path), device=device, **options) as detector:
        assert detector.model.head.name == READ[layout]
        for name, photo in photos:
            boxes = [
                Detection(detector.model.names[each["class_id"]], 0, each["score"], each["xyxy"])
                for each in wanted[name]
            ]
            boxes = [each._asdict() | {"cxcywh": each.cxcywh} for each in boxes]
            expected.assert_matches(detector.detect(photo), boxes, threshold=0.25)


@devices
def test_a_grey_model_sees_the_grey_picture(samples, yolov8n, path, tmp_path, device):
    onnx.save(yolov8n.proto, tmp_path / "colour.onnx")
    # At the input's own size, so that it does not matter whether the resize comes first.
    photo = cv2.resize(read_picture(PHOTOS / "astronaut.jpg"), (640, 640))
    with Detector(tmp_path / "colour.onnx", device="cpu") as colour:
        wanted = colour.detect(cv2.cvtColor(photo, cv2.COLOR_BGR2GRAY))
    with Detector(exports.grey(yolov8n, path), device=device, **QUICK) as detector:
        found = detector.detect(photo)
        assert detector.facts.get("preprocess", "gpu") == "gpu"
    assert len(wanted) > 0 and found.class_ids.tolist() == wanted.class_ids.tolist()
    np.testing.assert_allclose(found.boxes, wanted.boxes, atol=1)


def test_a_uint8_model_takes_no_mean(colours, path):
    with pytest.raises(SettingsError, match="Leave mean and std out"):
        Detector(exports.uint8(colours, path), device="cpu", mean=0.5)


def test_landmarks_are_refused_with_what_the_outputs_look_like(colours, path, capsys):
    with pytest.raises(ModelError, match=r"scores run from 0 to 1\d\d.* 5-14: 0 to 1\d\d") as error:
        Detector(exports.landmarks(colours, path), device="cpu")
    assert "head:=" not in str(error.value)
    assert main(["inspect", str(path), "--json"]) == 2
    assert json.loads(capsys.readouterr().out)["head_problem"] == str(error.value)


def test_a_model_that_would_be_refused_costs_no_build(jetson, colours, path):
    world = jetson()
    with pytest.raises(ModelError, match="misreads"):
        Detector(exports.landmarks(colours, path), device="gpu")
    assert "Builder.build_serialized_network" not in world.calls


@pytest.mark.parametrize(
    ("layout", "head"),
    [
        (exports.deepstream_v5, "yolov5"),
        (exports.deepstream_v8, "yolox_decoded"),
        (exports.transposed, "yolox"),
        (exports.boxes_and_scores, "rtdetr_hf"),
        (exports.boxes_and_scores, "centres_and_scores"),
        (exports.centres_and_scores, "boxes_and_scores"),
    ],
)
def test_a_wrong_head_is_refused_and_only_the_right_one_advised(yolov8n, path, layout, head):
    with pytest.raises(ModelError, match=f"'{head}' misreads") as error:
        Detector(layout(yolov8n, path), device="cpu", head=head)
    assert re.findall(r"head:=(\w+)", str(error.value)) == [READ[layout]]


def test_a_wrong_head_that_is_not_impossible_is_doubted_aloud(yolov8n, path, caplog):
    Detector(exports.transposed(yolov8n, path), device="cpu", head="yolox_decoded").close()
    assert "values are those of head:=yolov8_transposed, not yolox_decoded" in caplog.text


def test_an_objectness_is_not_taken_for_a_class(yolov8n, path):
    rows = yolov8n.join(yolov8n.centred, yolov8n.best, yolov8n.scores)
    with pytest.raises(ModelError, match="cannot be told") as error:
        Detector(yolov8n.save(path, {"out": (rows, 8400, 85)}), device="cpu")
    assert "transposed" not in str(error.value)


def test_a_model_that_finds_nothing_in_the_photos_is_read_with_a_doubt(colours, path, caplog):
    """Only its green is left, and neither photo has any."""
    rows = colours.join(colours.centred, colours.op("Mul", colours.scores, [0.0, 1.0, 0.0]))
    colours.save(path, {"out": (rows, len(CELLS), 7)})
    with Detector(path, device="cpu") as detector:
        assert_colours(detector.detect(PICTURES[0]), {"green": BOXES[0]["green"]}, within=2.5)
    assert "finds nothing in two ordinary photos" in caplog.text


@devices
@pytest.mark.parametrize("channel", [2, 5], ids=["box", "score"])
def test_a_value_that_becomes_impossible_fails_its_frame(colours, path, channel, device):
    op = colours.op
    green = op("ReduceMax", op("Slice", colours.raw, [5], [6], [1]), axes=[2])
    factors = op(
        "Add", op("Mul", op("Floor", op("Add", green, 0.5)), 1e4 * np.eye(7)[:, [channel]]), 1.0
    )
    colours.save(path, {"out": (op("Mul", colours.raw, factors), 7, len(CELLS))})
    with Detector(path, device=device, **QUICK) as detector:
        with pytest.raises(InferenceError, match="a score over 1 or a box far larger"):
            detector.detect(scene(160, 96, green=(10, 10, 60, 60)))
        assert len(detector.detect(scene(160, 96, red=(10, 10, 60, 60)))) == 1


@devices
@pytest.mark.parametrize("places", [1, 2])
def test_a_batch_that_is_filled_in_part_is_capped_aloud(yolov8n, path, places, caplog, device):
    exports.first_places_only(yolov8n, path, places, {})
    with Detector(path, device=device, max_batch=4, **QUICK) as detector:
        results = detector.detect_batch([read_picture(PHOTOS / "astronaut.jpg")] * 4)
    assert len({len(each) for each in results}) == 1 and len(results[0]) > 0
    assert f"runs in batches of {places}, not 4: a picture gets another result" in caplog.text


def test_ultralytics_nms_is_capped_at_its_batch_argument_whatever_the_photos_hold(
    colours, path, caplog
):
    rows = colours.join(colours.corners, colours.best, colours.index)
    rows = colours.op("Mul", rows, colours.op("Floor", colours.op("Add", colours.best, 0.25)))
    metadata = colours.metadata | {"args": "{'nms': True}", "batch": "2"}
    colours.save(path, {"out": (rows, len(CELLS), 6)}, metadata)
    Detector(path, device="cpu", max_batch=4).close()
    assert "runs in batches of 2, not 4: its export answers only 2 pictures" in caplog.text


def test_a_batch_that_the_graph_cannot_take_is_capped_aloud(colours, path, caplog):
    one = colours.op("Reshape", colours.raw, [1, 7, len(CELLS)])
    colours.save(path, {"out": (one, 7, len(CELLS))})
    with Detector(path, device="cpu", max_batch=3) as detector:
        check_colours(detector)
    assert "runs in batches of 1, not 3: it fails on a batch of 3" in caplog.text


@pytest.mark.parametrize(("threshold", "warned"), [(0.1, True), (0.25, False), (None, False)])
def test_a_threshold_under_the_export_s_own_is_named(samples, path, threshold, warned, caplog):
    onnx.save(exports.sample_model(samples, "yolov8n-nms"), path)
    Detector(path, device="cpu", score_threshold=threshold).close()
    assert ("the model itself drops boxes that score under 0.25" in caplog.text) == warned


def test_an_engine_remembers_the_export_s_threshold(jetson, colours, path, caplog):
    jetson()
    with Detector(exports.torchvision(colours, path), device="gpu") as built:
        Detector(built.facts["engine"], device="gpu", score_threshold=0.1).close()
    assert "drops boxes that score under 0.25" in caplog.text


@pytest.mark.parametrize("how", ["colcon", "hub", "model only"])
def test_weights_are_found_behind_links(colours, tmp_path, how):
    (real := tmp_path / "real").mkdir()
    proto = onnx.load(exports.uint8(colours, tmp_path / "whole.onnx"))
    names = "model.onnx", "model.onnx.data"
    onnx.save(proto, real / names[0], save_as_external_data=True, location=names[1])
    for number, name in enumerate(names[: 1 if how == "model only" else 2]):
        target = (real / name).rename(real / f"blob{number}") if how == "hub" else real / name
        (tmp_path / name).symlink_to(target)
    with Detector(tmp_path / names[0], device="cpu") as detector:
        check_colours(detector)


@pytest.mark.parametrize(
    ("location", "cause"),
    [("../a.data", "not in the model's folder"), ("b.data", "missing"), ("a.data", "cut short")],
)
def test_weights_that_are_elsewhere_missing_or_cut_are_refused(colours, path, location, cause):
    proto = onnx.load(exports.uint8(colours, path))
    onnx.save(proto, path, save_as_external_data=True, location="a.data")
    path.with_name("a.data").write_bytes(b"\0")
    proto = onnx.load(path, load_external_data=False)
    for entry in (entry for tensor in proto.graph.initializer for entry in tensor.external_data):
        entry.value = location if entry.key == "location" else entry.value
    path.write_bytes(proto.SerializeToString())
    with pytest.raises(ModelError, match=cause):
        Detector(path, device="cpu")

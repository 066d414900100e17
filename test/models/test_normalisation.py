"""A model's mean and std are told by something, or else it is refused."""

import json
import logging
import re

import cv2
import numpy as np
import onnx
import pytest
from onnx import helper
from support import exports, heads, task_models
from support.heads import FLOAT, INT64, Colours
from support.models import IMAGENET, UNIT, colour_classifier, colour_yolo, scene

from trt_infer_ros import Detector, ModelError
from trt_infer_ros.backends.cpu import CpuRunner
from trt_infer_ros.building.tensorrt.plan import Plan
from trt_infer_ros.images.files import PHOTOS
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Preprocessing
from trt_infer_ros.models.photos import ASTRONAUT_BOX
from trt_infer_ros.settings import Settings
from trt_infer_ros.tools.cli.main import main

ASKS = "nothing tells how this model's input is normalised.*\nSet mean and std"
SILENT = {
    "semantic": task_models.colour_labels,
    "depth": task_models.colour_depth,
    "relative_depth": task_models.colour_depth,
    "raw": task_models.colour_depth,
    "classification": colour_classifier,
}
PICTURE = scene(320, 240, red=(40, 24, 200, 120))
ON_HER = np.array(ASTRONAUT_BOX) / 512


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "model.onnx"


def values_for(path, **options):
    with Detector(path, **{"device": "cpu"} | options) as detector:
        return detector.model.preprocessing.mean, detector.model.preprocessing.std


def detr_like(path, *, black, stem=None, box=ON_HER, tolerance=0.3):
    """It has RT-DETR's tensors, and one box, which is sure only if black has the value `black`.

    `stem` lists the kernel and the stride of each convolution that reads the picture.
    """
    net = Colours()
    op = net.op
    del op.nodes[:], op.constants[:]
    net.inputs["orig_target_sizes"] = (INT64, 2)
    darkest = []
    for kernel, stride in stem or ():
        first_pixel = np.eye(1, 3 * kernel**2).reshape(1, 3, kernel, kernel)
        darkest.append(op("Conv", "images", first_pixel, strides=[stride] * 2))
    darkest = [op("ReduceMin", each, axes=[1, 2, 3]) for each in darkest or ["images"]]
    error = op("Abs", op("Sub", op("Reshape", op("Min", *darkest), [-1, 1]), float(black)))
    score = op("Mul", op("Sigmoid", op("Mul", op("Sub", float(tolerance), error), 30.0)), 0.9)
    op("Mul", score, np.eye(1, 300), output="scores")
    op("Cast", op("Mul", "scores", 0.0), to=INT64, output="labels")
    sizes = op("Unsqueeze", op("Tile", op("Cast", "orig_target_sizes", to=FLOAT), [1, 2]), [1])
    op("Mul", sizes, np.tile(box, (1, 300, 1)), output="boxes")
    outputs = {"labels": (INT64, 300), "boxes": (FLOAT, 300, 4), "scores": (FLOAT, 300)}
    return net.save(path, outputs, {"task": "detect"})


@pytest.mark.parametrize("head", SILENT)
def test_a_model_that_tells_nothing_is_refused_until_both_are_given(path, head):
    SILENT[head](path, metadata={})
    for half in ({}, {"mean": 0.5}, {"std": 0.5}):
        with pytest.raises(ModelError, match=ASKS):
            Detector(path, device="cpu", head=head, **half)
    assert values_for(path, head=head, mean=0.5, std=0.25) == ((0.5,) * 3, (0.25,) * 3)


def test_std_alone_gives_a_range_only_where_the_head_has_no_mean(path):
    task_models.colour_depth(path, metadata={})
    assert values_for(path, head="depth", std=1) == ((0,) * 3, (1,) * 3)
    with pytest.raises(ModelError, match=ASKS):
        Detector(colour_classifier(path, metadata={}), device="cpu", std=1)


def test_the_listed_values_are_accepted_and_mean_what_they_say(path):
    with pytest.raises(ModelError) as refusal:
        Detector(colour_classifier(path, metadata={}), device="cpu")
    black_and_white = Frame.from_array(np.uint8([[0, 255]]))
    ranges = []
    for mean, std in re.findall(r"mean:=(\S+) std:=(\S+)", str(refusal.value)):
        settings = Settings.parse({"mean": mean, "std": std})
        steps = Preprocessing(size=(2, 1), mean=settings.mean, std=settings.std)
        ranges.append(steps.apply(black_and_white)[0, 0])
    np.testing.assert_allclose(ranges, [(0, 1), (-2.118, 2.249), (-1, 1), (0, 255)], atol=1e-3)


def test_a_second_stage_is_told_its_own_options(path):
    options = {"secondary.model": colour_classifier(path, metadata={}), "device": "cpu"}
    detector = colour_yolo(path.with_name("boxes.onnx"))
    with pytest.raises(ModelError, match=r"secondary\.mean and secondary\.std"):
        Detector(detector, **options)
    with Detector(detector, **options, **{"secondary.mean": 0, "secondary.std": 1}) as both:
        assert both.detect(PICTURE).secondary_ids.tolist() == [0]


def test_the_metadata_tells_it_and_the_options_win(path):
    stored = {"mean": "[0.485, 0.456, 0.406]", "std": "0.229,0.224,0.225"}
    task_models.colour_labels(path, metadata=stored)
    assert values_for(path, head="semantic") == (IMAGENET_MEAN, IMAGENET_STD)
    assert values_for(path, head="semantic", **UNIT) == ((0,) * 3, (1,) * 3)


@pytest.mark.parametrize(
    "stored",
    [{"mean": "127.5", "std": "127.5"}, {"mean": "{1: 2}"}, {"task": "image-classification"}],
)
def test_another_exporters_metadata_tells_nothing(path, stored):
    with pytest.raises(ModelError, match=ASKS):
        Detector(colour_classifier(path, metadata=stored), device="cpu", head="classification")


def test_ultralytics_models_and_a_builtins_file_need_no_options(path):
    assert values_for(heads.yolov8(path), head="raw") == ((0,) * 3, (1,) * 3)
    cached = colour_classifier(path.with_name("resnet-50-32x32-34c2154c-v2.onnx"), metadata={})
    assert values_for(cached) == (IMAGENET_MEAN, IMAGENET_STD)


def test_rtdetrs_backbone_tells_it_though_the_photos_show_nothing(path):
    detr_like(path, black=9, stem=[(3, 2)])
    assert values_for(path) == ((0,) * 3, (1,) * 3)


def test_a_transformer_with_rtdetrs_tensors_is_refused_where_several_inputs_work(path):
    detr_like(path, black=-1, stem=[(3, 2), (16, 16)], tolerance=1.1)
    with pytest.raises(ModelError, match=ASKS):
        Detector(path, device="cpu")
    with Detector(path, device="cpu", **IMAGENET) as detector:
        assert detector.model.preprocessing.mean == IMAGENET_MEAN


@pytest.mark.parametrize(
    ("black", "mean"), [(-2.1, IMAGENET_MEAN), (-1, (0.5,) * 3), (0, (0,) * 3)]
)
def test_a_clear_trial_chooses_and_the_log_says_so(path, caplog, black, mean):
    caplog.set_level(logging.INFO)
    with Detector(detr_like(path, black=black), device="cpu") as detector:
        assert detector.model.preprocessing.mean == mean
        assert len(detector.detect(PICTURE)) == 1
    assert re.search(rf"gets mean:={mean[0]}\S* std:=\S+, according to a trial", caplog.text)


@pytest.mark.parametrize(
    ("options", "finding"),
    [
        ({"black": 9}, "finds nothing"),
        ({"black": -2.1, "box": [0.8, 0.8, 0.9, 0.9]}, "do not show it clearly"),
    ],
)
def test_a_trial_that_finds_nothing_real_chooses_nothing(path, options, finding):
    with pytest.raises(ModelError, match=finding):
        Detector(detr_like(path, **options), device="cpu")


def test_a_yolo_behind_a_list_of_boxes_must_find_something(path):
    proto = onnx.load(heads.efficient_nms(path))
    (last,) = (node for node in proto.graph.node if "det_scores" in node.output)
    last.CopyFrom(helper.make_node("Sub", ["fresh", "fresh"], ["det_scores"]))
    onnx.save(proto, path)
    with pytest.raises(ModelError, match=ASKS):
        Detector(path, device="cpu")
    assert values_for(path, **UNIT) == ((0,) * 3, (1,) * 3)


def test_a_real_yolo_is_confirmed_once(samples, path, monkeypatch):
    source = exports.sample_model(samples, "yolov8n")
    export = exports.Export(source, batch=1, size=(640, 640), classes=80, anchors=8400)
    exports.boxes_and_scores(export, path)
    runs = []
    run_once = CpuRunner._run_once
    monkeypatch.setattr(CpuRunner, "_run_once", lambda *args: runs.append(1) or run_once(*args))
    assert values_for(path) == ((0,) * 3, (1,) * 3)
    first = len(runs)
    assert values_for(path) == ((0,) * 3, (1,) * 3)
    assert len(runs) - first == first - 4


@pytest.mark.parametrize(("mean", "std"), [(IMAGENET_MEAN, IMAGENET_STD), ((0.5,) * 3, (0.5,) * 3)])
def test_a_real_yolo_that_takes_other_values_does_not_get_0_to_1(samples, path, mean, std):
    source = exports.sample_model(samples, "yolov8n")
    export = exports.Export(source, batch=1, size=(640, 640), classes=80, anchors=8400)
    scaled = export.before("Mul", export.take(FLOAT, 1, 3, 640, 640), np.reshape(std, (3, 1, 1)))
    export.before("Add", scaled, np.reshape(mean, (3, 1, 1)), output=export.image)
    with pytest.raises(ModelError, match=ASKS):
        Detector(exports.boxes_and_scores(export, path), device="cpu")


def test_a_cache_that_cannot_be_written_does_not_stop_a_trial(path):
    path.with_name("file").touch()
    assert values_for(heads.efficient_nms(path), cache_dir=path.with_name("file"))[1] == (1,) * 3


def test_deeplab_is_refused_and_then_right(samples, path):
    model = task_models.sample_model(samples, path.parent, "deeplabv3-mnv2-voc")
    with pytest.raises(ModelError, match=ASKS):
        Detector(model, device="cpu", head="semantic")
    with Detector(model, device="cpu", head="semantic", mean=0.5, std=0.5) as detector:
        assert (detector.detect(cv2.imread(str(PHOTOS / "cat.jpg"))).labels == 8).mean() > 0.8


def test_inspect_describes_a_model_that_would_be_refused(path, capsys):
    task_models.colour_labels(path, metadata={})
    assert main(["inspect", str(path), "--head=semantic", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["head"] == "semantic" and report["preprocessing"]["mean"] is None
    assert re.search(ASKS, report["warnings"][0])
    main(["inspect", str(path), "--head=semantic"])
    shown = capsys.readouterr().out
    assert "mean and std are unknown" in shown
    assert len(re.findall(r"^ +mean:=", shown, re.MULTILINE)) == 4


def engines(path):
    return sorted(path.parent.glob("trt_infer_ros/engines/*.engine"))


def test_nothing_is_built_for_a_model_that_is_refused(jetson, path):
    jetson()
    with pytest.raises(ModelError, match=ASKS):
        Detector(colour_classifier(path, metadata={}), device="gpu")
    assert not engines(path)


def test_an_engine_keeps_what_the_trial_chose(jetson, path):
    jetson()
    assert values_for(detr_like(path, black=-2.1), device="gpu")[0] == IMAGENET_MEAN
    (engine,) = engines(path)
    assert Plan.read(engine).record["preprocessing"] == IMAGENET
    assert values_for(engine, device="gpu")[0] == IMAGENET_MEAN


def test_an_engine_that_was_built_with_a_guess_opens_once_it_is_told(jetson, path, monkeypatch):
    jetson()
    colour_classifier(path, metadata={})
    with monkeypatch.context() as guessing:
        guessing.setattr("trt_infer_ros.models.normalisation._is_given", lambda *_: True)
        Detector(path, device="gpu").close()
    (engine,) = engines(path)
    with pytest.raises(ModelError, match=ASKS):
        Detector(engine, device="gpu")
    assert values_for(engine, device="gpu", **UNIT) == ((0,) * 3, (1,) * 3)

    monkeypatch.delattr("trt_infer_ros.building.tensorrt.build._build")
    with Detector(path, device="gpu", **UNIT) as detector:
        assert detector.detect(PICTURE)[0].class_id == 0
    assert values_for(detector.facts["engine"], device="gpu") == ((0,) * 3, (1,) * 3)


def test_a_cached_rtdetr_engine_without_that_record_opens(jetson, path, monkeypatch):
    jetson()
    detr_like(path, black=9, stem=[(3, 2)])
    with monkeypatch.context() as silent:
        silent.setattr("trt_infer_ros.models.model.Model.found_options", {})
        with pytest.raises(ModelError, match=ASKS):  # the engine alone shows no backbone
            Detector(path, device="gpu")
    monkeypatch.delattr("trt_infer_ros.building.tensorrt.build._build")
    assert values_for(path, device="gpu") == ((0,) * 3, (1,) * 3)

"""Every task through `Detector` and `trt-infer`, with models whose answers are known."""

import json
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import cv2
import numpy as np
import onnx
import pytest
from onnx import helper
from support import task_models as models
from support.models import assert_finds
from support.task_measures import coco_mask, mask_overlap
from support.task_scene import BLUE, BOXES, PICTURE, RED, on_cpu

import trt_infer_ros
from trt_infer_ros import DepthMap, Detections, Detector, LabelMap, ModelError, SettingsError
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.geometry import fit
from trt_infer_ros.images.region import Region
from trt_infer_ros.models.tasks.masks import with_masks
from trt_infer_ros.models.tasks.tensors import topic_names
from trt_infer_ros.results.oriented import to_source
from trt_infer_ros.tools.evaluate.agreement import Agreement

MODELS = {
    "segment": lambda path: models.colour_objects(path, "segment"),
    "pose": lambda path: models.colour_objects(path, "pose"),
    "obb": lambda path: models.colour_objects(path, "obb"),
    "semantic": lambda path: models.colour_labels(path, metadata={"task": "semantic"}),
    "depth": lambda path: models.colour_depth(path, metadata={"task": "depth"}),
}
both_forms = pytest.mark.parametrize("end_to_end", [False, True])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.fixture(
    params=["cpu", "emulated", pytest.param("gpu", marks=[pytest.mark.gpu, pytest.mark.tensorrt])]
)
def detect(request, tmp_path):
    """`emulated` is the TensorRT backend over a stand-in, with its kernels run by the CPU."""
    options = {"device": "cpu"}
    if request.param != "cpu":
        options = {
            "device": "gpu",
            "precision": "fp32",
            "optimization_level": 0,
            "cache_dir": tmp_path,
        }
    if request.param == "emulated":
        request.getfixturevalue("jetson")(kernels=request.getfixturevalue("cpu_kernels"))

    def detect(model, **more):
        with Detector(model, max_batch=2, **options | more) as detector:
            assert detector.facts.get("postprocess", "gpu") == "gpu" or more.get("head") == "raw"
            return detector.detect_batch([PICTURE[::-1, :200], PICTURE, PICTURE[:9]])[1]

    return detect


@both_forms
def test_masks_have_their_holes(detect, path, end_to_end):
    found = detect(models.colour_objects(path, "segment", end_to_end=end_to_end))
    assert_finds(found, BOXES)
    assert found.masks.shape == (2, 240, 320) and found.keypoints is found.corners is None
    assert min(map(mask_overlap, found.masks, (RED, BLUE))) > 0.97
    assert (found.mask_image != RED + 2 * BLUE).mean() < 0.01
    assert mask_overlap(found[[1]].mask_image == 1, BLUE) > 0.97
    assert Detections.concatenate([found, found[[0]]]).masks[2].sum() == found.masks[0].sum()


@both_forms
def test_keypoints_are_in_the_picture_s_pixels(detect, path, end_to_end):
    found = detect(models.colour_objects(path, "pose", end_to_end=end_to_end), classes=["blue"])
    np.testing.assert_allclose(found.keypoints, [[[160, 144, 0.9], [280, 216, 0.6]]], atol=0.01)
    assert found.masks is found.angles is None


@both_forms
def test_a_positive_angle_is_clockwise_on_screen(detect, path, end_to_end):
    found = detect(models.colour_objects(path, "obb", end_to_end=end_to_end))
    assert_finds(found, BOXES)
    np.testing.assert_allclose(found.angles, [models.ANGLE] * 2, atol=1e-3)
    top_left, top_right = found.corners[0, :2]
    np.testing.assert_allclose(top_right - top_left, [140.4, 76.7], atol=0.1)  # y points down


def test_a_threshold_under_that_of_an_export_s_turned_suppression_is_named(
    samples, tmp_path, caplog
):
    model = models.sample_model(samples, tmp_path, "yolov8n-obb-nms")
    Detector(model, device="cpu", score_threshold=0.1).close()
    assert "the model itself drops boxes that score under 0.25" in caplog.text


def test_undoing_a_stretch_turns_a_box():
    at = fit((200, 100), (100, 100), "stretch")
    boxes, angles = to_source(np.array([[40.0, 45, 60, 55]]), np.radians([45]), at)
    np.testing.assert_allclose(np.degrees(angles), [26.565], atol=0.01)
    assert np.prod(boxes[0, 2:] - boxes[0, :2]) == pytest.approx(2 * 20 * 10)


def test_a_label_map_is_filtered_by_class(detect, path):
    found = detect(MODELS["semantic"](path), classes=[0, 3])
    assert isinstance(found, LabelMap) and found.labels.dtype == np.uint8
    np.testing.assert_array_equal(found.labels, found.unlabelled * RED + 3 * BLUE)


def test_an_argmax_in_floats_gives_classes_though_the_photos_hold_none(detect, path):
    found = detect(models.colour_classes(path), head="semantic")
    np.testing.assert_array_equal(found.labels, RED + 3 * BLUE)
    with pytest.raises(ModelError, match="head:=semantic"):
        on_cpu(path, head="depth")


def test_an_argmax_in_floats_keeps_its_names(path):
    names = "nothing", "red", "green", "blue"
    found = on_cpu(models.colour_classes(path, names=repr(list(names))), head="semantic")
    assert found.names == names and (found.labels == RED + 3 * BLUE).all()


def test_one_channel_is_a_foreground_and_many_classes_take_16_bits(path):
    named = {"task": "semantic", "names": "{0: 'rust'}"}
    found = on_cpu(models.colour_labels(path, classes=1, metadata=named))
    assert found.names == ("background", "rust") and (found.labels == RED).all()
    assert not on_cpu(path, score_threshold=1).labels.any()
    found = on_cpu(models.colour_labels(path, classes=300), head="semantic", resize="crop")
    assert found.labels.dtype == np.uint16 and found.labels[30, 100] == 1
    assert (found.labels[:, :39] == 65535).all() and (found.labels[:, 41:279] < 4).all()


def test_depth_is_metres_only_if_it_is_said_to_be(detect, path):
    found = detect(MODELS["depth"](path))
    assert isinstance(found, DepthMap) and found.is_metric and found.values.shape == (240, 320)
    assert found.values[[30, 70, 200], 100].tolist() == pytest.approx([2, 5, 5], abs=0.01)
    assert not on_cpu(path, head="relative_depth").is_metric
    with pytest.raises(SettingsError, match="have no classes"):
        on_cpu(path, classes=["red"])


@pytest.mark.parametrize("head", ["semantic", "relative_depth"])
def test_a_map_without_a_batch_axis_is_refused(path, head):
    proto = onnx.load(models.colour_labels(path))
    graph = proto.graph
    graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    graph.node.append(helper.make_node("ReduceMax", ["logits"], ["planes"], axes=[0], keepdims=0))
    graph.output[0].CopyFrom(helper.make_tensor_value_info("planes", 1, [4, *models.SIZE]))
    onnx.save(proto, path)
    with pytest.raises(ModelError, match="A map needs a batch axis"):
        on_cpu(path, head=head)


def test_raw_outputs_keep_their_names_and_shapes(detect, path):
    found = detect(models.colour_embedding(path), head="raw")
    assert repr(found) == "Tensors(embedding float32[512], /pool/Mean:0 float32[3, 1, 1])"
    means = cv2.resize(PICTURE, (32, 32)).mean(axis=(0, 1))[::-1] / 255
    np.testing.assert_allclose(found["/pool/Mean:0"].ravel(), means, atol=1e-3)
    names = topic_names(["/pool/Mean:0", "pool.Mean_0", "473", "é"])
    assert list(names) == ["pool_Mean_0", "pool_Mean_0_2", "output_473", "output"]


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (models.colour_labels, "Set head:=semantic, if that is what it is"),
        (models.colour_depth, "head:=semantic or head:=depth or head:=relative_depth"),
        (lambda path: models.colour_embedding(path, second=None), "head:=raw"),
        (
            lambda path: models.colour_embedding(path, length=300, normalised=True, second=None),
            "head:=raw",
        ),
        (models.colour_embedding, "head:=raw"),
    ],
)
def test_without_metadata_the_heads_that_fit_are_named(path, make, advice):
    with pytest.raises(ModelError, match=advice):
        on_cpu(make(path))


def test_a_segmenter_is_known_by_its_shapes_and_a_classifier_by_its_labels(path, tmp_path):
    assert on_cpu(models.colour_objects(path, "segment", metadata={})).masks[0].sum() > 10_000
    (labels := tmp_path / "labels.txt").write_text("".join(f"kind{n}\n" for n in range(256)))
    found = on_cpu(
        models.colour_embedding(path, length=256, second=None), labels=labels, score_threshold=0
    )
    assert found[0].label.startswith("kind")


@pytest.mark.parametrize("task", MODELS)
@pytest.mark.parametrize("turn", [0, 90, 180, 270])
def test_a_turned_region_s_result_lands_in_its_frame(path, task, turn):
    region = Region(
        Frame.from_array(np.pad(PICTURE, [(8, 0), (16, 4), (0, 0)])), 16, 8, 320, 240, turn
    )
    with Detector(MODELS[task](path), device="cpu") as detector:
        wanted, part = detector.detect(PICTURE), detector.detect(region.picture())
        model = detector.model
        found = model.task.merge([(region, part)], model.selection(detector.settings))
    if task == "obb":
        angles = (wanted.angles - np.radians(turn) + np.pi) % (2 * np.pi) - np.pi
        np.testing.assert_allclose(found.angles, angles, atol=1e-4)
        np.testing.assert_allclose(found.corners.mean(1) - [16, 8], wanted.corners.mean(1), atol=1)
    elif task == "pose":
        inside = found.keypoints[..., :2] - [16, 8]
        np.testing.assert_allclose(np.sort(inside, axis=1), wanted.keypoints[..., :2], atol=1)
    else:
        field = {"segment": "mask_image", "semantic": "labels", "depth": "values"}[task]
        image = getattr(found, field)[8:, 16:336]
        assert np.isclose(image, getattr(wanted, field), atol=0.1).mean() > 0.999


@pytest.mark.parametrize("task", MODELS)
def test_each_task_compares_by_its_own_measure(path, task):
    wanted = on_cpu(MODELS[task](path))
    spoilt = {
        "segment": lambda: on_cpu(path, PICTURE * (np.indices((240, 320, 1)).sum(0) % 40 < 16)),
        "pose": lambda: replace(wanted, keypoints=np.add(wanted.keypoints, [20, 0, 0])),
        "obb": lambda: replace(wanted, angles=-wanted.angles),
        "semantic": lambda: LabelMap(wanted.labels * 0),
        "depth": lambda: DepthMap(wanted.values * 1.1),
    }[task]()
    assert Agreement.between([wanted], [on_cpu(path)], task).share == 1
    assert Agreement.between([wanted], [spoilt], task).share == 0


def test_300_masks_on_a_4k_frame_take_little_memory():
    random, at = np.random.default_rng(0), fit((3840, 2160), (640, 640), "letterbox")
    starts = random.uniform(0, 1, (300, 2)) * [3200, 1600]
    boxes = Detections(np.hstack([starts, starts + 500]), np.ones(300), np.zeros(300, int), ["a"])
    weights, prototypes = (random.normal(size=n).astype("f4") for n in ((300, 32), (32, 160, 160)))
    tracemalloc.start()
    image = with_masks(boxes, weights, prototypes, (640, 640), at).mask_image
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert image.max() == 255 and peak < 2 * image.nbytes  # the masks themselves are 300 times it


def test_every_name_at_the_root_is_there():
    assert all(getattr(trt_infer_ros, name).__name__ == name for name in trt_infer_ros.__all__)


@pytest.mark.parametrize("task", [*MODELS, "raw"])
def test_detect_prints_draws_and_saves(path, tmp_path, task):
    cv2.imwrite(str(tmp_path / "a.png"), PICTURE)
    model = MODELS.get(task, models.colour_embedding)(path)
    words = ["detect", "a.png", "--model", model, "--device=cpu", *["--head=raw"] * (task == "raw")]

    def run(*more):
        command = [sys.executable, "-m", "trt_infer_ros", *words, *more]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)

    heading = {"obb": "degrees", "semantic": "% of the", "depth": "metres", "raw": "float32[512]"}
    assert heading.get(task, "red") in run().stdout
    (entry,) = json.loads(run("--json", "--output", "out").stdout)["images"]
    drawn = cv2.imread(str(tmp_path / entry["annotated"]))
    assert (cv2.absdiff(drawn, PICTURE) > 40).mean() > 0.005
    first = entry.get("detections", [{}])[0]
    arrays = np.load(tmp_path / entry["arrays"]) if "arrays" in entry else None
    assert {
        "segment": lambda: mask_overlap(coco_mask(first["mask"]), RED) > 0.97,
        "pose": lambda: first["keypoints"] == [[40, 24, 0.9], [200, 120, 0.6]],
        "obb": lambda: first["angle"] == models.ANGLE and len(first["corners"]) == 4,
        "semantic": lambda: entry["labels"][1]["share"] == (arrays["labels"] == 1).mean() == 0.15,
        "depth": lambda: entry["depth"]["min"] == arrays["depth"].min() == 2,
        "raw": lambda: entry["tensors"]["embedding"]["values"] == arrays["embedding"].tolist(),
    }[task]()

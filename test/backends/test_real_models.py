"""Real models on a real GPU. Each engine takes minutes to build, once: they stay in the cache."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import cache

import cv2
import pytest
from support import expected
from support.task_models import sample_model

from trt_infer_ros import Detector
from trt_infer_ros.errors import ModelError
from trt_infer_ros.storage import default_cache_dir
from trt_infer_ros.tools.evaluate.agreement import Agreement

pytestmark = [pytest.mark.gpu, pytest.mark.tensorrt]

DETR = pytest.param("detr-resnet-50", marks=pytest.mark.hub)
FEW_BOXES = 5
BATCH = {"yolo11n": 8, "detr-resnet-50": 4}


def pictures(samples):
    photos = list(expected.photos(samples).values())
    return photos + [cv2.resize(photo, (1920, 1080)) for photo in photos[:4]]


@cache
def on_cpu(samples, name):
    with Detector(expected.model_setting(samples, name), device="cpu") as detector:
        return detector.detect_batch(pictures(samples))


def on_gpu(samples, name, **options):
    usual = {"device": "gpu", "optimization_level": 0, "max_batch": BATCH[name]}
    with Detector(**usual | {"model": expected.model_setting(samples, name)} | options) as detector:
        return detector.detect_batch(pictures(samples)), detector.facts


def worst_overlap(samples, name, results):
    pairs = zip(on_cpu(samples, name), results, strict=True)
    return min(expected.worst_overlap(*pair, threshold=expected.THRESHOLDS[name]) for pair in pairs)


@pytest.mark.parametrize("name", ["yolo11n", DETR])
def test_fp16_gives_the_cpu_s_boxes_from_mapped_and_pinned_memory(samples, name, record_property):
    mapped, facts = on_gpu(samples, name, memory="mapped")
    pinned, _ = on_gpu(samples, name, memory="pinned")
    assert [list(each) for each in mapped] == [list(each) for each in pinned]
    assert [facts[key] for key in ("precision", "launch", "postprocess")] == [
        "fp16",
        "graph",
        "gpu",
    ]
    agreement = Agreement.between(on_cpu(samples, name), mapped, "detect")
    record_property(
        "agreement", f"{agreement}; worst IoU {worst_overlap(samples, name, mapped):.3f}"
    )
    assert agreement.share > 0.95
    if name == "yolo11n":
        assert worst_overlap(samples, name, mapped) >= 0.9


def test_a_prebuilt_plan_without_metadata(samples):
    plan = samples / "models/yolo11n-fp16-batch1to8-sm90-trt8.6.plan"
    try:
        results, facts = on_gpu(samples, "yolo11n", model=plan, max_batch=5)
    except ModelError as error:
        pytest.skip(f"the sample plan is for TensorRT 8.6 on sm_90: {error}")
    mapped, _ = on_gpu(samples, "yolo11n", model=plan, max_batch=5, memory="mapped")
    assert [list(each) for each in mapped] == [list(each) for each in results]
    assert (facts["launch"], facts["memory"]) == ("graph", "pinned")
    named = [replace(each, names=on_cpu(samples, "yolo11n")[0].names) for each in results]
    assert worst_overlap(samples, "yolo11n", named) >= 0.9
    assert Agreement.between(on_cpu(samples, "yolo11n"), results, "detect").share == 1


def build(**options):
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
    command = [sys.executable, "-m", "trt_infer_ros", "build", "--json", *flags]
    (report,) = json.loads(subprocess.check_output(command))["engines"]
    return report


def confident_boxes_kept(detector, wanted, photos):
    selection = detector.model.selection(detector.settings)
    confident = [detector.model.task.confident(each, selection) for each in wanted]
    return Agreement.between(confident, detector.detect_batch(photos), "detect")


@pytest.mark.parametrize("name", ["yolov8n", "yolox_nano", DETR])
def test_an_int8_engine_keeps_what_its_simulation_keeps(
    samples, tmp_path, name, gpu_as_dla, record_property
):
    """The engine has a DLA's graph, scales and FP16 layers. Every second photo calibrates it."""
    files = sorted((samples / "coco/images").iterdir())
    photos = [cv2.imread(str(file)) for file in files[1::2]]
    model = samples / "models/yolox_nano.onnx" if name == "yolox_nano" else name
    model = sample_model(samples, tmp_path, name) if name == "yolov8n" else model
    options = {"precision": "int8", "optimization_level": 0}
    options["cache_dir"] = default_cache_dir() / "gpu_as_dla"
    if model != name:
        (tmp_path / "seen").mkdir()
        for file in files[::2]:
            shutil.copy(file, tmp_path / "seen")
        options["calibration"] = tmp_path / "seen"
    with Detector(model, device="cpu") as fp32:
        wanted = fp32.detect_batch(photos)
    with Detector(model, device="cpu", **options) as simulation:
        simulated = confident_boxes_kept(simulation, wanted, photos)
        simulation_s_boxes = simulation.detect_batch(photos)
    with Detector(model, device="dla:0", **options) as engine:
        real = confident_boxes_kept(engine, wanted, photos)
        same = confident_boxes_kept(engine, simulation_s_boxes, photos)
    record_property("kept", f"simulation: {simulated}; engine: {real}; of each other: {same}")
    assert (engine.facts["device"], engine.facts["precision"]) == ("dla:0", "int8")
    assert abs(real.matched - simulated.matched) <= FEW_BOXES and real.share >= 0.9
    assert same.reference_boxes - same.matched <= FEW_BOXES


def test_build_holds_a_gpu_s_int8_to_the_floor(samples, tmp_path, record_property):
    options = {"model": sample_model(samples, tmp_path, "yolov8n"), "device": "gpu"}
    report = build(**options, calibration=samples / "coco/images", optimization_level=0)
    record_property("build", report)
    assert report["passed"] and report["confident"]["share"] >= 0.95
    assert report["int8_layers"] > 40 and report["confident"]["frames"] == 10


def test_a_segmenter_builds_in_int8_although_its_masks_end_in_an_fp16_silu(samples, tmp_path):
    options = {"model": sample_model(samples, tmp_path, "yolov8n-seg"), "device": "gpu"}
    options |= {"calibration": samples / "coco/images", "optimization_level": 0}
    report = build(**options, min_agreement=0)
    assert report["int8_layers"] > 40 and report["confident"]["share"] > 0.85


def test_the_cut_yolo_gives_the_uncut_one_s_boxes(samples, gpu_as_dla, record_property):
    options = {"device": "dla:0", "max_batch": 1, "cache_dir": default_cache_dir() / "gpu_as_dla"}
    results, facts = on_gpu(samples, "yolo11n", **options)
    assert facts["postprocess"] == "gpu"
    record_property("worst IoU", worst_overlap(samples, "yolo11n", results))
    assert worst_overlap(samples, "yolo11n", results) >= 0.95
    assert list(map(len, results)) == list(map(len, on_cpu(samples, "yolo11n")))

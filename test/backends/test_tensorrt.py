"""Real TensorRT on a real GPU, with tiny networks that build in seconds."""

import subprocess
import sys
import threading

import onnx
import pytest
from dla.graphs import yolo
from onnx import helper
from support.encodings import encode
from support.models import assert_finds, colour_classifier, colour_detr, colour_yolo, scene

from trt_infer_ros import Detector
from trt_infer_ros.backends import open_runner
from trt_infer_ros.errors import ModelError
from trt_infer_ros.images.files import PHOTOS, read_picture
from trt_infer_ros.results.detections import count_matches
from trt_infer_ros.settings import Device, Settings

pytestmark = [pytest.mark.gpu, pytest.mark.tensorrt]

SHAPES = [(1920, 1080, "bgr8"), (641, 479, "rgba8"), (427, 640, "rgb8"), (2048, 1536, "bgra8")]
BOXES = [{"red": (48 + 48 * n, 48, 288, 192), "blue": (288, 240, 384, 384)} for n in range(4)]
FRAMES = [
    encode(scene(w, h, **b), e, padding=3) for (w, h, e), b in zip(SHAPES, BOXES, strict=True)
]
QUICK = {"device": "gpu", "optimization_level": 0, "max_batch": 3, "precision": "fp32"}


def check(detector):
    """Every batch size, back and forth through both slots, against the CPU."""
    with Detector(detector.settings.model, device="cpu") as cpu:
        wanted = [{each.label: each.box for each in found} for found in cpu.detect_batch(FRAMES)]
    assert all(len(boxes) == 2 for boxes in wanted)
    for count in (4, 1, 3, 2, 1, 4):
        found = detector.detect_batch(FRAMES[-count:])
        for each, boxes in zip(found, wanted[-count:], strict=True):
            assert_finds(each, boxes, within=0.01)


@pytest.mark.parametrize(
    "options",
    [
        {"memory": "mapped"},
        {"memory": "pinned"},
        {"memory": "pageable", "wait": "spin"},
        {"cuda_graph": False, "wait": "sleep"},
        {"gpu_stages": False},
        {"gpu_stages": False, "memory": "mapped"},
    ],
    ids=str,
)
def test_every_path_gives_the_cpu_s_boxes(colour_model, options):
    with Detector(colour_model, **QUICK, **options) as detector:
        check(detector)
    assert detector.facts["launch"] == ("graph" if options.get("cuda_graph", True) else "enqueue")
    assert detector.facts["postprocess"] == ("gpu" if options.get("gpu_stages", True) else "cpu")
    assert min(detector.stage_ms[stage] for stage in ("preprocess", "inference", "download")) > 0
    assert (detector.stage_ms["upload"] == 0) == (detector.facts["memory"] == "mapped")


def test_a_detr_head(tmp_path):
    with Detector(colour_detr(tmp_path / "detr.onnx"), **QUICK) as detector:
        check(detector)


def test_a_layer_normalisation_in_steps_survives_fp16(tmp_path):
    model = colour_classifier(tmp_path / "normed.onnx", normalised=True)
    with Detector(model, **QUICK | {"precision": "fp16", "max_batch": 1}) as detector:
        best = detector.detect(scene(32, 32, green=(0, 0, 32, 32)))[0]
    assert (best.class_id, best.score) == (1, pytest.approx(0.92, abs=0.02))


def test_a_new_size_or_threshold_captures_no_graph(colour_model):
    settings = Settings.parse({"model": colour_model, **QUICK})
    with open_runner(settings, Device("gpu")) as runner:
        graphs = [dict(batch.graphs) for batch in runner.batches]
        for frame, (threshold, count) in zip(
            FRAMES * 2, [(0.5, 2), (0.8, 1), (0.95, 0)] * 3, strict=False
        ):
            selection = runner.model.selection(settings.updated({"score_threshold": threshold}))
            assert len(runner.run([frame], selection).results()[0]) == count
        assert [batch.graphs for batch in runner.batches] == graphs
        assert [sorted(each) for each in graphs] == [[1, 2, 3]] * 2
        assert sum(runner.layer_ms(2, runs=2).values()) > 0


def test_an_engine_that_cannot_be_captured_still_runs(tmp_path):
    """NonZero's size depends on the data, so TensorRT synchronises in the middle of the engine."""
    proto = onnx.load(colour_yolo(tmp_path / "model.onnx"))
    proto.graph.node[-1].output[0] = "plain"
    proto.graph.node.extend(
        [
            helper.make_node("NonZero", ["plain"], ["where"]),
            helper.make_node("Cast", ["where"], ["indices"], to=onnx.TensorProto.FLOAT),
            helper.make_node("ReduceMin", ["indices"], ["zero"], keepdims=0),
            helper.make_node("Add", ["plain", "zero"], ["output0"]),
        ]
    )
    onnx.save(proto, tmp_path / "model.onnx")
    with Detector(tmp_path / "model.onnx", **QUICK | {"max_batch": 1}) as detector:
        assert detector.facts["launch"] == "enqueue"
        check(detector)


def test_a_truncated_plan_is_refused(colour_model, tmp_path):
    with Detector(colour_model, **QUICK) as detector, open(detector.facts["engine"], "rb") as file:
        (tmp_path / "cut.engine").write_bytes(file.read()[:-1000])
    with pytest.raises(ModelError, match="Give the ONNX file"):
        Detector(tmp_path / "cut.engine", device="gpu")


def test_any_thread_may_call_it_and_an_unclosed_one_exits_cleanly(colour_model):
    with Detector(colour_model, **QUICK) as detector:
        found = []
        threads = [
            threading.Thread(target=lambda: found.append(detector.detect(FRAMES[0])))
            for _ in range(4)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert [len(each) for each in found] == [2] * 4
    program = (
        f"from trt_infer_ros import Detector; kept = Detector({str(colour_model)!r}, **{QUICK})"
    )
    assert subprocess.run([sys.executable, "-c", program], timeout=120).returncode == 0


def test_an_int8_build_for_the_gpu(tmp_path):
    onnx.save(yolo(), tmp_path / "model.onnx")
    options = {"score_threshold": 0.01, "iou_threshold": 1, "optimization_level": 0}
    photo = read_picture(PHOTOS / "coffee.jpg")
    with Detector(tmp_path / "model.onnx", device="cpu", **options) as cpu:
        wanted = cpu.detect(photo)
    with Detector(tmp_path / "model.onnx", device="gpu", calibration=PHOTOS, **options) as gpu:
        found = gpu.detect(photo)
    assert gpu.facts["precision"] == "int8" and gpu.facts["int8_layers"] > 0
    assert count_matches(wanted, found, 0.95) > 0.9 * len(wanted) > 50


def test_the_dla_s_int8_build_runs_on_real_tensorrt(gpu_as_dla, tmp_path):
    onnx.save(yolo(), tmp_path / "model.onnx")
    options = {"score_threshold": 0.01, "iou_threshold": 1, "optimization_level": 0}
    photo = read_picture(PHOTOS / "coffee.jpg")
    with Detector(tmp_path / "model.onnx", device="cpu", **options) as cpu:
        wanted = cpu.detect(photo)
    settings = Settings.parse(
        {
            "model": tmp_path / "model.onnx",
            "calibration": PHOTOS,
            "memory": "mapped",
            "cache_dir": tmp_path,
            **options,
        }
    )
    with open_runner(settings, Device("dla")) as runner:
        (found,) = runner.run([encode(photo, "bgr8")], runner.model.selection(settings)).results()
        assert (runner.engine.input.dtype.name, runner.engine.input.block) == ("int8", 4)
        assert {view.block for view in runner.engine.outputs.values()} == {16}
        assert (runner.facts["bindings"], runner.facts["postprocess"]) == ("zero-copy", "gpu")
    assert count_matches(wanted, found, 0.95) > 0.9 * len(wanted) > 50


@pytest.mark.parametrize(
    ("memory", "ways"),
    [("auto", ("dma", "in place")), ("mapped", ("in place",)), ("pinned", ("dma",))],
)
def test_allocated_arrays_give_the_boxes_of_ordinary_ones(colour_model, memory, ways):
    with Detector(colour_model, memory=memory, **QUICK) as detector:
        assert detector.facts["shared_frames"].startswith(ways)
        pictures = [scene(w, h, **boxes) for (w, h, _), boxes in zip(SHAPES, BOXES, strict=True)]
        arrays = [detector.allocate(w, h, "bgr8") for w, h, _ in SHAPES]
        for array, picture in zip(arrays, pictures, strict=True):
            array[:] = picture
            assert detector.frame(array).device_address
        wanted = [{each.label: each.box for each in detector.detect(one)} for one in pictures]
        for found, boxes in zip(detector.detect_batch(arrays * 3), wanted * 3, strict=True):
            assert_finds(found, boxes, within=0.01)
    assert (arrays[0] == pictures[0]).all()  # it outlives its detector

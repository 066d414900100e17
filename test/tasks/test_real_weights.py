"""The samples' models: every export on the CPU, and the plans on the GPU."""

import cv2
import numpy as np
import pytest
from support import task_measures as measures
from support.expected import photos
from support.task_models import sample_model

from trt_infer_ros import Detector, ModelError
from trt_infer_ros.building.dla.predict import predict
from trt_infer_ros.building.dla.rewrite import rewrite_for_dla
from trt_infer_ros.models.onnx_file import load_onnx

ON_GPU = [pytest.mark.gpu, pytest.mark.tensorrt]
PLAN = pytest.param("plan", marks=ON_GPU)
FORMS = ["", "-dynamic", "-nms", "cut", PLAN]
EXPORTS = pytest.mark.parametrize("export", FORMS)


@pytest.fixture
def load(samples, tmp_path, export, monkeypatch):
    def load(name, **options):
        if export == "fp32":
            monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
            options |= {"device": "gpu", "precision": "fp32", "optimization_level": 0}
            return Detector(sample_model(samples, tmp_path, name), **options)
        if export == "plan":
            detector = Detector(sample_model(samples, tmp_path, name, plan=True), **options)
            assert (detector.facts["postprocess"], detector.facts["launch"]) == ("gpu", "graph")
            return detector
        path = sample_model(samples, tmp_path, name + export.replace("cut", ""))
        if export == "cut":
            proto = load_onnx(path)
            shape = tuple(dim.dim_value for dim in proto.graph.input[0].type.tensor_type.shape.dim)
            cut = rewrite_for_dla(proto, shape, cut_head=True).model
            # YOLO11's attention runs on the GPU, between two subgraphs.
            assert len(predict(cut, int8=True).subgraphs) == (2 if "yolo11" in name else 1)
            path.write_bytes(cut.SerializeToString())
        detector = Detector(path, device="cpu", **options)
        assert detector.model.head.name.endswith("_maps") == (export == "cut")
        return detector

    return load


@EXPORTS
def test_masks(samples, load, export, record_property):
    overlaps = []
    with load("yolov8n-seg") as detector:
        for photo, objects in measures.pictures(samples, "yolov8n-seg"):
            found = detector.detect(photo)
            for each in (each for each in objects if each["score"] > measures.CLEAR):
                mask = found.masks[measures.twin(each, found.boxes)]
                overlaps.append(measures.mask_overlap(mask, measures.coco_mask(each["mask_rle"])))
    record_property("median IoU", float(np.median(overlaps)))
    assert len(overlaps) > 50 and np.median(overlaps) >= 0.97 and np.percentile(overlaps, 10) > 0.9


@pytest.mark.parametrize("export", [*FORMS, pytest.param("fp32", marks=ON_GPU)])
def test_pose(samples, load, export, record_property):
    errors = []
    with load("yolo11n-pose") as detector:
        for photo, objects in measures.pictures(samples, "yolo11n-pose"):
            found = detector.detect(photo)
            for each in (each for each in objects if each["score"] > measures.CLEAR):
                points = found.keypoints[measures.twin(each, found.boxes)]
                errors.append(np.abs(points - each["keypoints"]).max())
    record_property("pixels", sorted(map(float, errors)))
    # In FP16, a neighbouring anchor can win the suppression.
    assert len(errors) > 15 and np.percentile(errors, 80 if export == "plan" else 100) <= 1


@EXPORTS
def test_oriented_boxes(samples, load, export, record_property):
    with load("yolov8n-obb", max_detections=1000) as detector:
        for photo, objects in measures.pictures(samples, "yolov8n-obb"):
            found = detector.detect(photo)
            rows = [(*each.cxcywh, angle) for each, angle in zip(found, found.angles, strict=True)]
            wanted = [each["cx_cy_w_h_angle"] for each in objects][
                : 300 if export == "-nms" else None
            ]
            share = measures.share_of_turned_boxes(wanted, rows)
            record_property("matched", float(share))
            assert share >= 0.95 and len(found) <= 1.05 * len(wanted)


@pytest.mark.parametrize("export", ["", "-lowres", "-argmax", PLAN])
def test_label_maps(samples, load, tmp_path, export, record_property):
    full = sample_model(samples, tmp_path, "deeplabv3-mnv2-voc")
    options = measures.DEEPLAB | {"labels": samples / "models/voc21.txt"}
    with load("deeplabv3-mnv2-voc", **options) as detector:
        pairs = [
            (detector.detect(photo).labels, measures.plain_labels(full, photo))
            for photo in list(photos(samples).values())[:6]
        ]
    shares = [float((found == wanted).mean()) for found, wanted in pairs]
    record_property("agreeing", shares)
    assert min(shares) >= 0.99 and max((wanted > 0).mean() for _, wanted in pairs) > 0.1


@pytest.mark.parametrize("export", ["", PLAN])
def test_depth(samples, load, tmp_path, export, record_property):
    reference = sample_model(samples, tmp_path, "fastdepth-224")
    with load("fastdepth-224", head="depth", std=1) as detector:
        for name in ("desk1", "dining1"):
            photo = cv2.imread(str(samples / f"rgbd/{name}.color.jpg"))
            errors = detector.detect(photo).values / measures.plain_depth(reference, photo) - 1
            record_property("within 1%", float((np.abs(errors) <= 0.01).mean()))
            assert (np.abs(errors) <= 0.01).mean() >= 0.99


@pytest.mark.parametrize("plan", [False, pytest.param(True, marks=ON_GPU)])
def test_raw_outputs(samples, tmp_path, plan):
    photo = cv2.imread(str(samples / "rgbd/desk1.color.jpg"))
    (wanted,) = measures.plain_outputs(sample_model(samples, tmp_path, "fastdepth-224"), photo)
    path = sample_model(samples, tmp_path, "fastdepth-224", plan=plan)
    with Detector(path, head="raw", std=1, device="gpu" if plan else "cpu") as detector:
        first, _ = detector.detect_batch([photo, photo[::-1]])
    assert list(first) == ["depth"]
    np.testing.assert_allclose(first["depth"], wanted[0], rtol=0.03 if plan else 1e-4)


@pytest.mark.parametrize(
    ("name", "head"),
    [
        ("yolo11n-pose", "yolov8_pose"),
        ("yolo11n-pose-nms", "yolo26_pose"),
        ("yolov8n-obb", "yolov8_obb"),
        ("yolov8n-seg-nms", "yolo26_seg"),
        ("deeplabv3-mnv2-voc-argmax", "semantic"),
    ],
)
def test_without_metadata_the_head_is_named(samples, tmp_path, name, head):
    proto = load_onnx(path := sample_model(samples, tmp_path, name))
    del proto.metadata_props[:]
    path.write_bytes(proto.SerializeToString())
    with pytest.raises(ModelError, match=f"head:={head}"):
        Detector(path, device="cpu")
    with Detector(path, device="cpu", head=head, std=1) as detector:
        assert detector.model.head.name == head


@pytest.mark.gpu
@pytest.mark.tensorrt
def test_a_cut_segmenter_in_the_dla_s_formats(samples, tmp_path, gpu_as_dla):
    path, photo = (
        sample_model(samples, tmp_path, "yolov8n-seg"),
        next(iter(photos(samples).values())),
    )
    options = {"device": "dla:0", "cache_dir": tmp_path, "optimization_level": 0, "max_batch": 1}
    with Detector(path, **options) as cut, Detector(path, device="cpu") as cpu:
        assert (cut.model.head.name, cut.facts["postprocess"]) == ("yolov8_seg_maps", "gpu")
        wanted, _, matched = cpu.model.task.compare(cpu.detect(photo), cut.detect(photo))
    assert matched >= 0.8 * wanted > 0

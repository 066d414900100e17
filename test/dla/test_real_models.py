import json

import numpy as np
import pytest
from dla.cuts import same_detections
from dla.graphs import run

from trt_infer_ros.building.dla.predict import predict
from trt_infer_ros.building.dla.rewrite import rewrite_for_dla
from trt_infer_ros.building.dla.rewrites.static import make_static
from trt_infer_ros.images.files import read_picture
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.listing import list_pictures
from trt_infer_ros.models.model import Model
from trt_infer_ros.models.onnx_file import load_onnx, read_signature
from trt_infer_ros.models.source import locate_model
from trt_infer_ros.settings import Settings
from trt_infer_ros.tools.cli.main import main

SHAPE = (1, 3, 640, 640)


def detect(proto, frame):
    signature, settings = read_signature(proto), Settings()
    model = Model.describe(signature, settings)
    values = run(proto, model.preprocessing.apply(frame)[np.newaxis])
    outputs = {tensor.name: each[0] for tensor, each in zip(signature.outputs, values, strict=True)}
    geometry = model.preprocessing.geometry(frame)
    return model.postprocess(outputs, geometry, model.selection(settings))


def test_yolo11n_keeps_its_detections_in_two_subgraphs(samples):
    proto = load_onnx(samples / "models/yolo11n.onnx")
    rewritten = rewrite_for_dla(proto, SHAPE, cut_head=True).model
    prediction = predict(rewritten, int8=True)
    assert [each.convolutions for each in prediction.subgraphs] == [35, 52]
    assert prediction.dla_share > 0.95
    assert all("/attn/" in node.name for node in prediction.nodes if node.device == "gpu")

    boxes = 0
    for path in list_pictures(samples / "coco/images")[:4]:
        frame = Frame.from_array(read_picture(path))
        old, new = detect(proto, frame), detect(rewritten, frame)
        np.testing.assert_array_equal(new.class_ids, old.class_ids)
        np.testing.assert_allclose(new.boxes, old.boxes, atol=0.01)
        np.testing.assert_allclose(new.scores, old.scores, atol=1e-4)
        boxes += len(old.boxes)
    assert boxes >= 4


def test_yolo11n_splits_where_a_published_build_log_does(samples):
    # github.com/ultralytics/ultralytics/issues/23488 is of a YOLO with the same attention block.
    static = make_static(load_onnx(samples / "models/yolo11n.onnx"), SHAPE)
    subgraphs = predict(static, int8=False, pin_islands=False).subgraphs
    assert [(each.nodes[0], each.nodes[-1]) for each in subgraphs[:2]] == [
        ("/model.0/conv/Conv", "/model.10/m/m.0/attn/qkv/conv/Conv"),
        ("/model.10/m/m.0/attn/Split", "/model.10/m/m.0/attn/Transpose"),
    ]


def test_yolox_nano_is_predicted_to_need_no_hand_over(samples, capsys):
    model = str(samples / "models/yolox_nano.onnx")
    assert main(["inspect", model, "--device", "dla:0", "--precision", "int8", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["head"], report["dla_subgraphs"], report["handovers"]) == ("yolox", 1, [])
    ops = {node["name"]: node["op"] for node in report["nodes"]}
    assert sorted(ops[name] for name in report["sensitive_nodes"]) == ["Concat"] * 3 + ["Conv"] * 9


def test_yolox_nano_keeps_its_detections(samples, tmp_path):
    proto = load_onnx(samples / "models/yolox_nano.onnx")
    cut = rewrite_for_dla(proto, (1, 3, 416, 416), cut_head=True).model
    assert len(same_detections(tmp_path, proto, cut, score_threshold=0.01)) > 3


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "side", "share", "rewrites"),
    [
        ("resnet-50", 224, 1, ["shapes", "pools", "dense"]),
        ("detr-resnet-50", 640, 0.85, ["shapes"]),
    ],
)
def test_a_builtin_has_all_its_convolutions_in_one_subgraph(name, side, share, rewrites):
    proto = load_onnx(locate_model(Settings.parse({"model": name})))
    result = rewrite_for_dla(proto, (1, 3, side, side), cut_head=False)
    prediction = predict(result.model, int8=True)
    assert [change.rewrite for change in result.changes if change.applied] == rewrites
    assert [each.convolutions for each in prediction.subgraphs] == [54]
    assert prediction.dla_share >= share
    assert len(prediction.handovers) == 1

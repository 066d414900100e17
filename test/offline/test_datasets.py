"""Annotations that could be misread without a word."""

import json

import cv2
import pytest
from support.models import scene

from trt_infer_ros.errors import SetupError
from trt_infer_ros.tools.evaluate.coco import score
from trt_infer_ros.tools.evaluate.datasets import read_data_set


def put_picture(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), scene(100, 100))


def coco(root, names=("1.png",), objects=({},), ids=(0, 1, 2)):
    usual = {"image_id": 0, "category_id": 1, "bbox": [0, 0, 50, 50]}
    document = {
        "categories": [{"id": 1, "name": "red"}],
        "images": [{"id": id_, "file_name": name} for id_, name in zip(ids, names, strict=False)],
        "annotations": [usual | each for each in objects],
    }
    (root / "a.json").write_text(json.dumps(document))
    put_picture(root / "1.png")
    return read_data_set(root, root / "a.json")


def yolo(root, line, settings="val: valid/images"):
    put_picture(root / "valid/images/1.png")
    (root / "valid/labels").mkdir()
    (root / "valid/labels/1.txt").write_text(line)
    (root / "data.yaml").write_text(f"{settings}\nnames: [red]\n")
    return read_data_set(root / "data.yaml", root / "data.yaml")


def test_pictures_of_one_name_are_told_apart_by_their_folders(tmp_path):
    put_picture(tmp_path / "images/a/2.png")
    with pytest.raises(SetupError, match=r"1 of the 2 annotated .*'b/2.png'"):
        coco(tmp_path, ["a/2.png", "b/2.png"])
    put_picture(tmp_path / "images/2.png")
    data = coco(tmp_path, ["a/2.png", "2.png"])
    assert [data.id_of(tmp_path / "images" / name) for name in ("a/2.png", "2.png")] == [0, 1]


def test_ids_that_do_not_fit_are_named(tmp_path, caplog):
    with pytest.raises(SetupError, match="the same id"):
        coco(tmp_path, ["1.png", "2.png"], ids=(0, 0))
    with pytest.raises(SetupError, match="category_id 0, which is not listed"):
        coco(tmp_path, objects=[{}, {"category_id": 0}])
    coco(tmp_path, objects=[{}, {"image_id": 5}])
    assert "1 objects are of pictures" in caplog.text


def test_crowds_are_named(command, tmp_path, model, caplog):
    coco(tmp_path, objects=[{}, {"iscrowd": 1}]).check_crowds([1])
    assert "1 of the 2 objects are marked as crowds" in caplog.text
    coco(tmp_path, objects=[{"iscrowd": 1}])
    words = "evaluate", ".", "--annotations=a.json", "--model", model, "--min-ap=0.9"
    assert '"iscrowd" to 0' in command(*words, status=2).stderr


@pytest.mark.parametrize(
    ("points", "note"), [([5, 5, 2] * 3, "an object has 3"), ([0] * 6, "no object has labelled")]
)
def test_keypoints_that_cannot_be_scored_cost_only_their_own_ap(tmp_path, points, note):
    found = {"image_id": 0, "category_id": 1, "bbox": [0, 0, 50, 50], "score": 1}
    data = coco(tmp_path, objects=[{"keypoints": points}])
    figures = score(data, [found | {"keypoints": [5, 5, 1] * 2}], [1])
    assert figures["ap"] == 1 and note in figures["keypoint_note"] and "keypoint_ap" not in figures


def test_yolo_keypoints_are_read_as_ultralytics_reads_them(tmp_path):
    settings = "path:\nval: valid/images\nkpt_shape: [2, 2]"
    (found,) = yolo(tmp_path / "a", "0 .5 .5 .2 .5 .5 .5 -1 -1", settings).document["annotations"]
    assert (found["area"], found["num_keypoints"]) == (pytest.approx(530), 1)
    with pytest.raises(SetupError, match="keypoints are not in fractions"):
        yolo(tmp_path / "b", "0 .5 .5 .2 .5 50 50 60 60", settings)


def test_a_roboflow_set_does_not_take_the_split_of_one_above_it(tmp_path):
    yolo(tmp_path, "0 .1 .1 .2 .2")
    data = yolo(tmp_path / "new", "0 .5 .5 .5 .5", "val: ../valid/images")
    assert data.document["annotations"][0]["bbox"] == [25, 25, 50, 50]

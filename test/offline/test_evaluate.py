"""`trt-infer evaluate`."""

import json

import cv2
import pytest
from support import task_models as models
from support.models import scene

from trt_infer_ros.tools.evaluate.run import int8_costs

BOXES = [{"red": (16, 16, 80, 64), "blue": (96, 40, 144, 112)}, {"green": (8, 8, 56, 100)}, {}]


@pytest.fixture
def words(model):
    return "--model", model, "--json"


def write_pictures(folder):
    folder.mkdir(parents=True)
    for number, boxes in enumerate(BOXES):
        cv2.imwrite(str(folder / f"{number}.png"), scene(160, 120, **boxes))


def write_coco(path, names=("colours", "Blue", "red", "green"), encoding="utf-8"):
    """As Roboflow does: ids from 0, and a parent of all classes."""
    ids = {name.lower(): id_ for id_, name in enumerate(("colours", "blue", "red", "green"))}
    objects = [(n, ids[name], box) for n, boxes in enumerate(BOXES) for name, box in boxes.items()]
    document = {
        "categories": [{"id": id_, "name": name} for id_, name in enumerate(names)],
        "images": [
            {"id": n, "file_name": f"x\\{n}.png", "width": 160, "height": 120} for n in range(3)
        ],
        "annotations": [
            {
                "id": id_,
                "image_id": n,
                "category_id": kind,
                "bbox": [x, y, right - x, bottom - y],
                "segmentation": [],
            }
            for id_, (n, kind, (x, y, right, bottom)) in enumerate(objects)
        ],
    }
    path.write_text(json.dumps(document), encoding)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_perfect_model_scores_1(command, tmp_path, words, encoding):
    write_pictures(tmp_path / "photos")
    write_coco(tmp_path / "a.json", encoding=encoding)
    (run,) = command("evaluate", "photos", "--annotations=a.json", "--min-ap=0.99", *words).json[
        "runs"
    ]
    assert (run["device"], run["precision"], run["ap"], run["ap50"]) == ("cpu", "fp32", 1, 1)
    assert run["best_f1"] == {"f1": 1, "score_threshold": 0.35} and run["latency_ms"] > 0


def test_a_missed_class_fails_the_test_and_a_strange_one_is_named(command, tmp_path, words):
    write_pictures(tmp_path / "photos")
    write_coco(tmp_path / "a.json", ("colours", "navy", "red", "green"))
    flags = "--annotations=a.json", "--class-thresholds=green=0.99", "--min-ap=0.6", "--plot=ap.png"
    done = command("evaluate", "photos", *flags, *words[:2], status=1)
    assert "no class 'navy'" in done.stderr and "among its 'blue'" in done.stderr
    assert "green 0.00, red 1.00" in done.stdout and "AP of 0.500" in done.stderr
    assert cv2.imread(str(tmp_path / "ap.png")).std() > 5


LAYOUTS = {  # the pictures' folder, and the start of data.yaml
    "Ultralytics": ("images/val", "path: /elsewhere\ntrain: images/train\nval: images/val\n"),
    "Roboflow": ("valid/images", "train: ../train/images\nval: ../valid/images\nnc: 3\n"),
    "CVAT": ("images/train", "path: .\ntrain: train.txt\n"),
}


def write_yolo(root, layout, line_end="\n"):
    folder, start = LAYOUTS[layout]
    write_pictures(root / folder)
    (labels := root / folder.replace("images", "labels")).mkdir(parents=True)
    (root / "data.yaml").write_text(f"{start}names: [blue, green, red]\n")
    (root / "train.txt").write_text("".join(f"data/{folder}/{n}.png\n" for n in range(3)))
    for number, boxes in enumerate(BOXES[:2]):
        rows = [
            (
                ("blue", "green", "red").index(name),
                (x + right) / 320,
                (y + bottom) / 240,
                (right - x) / 160,
                (bottom - y) / 120,
            )
            for name, (x, y, right, bottom) in boxes.items()
        ]
        (labels / f"{number}.txt").write_text(
            "".join(" ".join(map(str, row)) + line_end for row in rows)
        )
    return labels


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_yolo_data_set(command, tmp_path, words, layout):
    write_yolo(tmp_path / "set", layout, " \r\n\r\n")
    assert command("evaluate", "set/data.yaml", *words).json["runs"][0]["ap"] == 1


def test_yolo_polygons_and_keypoints(command, tmp_path):
    labels = write_yolo(tmp_path / "set", "Roboflow")
    (labels / "0.txt").unlink()
    left, top, right, bottom = 8 / 160, 8 / 120, 56 / 160, 100 / 120
    with (tmp_path / "set/data.yaml").open("a") as file:
        file.write("kpt_shape: [2, 3]\n")
    for task, key, row in (
        ("segment", "mask_ap", (left, top, right, top, right, bottom, left, bottom)),
        ("pose", "keypoint_ap", (0.2, 0.45, 0.3, bottom - top, left, top, 2, right, bottom, 2)),
    ):
        (labels / "1.txt").write_text(" ".join(map(str, (1, *row))))
        words = "--model", models.colour_objects(tmp_path / f"{task}.onnx", task), "--json"
        assert (
            command("evaluate", "set/valid/images", "--annotations=set/data.yaml", *words).json[
                "runs"
            ][0][key]
            == 1
        )


@pytest.mark.parametrize(
    ("spoil", "annotations", "message"),
    [
        (
            lambda p: (p / "set/valid/labels/0.txt").write_text("1 40 30 20 20"),
            "set/data.yaml",
            "in fractions",
        ),
        (
            lambda p: (p / "set/valid/labels/0.txt").write_text("7 .5 .5 .1 .1"),
            "set/data.yaml",
            "only 3 names",
        ),
        (
            lambda p: (p / "set/valid/images/1.png").unlink(),
            "a.json",
            "1 of the 3 annotated pictures",
        ),
        (
            lambda p: cv2.imwrite(str(p / "set/valid/images/1.png"), scene(120, 160)),
            "a.json",
            "is 120x160",
        ),
        (lambda p: write_coco(p / "a.json", "abcd"), "a.json", "none of the annotated classes"),
        (lambda p: (p / "a.json").write_text("[]"), "a.json", "a list of results"),
        (lambda p: (p / "a.json").write_text('{"images": []}'), "a.json", "it has no 'categories'"),
        (lambda p: None, "absent.json", "cannot read absent.json"),
    ],
)
def test_bad_annotations_are_explained(command, tmp_path, words, spoil, annotations, message):
    write_yolo(tmp_path / "set", "Roboflow")
    write_coco(tmp_path / "a.json")
    spoil(tmp_path)
    assert (
        message
        in command(
            "evaluate", "set/valid/images", "--annotations", annotations, *words[:2], status=2
        ).stderr
    )


def test_without_annotations_it_is_the_agreement_with_fp32(jetson, tmp_path, words, capsys):
    from trt_infer_ros.tools.cli.main import main

    jetson()
    write_pictures(tmp_path / "photos")
    flags = "--device=gpu,dla:0", "--precision=fp32,fp16", f"--cache-dir={tmp_path}"
    assert main(["evaluate", str(tmp_path / "photos"), *map(str, words), *flags]) == 0
    runs = json.loads(capsys.readouterr().out)["runs"]
    assert [(r["device"], r["precision"], r["agreement"]["matched"]) for r in runs] == [
        ("gpu:0", "fp32", 3),
        ("gpu:0", "fp16", 3),
        ("dla:0", "fp16", 3),
    ]


def test_what_int8_costs():
    runs = [("gpu:0", "fp32", 0.452, 3), ("gpu:0", "fp16", 0.451, 2), ("dla:0", "int8", 0.43, 5.5)]
    (sentence,) = int8_costs(
        [dict(zip(("device", "precision", "ap", "latency_ms"), r, strict=True)) for r in runs]
    )
    assert sentence == (
        "INT8 on dla:0 costs 2.1 points of AP against FP16 on gpu:0, "
        "and takes 3.50 ms more a frame."
    )


@pytest.mark.parametrize(
    ("name", "annotations", "prefix", "figures"),
    [
        ("yolov8n", "instances", "", (0.451, 0.588)),
        ("yolov8n-seg", "instances_masks", "mask_", (0.374, 0.547)),
        ("yolo11n-pose", "person_keypoints", "keypoint_", (0.569, 0.931)),
        ("yolox_nano", "instances", "", (0.368, 0.493)),
    ],
)
def test_the_samples_figures_are_reproduced(
    command, samples, tmp_path, name, annotations, prefix, figures, record_property
):
    if name == "yolox_nano":
        names = json.loads((samples / "coco/instances.json").read_text())["categories"]
        (tmp_path / "labels.txt").write_text("".join(f"{each['name']}\n" for each in names))
        model = (
            samples / "models/yolox_nano.onnx",
            "--head=yolox",
            "--iou-threshold=0.65",
            "--labels=labels.txt",
        )
    else:
        model = (models.sample_model(samples, tmp_path, name),)
    flags = "--annotations", samples / f"coco/{annotations}.json", "--json", "--model", *model
    (run,) = command("evaluate", samples / "coco/images", *flags).json["runs"]
    record_property("run", run)
    assert (run[f"{prefix}ap"], run[f"{prefix}ap50"]) == pytest.approx(figures, abs=0.01)


def test_a_video_is_measured_and_an_empty_scene_is_refused(command, tmp_path, words):
    video = cv2.VideoWriter(str(tmp_path / "v.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 9, (160, 120))
    for _ in range(5):
        video.write(scene(160, 120, red=(16, 16, 80, 64)))
    video.release()
    agreement = command("evaluate", "v.avi", *words).json["runs"][0]["agreement"]
    assert (agreement["frames"], agreement["share"]) == (5, 1)
    flags = *words[:2], "--score-threshold=0.99"
    assert "finds nothing" in command("evaluate", "v.avi", *flags, status=2).stderr
    assert "as --annotations" in command("evaluate", "a.json", *flags, status=2).stderr

"""`trt-infer evaluate` on data sets as exporters and people leave them."""

import json
import os
import shutil
import threading
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import task_models
from support.models import scene

from trt_infer_ros.errors import SetupError
from trt_infer_ros.settings import documents
from trt_infer_ros.tools.cli.main import main
from trt_infer_ros.tools.evaluate import coco_data
from trt_infer_ros.tools.evaluate.coco import pycocotools, score
from trt_infer_ros.tools.evaluate.datasets import DataSet, read_data_set

RED, GREEN = ".3 .3333 .4 .4", ".75 .6667 .3 .4"  # the two boxes of every picture
LABELS = f"0 {RED}\n1 {GREEN}\n"
NAMES = "names: [red, green]\n"
ROBOFLOW = f"train: ../train/images\nval: ../valid/images\ntest: ../test/images\n{NAMES}"


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    (tmp_path / "work/here").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "work/here")


@pytest.fixture
def evaluate(model, capsys):
    """The report, with its run's figures; or the error."""

    def run(*words, as_json=True):
        flags = ["--device=cpu", f"--model={model}", *["--json"] * as_json]
        status = main(["evaluate", *flags, *words])
        printed = capsys.readouterr()
        if status or not as_json:
            return printed.err if status == 2 else printed.out
        report = json.loads(printed.out)
        return report | report["runs"][0]

    return run


def put(files):
    """None stands for the picture."""
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            cv2.imwrite(name, scene(160, 120, red=(16, 16, 80, 64), green=(96, 56, 144, 104)))
        else:
            Path(name).write_text(text)


def put_split(split, labels=LABELS, name="a"):
    put({f"{split}/images/{name}.png": None, f"{split}/labels/{name}.txt": labels})


def put_coco(*objects, file="a.json", image=None):
    usual = {"image_id": 1, "category_id": 1, "bbox": [16, 16, 64, 48]}
    document = {
        "images": [{"id": 1, "file_name": "a.png"} | (image or {})],
        "categories": [{"id": 1, "name": "red"}],
        "annotations": [usual | each for each in objects],
    }
    put({file: json.dumps(document), "photos/a.png": None})


def objects_in(pictures, annotations):
    return read_data_set(Path(pictures), Path(annotations)).document["annotations"]


def test_hidden_folders_are_skipped_linked_ones_are_used_and_both_are_said(evaluate):
    put_split("valid")
    put_split("disk", name="b")
    put({"data.yaml": ROBOFLOW, "valid/images/.ipynb_checkpoints/a-checkpoint.png": None})
    os.symlink("../../disk/images", "valid/images/more")
    os.symlink("..", "valid/images/loop")
    report = evaluate("data.yaml")
    assert [report[key] for key in ("ap", "pictures", "objects", "split")] == [1, 2, 4, "val"]
    assert [note.split()[-1] for note in report["skipped"]] == [".ipynb_checkpoints.", "loop."]
    text = evaluate("data.yaml", as_json=False)
    assert "Scored 4 objects in 2 pictures of the split 'val', by data.yaml." in text


def test_the_agreement_states_its_pictures_too(evaluate):
    put_split("valid")
    report = evaluate("valid", "--no-annotations")
    assert (report["pictures"], report["annotations"], report["agreement"]["share"]) == (1, None, 1)
    assert "on 1 picture" in evaluate("valid", "--no-annotations", as_json=False)


def test_pictures_that_a_coco_file_does_not_list_are_named(evaluate):
    put_coco({}, file="photos/_annotations.coco.json")
    put({"photos/b.png": None})
    report = evaluate("photos")
    assert (report["ap"], report["pictures"]) == (1, 1) and "b.png" in report["skipped"][0]


def test_the_root_of_roboflows_coco_set_is_enough_if_it_has_one_split(evaluate):
    put({"set/train/a.png": None})
    put_coco({}, file="set/train/_annotations.coco.json")
    assert evaluate("set")["ap"] == 1
    put_coco({}, file="set/valid/_annotations.coco.json")
    assert "several files could hold the annotations" in evaluate("set")


def test_naming_the_data_yaml_does_not_add_the_training_pictures(evaluate):
    put_split("set/valid")
    put_split("set/train")
    put({"set/data.yaml": ROBOFLOW})
    report = evaluate("set", "--annotations=set/data.yaml")
    assert (report["pictures"], report["split"]) == (1, "valid")


@pytest.mark.parametrize("stray", ["b.png.txt", "B.txt", "b.TXT", "day/b.txt"])
@pytest.mark.parametrize("pictures", ["valid/images", "list.txt"])
def test_a_label_file_without_a_picture_is_refused(stray, pictures):
    put_split("valid")
    put({"valid/images/b.png": None, f"valid/labels/{stray}": LABELS})
    put({"data.yaml": f"val: {pictures}\n{NAMES}", "list.txt": "valid/images/a.png\n"})
    with pytest.raises(SetupError, match=f"no picture matches 1 label file.*{Path(stray).name}"):
        objects_in("data.yaml", "data.yaml")


def test_notes_and_the_labels_of_another_split_are_no_strays():
    put_split("all")
    put_split("all", name="b")
    put({"all/labels/classes.txt": "red\ngreen\n", "all/labels/gone.txt": ""})
    put({"data.yaml": f"val: val.txt\n{NAMES}", "val.txt": "all/images/a.png\n" * 2})
    assert len(objects_in("data.yaml", "data.yaml")) == 2


def test_a_class_matches_however_its_accent_is_written():
    put_split("valid")
    put({"data.yaml": 'val: valid/images\nnames: ["ko\\u0308rper", green]\n'})
    data = read_data_set(Path("data.yaml"), Path("data.yaml"))
    assert data.categories_of(["green", "K\u00f6rper"]) == [1, 0]


def test_switched_off_classes_are_not_scored(evaluate):
    put_split("valid")
    put({"data.yaml": ROBOFLOW})
    report = evaluate("data.yaml", "--classes=green")
    assert (report["ap"], report["objects"]) == (1, 1)
    assert "no annotated object is of a class" in evaluate("data.yaml", "--classes=blue")


@pytest.mark.parametrize(
    ("roi", "objects"), [("none", 2), ("160x120+0+0", 2), ("90x120+0+0", 1), ("110x120+50+0", 1)]
)
def test_objects_that_roi_leaves_out_or_cuts_are_not_scored(evaluate, roi, objects):
    put_split("valid")
    put({"data.yaml": ROBOFLOW})
    report = evaluate("data.yaml", f"--roi={roi}")
    assert (report["ap"], report["objects"], report["best_f1"]["f1"]) == (1, objects, 1)
    assert ("1 object" in report.get("roi_note", "")) == (objects == 1)


def test_a_miss_within_roi_still_counts_and_an_empty_roi_is_refused(evaluate):
    put_split("valid", f"{LABELS}1 .2 .8 .2 .2\n")
    put({"data.yaml": ROBOFLOW})
    assert evaluate("data.yaml", "--roi=90x120+0+0")["ap"] == 0.5
    assert "no annotated object lies within" in evaluate("data.yaml", "--roi=40x40+120+0")


def grid(count, **more):
    boxes = ([n % 30 * 20, n // 30 * 20, 10, 10] for n in range(count))
    usual = {"image_id": 1, "category_id": 1, "iscrowd": 0, "area": 100} | more
    return [usual | {"id": n, "bbox": box} for n, box in enumerate(boxes, 1)]


def data_of(objects):
    document = {"info": {}, "images": [{"id": 1}], "categories": [{"id": 1, "name": "red"}]}
    return DataSet(document | {"annotations": objects}, {})


def test_a_perfect_model_scores_1_on_a_dense_picture():
    objects = grid(300)
    assert score(data_of(objects), [each | {"score": 0.9} for each in objects], [1])["ap"] == 1
    people = [each | {"keypoints": [*each["bbox"][:2], 2]} for each in grid(30)]
    figures = score(data_of(people), [each | {"score": 0.9} for each in people], [1])
    assert figures["keypoint_ap"] == 1


def test_an_ordinary_picture_keeps_the_cap_and_the_ap_of_pycocotools():
    data = data_of(grid(40))
    scores = np.random.default_rng(0).random(150).tolist()
    results = [each | {"score": scores.pop()} for each in grid(150)]
    figures = score(data, results, [1])
    truth = pycocotools("coco").COCO()
    truth.dataset = data.document
    truth.createIndex()
    judged = pycocotools("cocoeval").COCOeval(truth, truth.loadRes(results), "bbox")
    judged.evaluate()
    judged.accumulate()
    judged.summarize()
    assert [figures["ap"], figures["ap50"]] == pytest.approx(judged.stats[:2], abs=1e-4)


def test_max_detections_makes_room_for_a_dense_picture_unless_it_is_given(evaluate):
    put_coco(*grid(400))
    assert evaluate("photos", "--annotations=a.json")["max_detections"] == 1200
    assert evaluate("photos", "--annotations=a.json", "--max-detections=5")["max_detections"] == 5


@pytest.mark.parametrize("degrees", [30, 90, 200.5, "330.0"])
def test_cvats_rotation_turns_a_box_but_not_a_mask(degrees):
    turned = {"attributes": {"rotation": degrees, "track_id": 3}, "segmentation": []}
    put_coco(turned, turned | {"segmentation": [[16, 16, 80, 16, 80, 64]]})
    box, ellipse = objects_in("photos", "a.json")
    corners = cv2.boxPoints(((48, 40), (64, 48), float(degrees)))
    assert box["bbox"] == pytest.approx([*corners.min(0), *np.ptp(corners, axis=0)], abs=1e-3)
    assert ellipse["bbox"] == [16, 16, 64, 48]


@pytest.mark.parametrize("id_", [1, "1"])
def test_coco_numbers_may_be_text(evaluate, tmp_path, id_):
    polygon = ["16", "16", "80", "16", "80", "64", "16", "64"]
    as_text = {"image_id": "1", "category_id": "1", "area": "3072.0", "iscrowd": "False"}
    as_text |= {"bbox": ["16", "16", "64", "48"], "segmentation": [polygon]}
    put_coco(as_text, image={"id": id_, "width": "160", "height": "120.0"})
    masks = task_models.colour_objects(tmp_path / "masks.onnx", "segment")
    report = evaluate("photos", "--annotations=a.json", f"--model={masks}")
    assert (report["ap"], report["mask_ap"]) == (1, 1)


def test_keypoints_and_run_lengths_may_be_text_but_not_words():
    runs = {"size": ["120", "160"], "counts": ["19000", "200"]}
    put_coco({"keypoints": ["1.5", "2", "2"], "num_keypoints": "1", "segmentation": runs})
    (found,) = objects_in("photos", "a.json")
    assert (found["keypoints"], found["num_keypoints"]) == ([1.5, 2, 2], 1)
    assert found["segmentation"] == {"size": [120, 160], "counts": [19000, 200]}
    for word in ("1,5", "nan", 10**400):
        put_coco({"bbox": [word, 0, 1, 1]})
        with pytest.raises(SetupError, match="in place of a number"):
            objects_in("photos", "a.json")


SWAPPED = f"1 {RED}\n0 {GREEN}\n"


@pytest.mark.parametrize(
    ("given", "names_file", "text"),
    [
        ("set", "set/data.yaml", "val: valid/images\nnames: [green, red]"),
        ("set/valid/images", "set/robots.yml", "names: [green, red]"),
        ("set", "set/obj.names", "green\nred\n"),
        ("set/valid", "set/valid/labels/classes.txt", "\ufeffgreen\r\nred\r\n"),
    ],
)
def test_a_yolo_folder_is_scored_by_the_names_with_it(evaluate, given, names_file, text):
    put_split("set/valid", SWAPPED)
    put_split("set/train", "")
    put({names_file: text})
    report = evaluate(given, "--min-ap=0.9")
    assert (report["ap"], report["pictures"]) == (1, 1)
    assert os.path.samefile(report["annotations"], names_file)


def test_labels_without_names_count_only_if_their_numbers_are_the_models(evaluate):
    put({"photos/a.png": None, "photos/a.txt": LABELS})
    report = evaluate("photos")
    assert (report["ap"], report["worst_classes"][0]["name"]) == (1, "red")
    causes = {
        SWAPPED: "their class 0 for its class 1, 'green'",
        f"7 {RED}": "class 7 is beyond the model's 3",
        "0 .9 .1 .1 .1": "finds none of their objects",
    }
    for labels, cause in causes.items():
        put({"photos/a.txt": labels})
        assert cause in evaluate("photos")
    put({"photos/a.txt": SWAPPED, "mine.txt": "green\nred\n"})
    assert evaluate("photos", "--annotations=mine.txt")["ap"] == 1


def test_captions_are_not_taken_for_labels(evaluate):
    put({"photos/a.png": None, "photos/a.txt": "2 boxes on black\n"})
    assert evaluate("photos")["agreement"]["share"] == 1


@pytest.mark.parametrize("start", ["../", "", "/content/Robots-1/"])
def test_roboflows_train_only_set(start, caplog):
    put_split("valid", "")  # of another set, which was unpacked above
    put_split("set/train")
    put({"set/data.yaml": ROBOFLOW.replace("../", start)})
    data = read_data_set(Path("set/data.yaml"), Path("set/data.yaml"))
    assert (data.split, len(data.document["annotations"])) == ("train", 2)
    assert "only training pictures" in caplog.text


def test_a_mistyped_split_is_not_replaced_by_the_training_pictures():
    put_split("train")
    put({"data.yaml": f"train: train/images\nval: vaild/images\n{NAMES}"})
    with pytest.raises(SetupError, match="it names vaild/images"):
        objects_in("data.yaml", "data.yaml")


@pytest.mark.parametrize(
    ("shape", "line"),
    [
        ("", f"0 {RED}"),
        ("", "0 .1 .1 .5 .1 .5 .5 .1 .5"),
        ("kpt_shape: [2, 3]\n", f"0 {RED} .2 .2 2 .3 .3 1"),
        ("kpt_shape: [3, 3]\n", f"0 {RED} .2 .2 2 .3 .3 1 0 0 0"),
        ("", f"0 {RED} .2 .2 1 .3 .3 1 0 0 0"),
    ],
)
def test_cvats_track_ids_change_nothing(shape, line):
    put({"data.yaml": ROBOFLOW + shape})
    put_split("valid", f"{line}\n{line} 1\n{line} 42\n")
    plain, *tracked = (each | {"id": 0} for each in objects_in("data.yaml", "data.yaml"))
    assert tracked == [plain, plain]
    assert ("keypoints" in plain) == (len(line.split()) > 9)


def test_a_score_is_not_taken_for_a_track_id():
    put({"data.yaml": ROBOFLOW})
    put_split("valid", f"0 {RED} 0.87")
    with pytest.raises(SetupError, match="not a box or a polygon"):
        objects_in("data.yaml", "data.yaml")


def huge(path):
    path.touch()
    os.truncate(path, 3 << 30)


ENDLESS = {
    "zeros": lambda path: path.symlink_to("/dev/zero"),
    "pipe": os.mkfifo,
    "huge": huge,
    "nested": lambda path: path.write_text("[" * 200_000),
}


@pytest.mark.parametrize("kind", ENDLESS)
@pytest.mark.parametrize("name", ["a.json", "data.yaml", "val.txt", "valid/labels/a.txt"])
def test_an_endless_file_is_refused_with_a_cause_and_a_fix(evaluate, monkeypatch, name, kind):
    monkeypatch.setattr(documents, "PIPE_WAIT_S", 0.01)
    put_split("valid")
    put({"a.json": "", "data.yaml": f"val: val.txt\n{NAMES}", "val.txt": "valid/images/a.png"})
    os.unlink(name)
    ENDLESS[kind](Path(name))
    words = ["valid", "--annotations=a.json"] if name == "a.json" else ["data.yaml"]
    cause, _fix = evaluate(*words).splitlines()
    assert "cannot" in cause and len(cause) < 400


def test_a_pipe_is_read_unless_it_does_not_end(monkeypatch):
    def write(times):
        with suppress(BrokenPipeError), open("pipe", "wb") as pipe:
            for _ in range(times):
                pipe.write(Path("a.json").read_bytes())

    monkeypatch.setattr(coco_data, "MOST_PIPED_BYTES", 10_000)
    put_coco({})
    os.mkfifo("pipe")
    writer = threading.Thread(target=write, args=[1])
    writer.start()
    assert len(objects_in("photos", "pipe")) == 1
    writer.join()
    threading.Thread(target=write, args=[10**9], daemon=True).start()
    with pytest.raises(SetupError, match="has not ended"):
        objects_in("photos", "pipe")


def test_the_plot_does_not_replace_a_picture(evaluate):
    put_coco({})
    shutil.copy("photos/a.png", "before.png")
    for flag in ("--annotations=a.json", "--no-annotations"):
        assert "would spoil what is evaluated" in evaluate("photos", flag, "--plot=photos/a.png")
    assert Path("photos/a.png").read_bytes() == Path("before.png").read_bytes()

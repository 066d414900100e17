"""Turns, regions of interest, tiles, thresholds by class and the second stage, in a Detector."""

import cv2
import numpy as np
import pytest
from support import task_models as models
from support.encodings import encode
from support.models import assert_finds, colour_classifier, colour_yolo, scene
from support.task_measures import mask_overlap
from support.wall import photo_wall, share_found

from trt_infer_ros import Detector, FrameError, SettingsError
from trt_infer_ros.results.detections import count_matches
from trt_infer_ros.settings import Settings

ON_GPU = [pytest.mark.gpu, pytest.mark.tensorrt]
BOXES = {"red": (40, 24, 200, 120), "green": (250, 150, 400, 300), "blue": (560, 400, 600, 440)}
PICTURE = scene(640, 480, **BOXES)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """It is the cache too, so that a GPU builds each engine once."""
    folder = tmp_path_factory.mktemp("regions")
    colour_yolo(folder / "boxes.onnx", size=(160, 160))
    colour_classifier(folder / "colours.onnx")
    return folder


@pytest.fixture(params=["cpu", "emulated", pytest.param("gpu", marks=ON_GPU)])
def device(request, folder):
    if request.param == "cpu":
        return {"device": "cpu"}
    if request.param == "emulated":
        request.getfixturevalue("jetson")(kernels=request.getfixturevalue("cpu_kernels"))
    build = {"precision": "fp32", "optimization_level": 0, "cache_dir": folder / request.param}
    return {"device": "gpu", "max_batch": 4} | build


def run(model, picture=PICTURE, **options):
    with Detector(model, **{"device": "cpu"} | options) as detector:
        return detector.detect(picture)


@pytest.mark.parametrize("turn", [0, 90, 180, 270])
def test_results_are_in_the_pixels_of_the_picture_as_it_arrives(folder, device, turn):
    found = run(folder / "boxes.onnx", rotate=turn, roi="320x320+140+8", **device)
    assert_finds(found, {"red": (140, 24, 200, 120), "green": BOXES["green"]}, within=2)


def test_rotate_makes_the_picture_upright_for_the_model(tmp_path):
    model = models.colour_objects(tmp_path / "pose.onnx", "pose")
    on_its_side = cv2.rotate(
        scene(320, 240, red=(40, 24, 200, 120)), cv2.ROTATE_90_COUNTERCLOCKWISE
    )
    top_left, _ = run(model, on_its_side, rotate=90).keypoints[0]
    np.testing.assert_allclose(top_left[:2], [24, 320 - 40], atol=0.1)


@pytest.mark.parametrize(
    ("tiles", "overlap", "turn"), [("2x2", 0.2, 0), ("4x3", 0, 90), ("5x5", 0.3, 0)]
)
def test_an_object_across_seams_comes_out_once_and_whole(folder, device, tiles, overlap, turn):
    options = {"tiles": tiles, "tile_overlap": overlap, "rotate": turn}
    assert_finds(
        run(folder / "boxes.onnx", encode(PICTURE, "nv12"), **options, **device), BOXES, within=4
    )


@pytest.mark.parametrize("overlap", [0, 0.2])
@pytest.mark.parametrize("task", ["segment", "pose", "obb"])
def test_pieces_are_joined_where_the_whole_picture_sees_nothing(
    tmp_path, monkeypatch, task, overlap
):
    monkeypatch.setattr(models, "ANGLE", 0.0)
    picture, box = np.zeros((480, 4000, 3), np.uint8), (1000, 204, 2600, 210)
    picture[204:210, 1000:2600, 2] = 255  # between the rows that the whole picture's resize reads
    model = models.colour_objects(tmp_path / "model.onnx", task)
    assert len(run(model, picture)) == 0
    found = run(model, picture, tiles="12x1", tile_overlap=overlap)
    assert_finds(found, {"red": box}, within=4)
    assert task != "segment" or mask_overlap(found.masks[0], picture[..., 2] > 0) > 0.6


@pytest.mark.parametrize("name", ["yolov8n", "yolov8n-seg"])
def test_tracking_does_not_change_what_tiles_find(samples, tmp_path, name):
    model = models.sample_model(samples, tmp_path, name)
    photo = cv2.imread(str(samples / "coco/images/000000006818.jpg"))
    wanted, found = (run(model, photo, tiles="2x2", tracking=on) for on in (False, True))
    assert len(wanted) and list(found) == list(wanted)
    np.testing.assert_array_equal(found.mask_image, wanted.mask_image)


def test_a_map_is_blank_outside_the_region(tmp_path, device):
    model = models.colour_labels(tmp_path / "labels.onnx", metadata={"task": "semantic"})
    labels = run(model, rotate=270, roi="320x160+0+0", **device).labels
    assert labels.shape == (480, 640) and (labels[160:] == 255).all()
    assert mask_overlap(labels == 1, PICTURE[..., 2] > 0) > 0.98


def test_each_class_has_its_own_threshold(folder, device):
    options = {"score_threshold": 0.75, "class_thresholds": "red=0.95, 2=0.5"}
    assert [each.label for each in run(folder / "boxes.onnx", **options, **device)] == [
        "green",
        "blue",
    ]


def test_a_picture_that_the_region_misses_is_refused_in_its_turn(folder):
    with Detector(
        folder / "boxes.onnx", device="cpu", roi="99x99+500+380", max_batch=4
    ) as detector:
        with pytest.raises(FrameError, match=r"lies outside this 320x240"):
            detector.detect_batch([PICTURE, PICTURE[:240, :320], PICTURE])
        assert [each.label for each in detector.detect(PICTURE)] == ["blue"]
        assert detector.stage_ms["merge"] > 0


def test_the_second_stage_classifies_the_chosen_crops(folder, device):
    second = {"model": folder / "colours.onnx", "classes": "green,blue", "mean": 0, "std": 0.25}
    second |= {name: device[name] for name in ("precision", "max_batch") if name in device}
    options = device | {f"secondary.{name}": value for name, value in second.items()}
    found = run(folder / "boxes.onnx", encode(PICTURE, "yuyv"), rotate=90, **options)
    assert found.secondary_ids.tolist() == [-1, 1, 2] and found.secondary(1)[1] > 0.99


def test_tracks_take_turns_under_the_cap_and_keep_their_answers(folder):
    second = {"secondary.model": folder / "colours.onnx", "secondary.max_crops": 2}
    options = {"tracking": True, "track_memory_s": 600, "secondary.refresh_s": 600}
    with Detector(folder / "boxes.onnx", device="cpu", **options, **second) as detector:
        results = [detector.detect(PICTURE) for _ in range(8)]
        crops = detector._pipeline.second_stage_of(detector._lane).crops
    assert results[0].secondary_ids.tolist() == [0, 1, -1]
    assert results[-1].secondary_ids.tolist() == [0, 1, 2] and crops <= 8
    assert results[-1].track_ids.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"rotate": 45}, "0, 90, 180 or 270"),
        ({"rotate": "0,90"}, "one for each image topic"),
        ({"roi": "10,10,50,50"}, "WIDTHxHEIGHT"),
        ({"tiles": "9x9"}, "at most 64"),
        ({"tile_overlap": 1}, "0 to 0.9"),
        ({"class_thresholds": "red"}, "CLASS=SCORE"),
        ({"class_thresholds": "rad=0.5"}, "Did you mean 'red'"),
        ({"secondary.classes": "red"}, "Set secondary.model too"),
        ({"secondary.modle": "x"}, "Did you mean 'secondary.model'"),
        ({"secondary.model": "boxes.onnx"}, "is not a classifier"),
        ({"secondary.model": "colours.onnx", "secondary.classes": "cat"}, "In secondary.classes"),
        ({"model": "colours.onnx", "tracking": True}, "tracking needs objects"),
        ({"model": "colours.onnx", "tiles": "2x2"}, "tiles needs objects"),
    ],
)
def test_a_bad_value_is_explained(folder, monkeypatch, options, words):
    monkeypatch.chdir(folder)
    with pytest.raises(SettingsError, match=words):
        Detector(**{"model": "boxes.onnx", "device": "cpu"} | options)


def test_the_settings_read_their_own_spelling_back():
    given = {"image_topics": "a,b", "roi": "none,9x8+7+6", "tiles": "3x2", "rotate": [0, 270]}
    settings = Settings.parse(given | {"class_thresholds": {"a b": 0.3}, "secondary.model": "m"})
    assert Settings.parse(settings.changed()) == settings and settings.usual_batch == 8


def test_tiles_find_the_objects_on_a_4k_wall(samples, tmp_path, record_property):
    model = models.sample_model(samples, tmp_path, "yolov8n")
    with Detector(model, device="cpu") as detector:
        wall, wanted = photo_wall(samples, detector)
        plain = share_found(wanted, detector.detect(wall))
    shares = {tiles: share_found(wanted, run(model, wall, tiles=tiles)) for tiles in ("4x3", "6x4")}
    record_property("found", f"{len(wanted)} boxes: {plain} without tiles, {shares}")
    assert shares["6x4"] >= 0.85 and plain < 0.5


@pytest.mark.gpu
@pytest.mark.tensorrt
def test_real_tiles_on_the_gpu_agree_with_the_cpu(samples, tmp_path, record_property):
    plan, model = (
        models.sample_model(samples, tmp_path, "yolov8n-seg", plan=p) for p in (True, False)
    )
    with Detector(model, device="cpu") as detector:
        wall, _ = photo_wall(samples, detector)
    options = {"tiles": "6x4", "rotate": 180}
    wanted = run(model, wall := cv2.rotate(wall, cv2.ROTATE_180), **options)
    with Detector(plan, device="gpu", **options) as detector:
        found = [detector.detect(wall) for _ in range(5)][-1]
        record_property("stages", detector.stage_ms)
    wanted = wanted[wanted.scores > 0.3]
    record_property("matched", f"{count_matches(wanted, found, 0.9)} of {len(wanted)}")
    assert count_matches(wanted, found, 0.9) >= 0.9 * len(wanted) > 30

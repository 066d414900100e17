"""Prompts as classes: on a model of three colours, and with OWL-ViT's own weights."""

import json
import os
import sys
import threading
from contextlib import closing

import cv2
import numpy as np
import pytest
from support.marks import REAL
from support.models import assert_finds, colour_classifier
from support.prompts import PICTURE, colour_owl, places_of, teach

from trt_infer_ros import Detector, MissingDependencyError, SettingsError, child
from trt_infer_ros.models import prompts as prompts_module
from trt_infer_ros.models.builtin import OWLVIT, clip_text
from trt_infer_ros.models.prompts import prompt_vectors, vectors_path
from trt_infer_ros.pipeline import Pipeline
from trt_infer_ros.results.detections import overlap
from trt_infer_ros.settings import Settings
from trt_infer_ros.steps.spatial.people import names_a_person
from trt_infer_ros.storage import default_cache_dir


@pytest.fixture
def owl(tmp_path):
    return colour_owl(tmp_path) | {"device": "cpu", "prompts": teach(tmp_path, "a red", "a blue")}


@pytest.mark.parametrize("gpu_stages", [True, False])
@pytest.mark.parametrize("machine", ["emulated", REAL])
def test_one_engine_and_one_graph_serve_any_prompts(request, owl, tmp_path, machine, gpu_stages):
    if machine == "emulated":
        request.getfixturevalue("jetson")(kernels=request.getfixturevalue("cpu_kernels"))
    options = {"device": "gpu", "optimization_level": 0, "max_batch": 2, "gpu_stages": gpu_stages}
    many = [f"thing {number}" for number in range(127)]
    with Detector(**owl | options) as detector:
        assert detector.facts["launch"] == "graph"
        assert detector.facts["postprocess"] == ("gpu" if gpu_stages else "cpu")
        for prompts in (["a red", "a blue"], [*many, "so green"], ["red"], ["blue", "x", "green"]):
            detector.adjust(prompts=teach(tmp_path, *prompts))
            for found in detector.detect_batch([PICTURE] * 5):
                assert_finds(found, places_of(*prompts))
                assert found.names == tuple(prompts)
                np.testing.assert_allclose(found.scores, 0.9933, atol=1e-3)
    assert len(list(tmp_path.rglob("*.plan")) + list(tmp_path.rglob("*.engine"))) == 1


def test_classes_and_their_thresholds_follow_the_prompts(owl, tmp_path):
    with Detector(**owl, classes="a blue") as detector:
        assert_finds(detector.detect(PICTURE), places_of("a blue"))
        detector.adjust(prompts=teach(tmp_path, "a blue", "a green", "a red"))
        assert_finds(detector.detect(PICTURE), places_of("a blue"))
        with pytest.raises(SettingsError, match="no class 'a blue'"):
            detector.adjust(prompts=teach(tmp_path, "a green", "a red"))
        assert detector.model.names == ("a blue", "a green", "a red")
        detector.adjust(prompts="a green,a red", classes="", class_thresholds="a red=0.999")
        assert_finds(detector.detect(PICTURE), places_of("a green"))


def test_no_result_mixes_two_sets_of_prompts(owl, tmp_path):
    sets = [teach(tmp_path, "red"), teach(tmp_path, "x", "green", "blue")]
    done = threading.Event()
    with Detector(**owl, tracking=True, tiles="2x1") as detector:

        def change():
            while not done.wait(0.001):
                sets.reverse()
                detector.adjust(prompts=sets[0])

        detector.adjust(prompts=sets[0])
        changing = threading.Thread(target=change)
        changing.start()
        try:
            results = []
            while len(results) < 60 or len({found.names for found in results}) < 2:
                results += detector.detect_batch([PICTURE] * 10)
        finally:
            done.set()
            changing.join()
    for found in results:
        assert_finds(found, places_of(*found.names), within=3)


def test_the_second_stage_follows_the_prompts(owl, tmp_path):
    second = {"secondary.model": colour_classifier(tmp_path / "second.onnx")}
    with Detector(**owl, **second, **{"secondary.classes": "a blue"}) as detector:
        detector.adjust(prompts=teach(tmp_path, "a blue", "a green"))
        found = detector.detect(PICTURE)
        classified = [each.label for n, each in enumerate(found) if found.secondary(n)]
        assert classified == ["a blue"]
        with pytest.raises(SettingsError, match=r"In secondary\.classes"):
            detector.adjust(prompts=teach(tmp_path, "a green"))


def test_prompts_are_needed_by_this_model_and_refused_by_others(owl, colour_model, tmp_path):
    with pytest.raises(SettingsError, match="there are none"):
        Detector(**owl | {"prompts": ""})
    with pytest.raises(SettingsError, match="takes no prompts"):
        Detector(colour_model, device="cpu", prompts="a cat")
    (tmp_path / "names.txt").write_text("one\ntwo\n")
    with pytest.raises(SettingsError, match="Leave labels out"):
        Detector(**owl, labels=tmp_path / "names.txt")
    with Detector(**owl) as detector, pytest.raises(SettingsError, match="there are none"):
        detector.adjust(prompts="")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": OWLVIT.name}, "there are none"),
        ({"prompts": "a cat"}, "takes no prompts"),
        ({"model": OWLVIT.name, "prompts": "a cat", "input_size": 640}, "fixed at 768x768"),
    ],
)
def test_a_builtin_is_refused_before_its_download(tmp_path, options, message):
    with pytest.raises(SettingsError, match=message):
        Detector(device="cpu", cache_dir=tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_a_missing_tokenizer_shows_before_the_download(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(MissingDependencyError, match="pip install tokenizers"):
        Detector(OWLVIT.name, device="cpu", cache_dir=tmp_path, prompts="a cat")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "is_person"),
    [
        *((name, True) for name in ("Person", "sitting_person", "a person walking", "two women")),
        *((name, True) for name in ("a worker in a vest", "a man, seated", "people with carts")),
        *((name, False) for name in ("child seat", "a man's shoe", "a snowman in a hat")),
        *((name, False) for name in ("pedestrian crossing", "an operator panel", "a pallet", "")),
    ],
)
def test_a_phrase_can_name_a_person(name, is_person):
    assert names_a_person(name) == is_person


def test_prompts_for_all_models_need_one_that_takes_them(owl, colour_model):
    options = owl | {"models": "a,b", "b.model": str(colour_model)}
    with closing(Pipeline(Settings.parse(options), live=False)) as pipeline:
        pipeline.start()
        assert [lane.model.names[0] for lane in pipeline.lanes] == ["a red", "red"]
    with pytest.raises(SettingsError, match="takes no prompts"):
        Pipeline(Settings.parse(options | {"model": str(colour_model)}), live=False).start()


def test_only_the_newest_lists_stay_cached(tmp_path, monkeypatch):
    for age in range(5):
        (prompt,) = teach(tmp_path, f"thing {age}")
        os.utime(vectors_path((prompt,), tmp_path), (0, 100 - age))
    vectors = vectors_path(("thing 0",), tmp_path).read_bytes()
    monkeypatch.setattr(prompts_module, "MOST_CACHED", 2)
    monkeypatch.setattr(child, "run_in_child", lambda *_: vectors)
    prompt_vectors(("new",), tmp_path)
    kept = {vectors_path((prompt,), tmp_path).stem for prompt in ("new", "thing 0")}
    assert {file.name.partition(".")[0] for file in (tmp_path / "prompts").iterdir()} == kept


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        (" a  pallet , a\u00a0vest,", ("a pallet", "a vest")),
        ('"a red, round cup", a pen', ("a red, round cup", "a pen")),
        ('"a cup,a pen"', ("a cup", "a pen")),
        ('["a nut, large", "a driver\'s seat"]', ("a nut, large", "a driver's seat")),
    ],
)
def test_prompts_as_people_type_them(given, wanted):
    assert Settings.parse({"prompts": given}).prompts == wanted


@pytest.mark.parametrize("given", ["a" * 201, ["a\0b"], [f"n{n}" for n in range(129)]])
def test_prompts_past_the_limits_are_refused(given):
    with pytest.raises(SettingsError, match="prompts cannot be"):
        Settings.parse({"prompts": given})


@pytest.mark.hub
@pytest.mark.parametrize(
    "options",
    [
        {"device": "cpu"},
        pytest.param({"device": "gpu", "precision": "fp16"}, marks=REAL.marks),
    ],
)
def test_owlvit_gives_its_makers_boxes(samples, options):
    expected = json.loads((samples / "models/owlvit-base-patch32.expected.json").read_text())
    matches = []
    with Detector(OWLVIT.name, prompts="a dog", iou_threshold=1, **options) as detector:
        for name, photo in expected.items():
            detector.adjust(prompts=photo["prompts"])
            found = detector.detect(cv2.imread(str(samples / "coco/images" / name)))
            for wanted in photo["detections"]:
                centre, size = np.reshape(wanted["cxcywh"], (2, 2))
                box = np.hstack([centre - size / 2, centre + size / 2])
                own = found[found.class_ids == found.names.index(wanted["label"])]
                if wanted["score"] > 0.2:
                    matches.append((overlap(box, own.boxes) > 0.8).any())
    assert len(matches) == 33 and np.mean(matches) >= 0.9


@pytest.mark.hub
def test_the_text_half_reads_as_clip_does():
    cache = default_cache_dir()
    alone = prompt_vectors(("a pallet",), cache)
    beside = prompt_vectors(("a very large yellow forklift truck", "A  Pallet"), cache)
    np.testing.assert_allclose(beside[1], alone[0], atol=1e-5)
    with pytest.raises(SettingsError, match="'a cat' and 'A Cat' are the same"):
        prompt_vectors(("a cat", "A Cat"), cache)
    with pytest.raises(SettingsError, match="has 15 tokens"):
        prompt_vectors(("cat " * 15,), cache)

    with clip_text.safe_open(OWLVIT._text_half(cache), "numpy") as file:
        tokenizer = clip_text._load_tokenizer(file.metadata()["tokenizer"])
    tokens = {  # as transformers gives them
        "the driver's 2 totes": [518, 4383, 568, 273, 37199],
        "A Safety-Vest (orange)": [320, 3406, 268, 12473, 263, 4287, 264],
        "cafe\u0301 cr\u00e8me": [15304, 1075, 12138, 614],
    }
    assert {text: list(tokenizer.encode(text).ids) for text in tokens} == tokens
    assert clip_text.END not in tokenizer.encode("<|endoftext|>").ids

"""Each of the node's options either works in a Detector, or is refused there."""

import pytest
from support.models import assert_finds, colour_yolo, scene

from trt_infer_ros import Detector, SettingsError
from trt_infer_ros.settings import OPTIONS, Settings
from trt_infer_ros.settings.groups import RuntimeSettings
from trt_infer_ros.settings.option import options_of

BOXES = {"red": (30, 81, 210, 189)}
WORKING = {
    *options_of(RuntimeSettings),
    *(name for name in OPTIONS if name.startswith("secondary.")),
    *("rotate", "roi", "tiles", "tile_overlap"),
    *("camera_encodings", "bit_depth", "tracking", "track_memory_s"),
    *("depth_scale", "depth_tolerance_ms", "rectified", "camera_axes", "class_id_format"),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return colour_yolo(tmp_path_factory.mktemp("options") / "model.onnx")


def test_an_option_that_would_do_nothing_is_sent_to_the_node(model):
    refused = OPTIONS.keys() - WORKING
    assert {"max_rate_hz", "depth_topics", "target_frame", "on_demand"} < refused
    with Detector(model, device="cpu") as detector:
        for name in refused:
            message = f"^{name} does nothing in a Detector.*\nGive it to the node"
            with pytest.raises(SettingsError, match=message):
                Detector(model, **{name: "1"})
            with pytest.raises(SettingsError, match=message):
                detector.adjust(**{name: "1"})


def test_every_other_option_is_taken(model):
    options = dict.fromkeys(WORKING) | {"model": model, "device": "cpu"}
    with Detector(**options) as detector:
        assert_finds(detector.detect(scene(320, 240, **BOXES)), BOXES)


def test_a_nodes_whole_settings_are_taken(model):
    options = {"model": model, "device": "cpu", "image_topics": "a,b", "max_rate_hz": 5}
    with Detector(settings=Settings.parse(options)) as detector:
        assert_finds(detector.detect(scene(320, 240, **BOXES)), BOXES)


@pytest.mark.parametrize(
    ("name", "needed"), [("track_memory_s", {"tracking": True}), ("tile_overlap", {"tiles": "2x1"})]
)
def test_an_option_is_refused_without_the_one_that_it_tunes(model, name, needed):
    with pytest.raises(SettingsError, match=f"^{name} has no use alone.\nSet {min(needed)} too"):
        Detector(model, device="cpu", **{name: 0.2})
    Detector(model, device="cpu", **{name: 0.2}, **needed).close()
    Detector(model, device="cpu", **{name: 0.2}, settings=Settings.parse(needed)).close()


def test_of_several_models_a_detector_takes_one(model):
    settings = Settings.parse({"models": "a,b", "a.model": model, "device": "cpu"})
    with pytest.raises(SettingsError, match="a Detector runs one model"):
        Detector(settings=settings)
    with Detector(settings=settings.each_model()[0]) as detector:
        assert_finds(detector.detect(scene(320, 240, **BOXES)), BOXES)

"""Several models in one node's settings: each one's own options, and the defaults."""

import pytest

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.settings import Device, Settings
from trt_infer_ros.settings.options import model_of, options_for, unprefixed

NODE = {"models": "a,b", "image_topics": "front,rear,side"}


def models(values):
    return Settings.parse(NODE | values).each_model()


def test_without_models_the_settings_are_the_one_model_s():
    settings = Settings.parse({"max_batch": 2})
    assert settings.each_model() == [settings]
    assert not settings.is_inherited("max_batch")


def test_an_option_without_a_prefix_is_the_default():
    a, b = models({"model": "x", "b.model": "z", "max_batch": 4, "b.max_batch": "auto"})
    assert (a.name, a.model, a.max_batch, a.is_inherited("model")) == ("a", "x", 4, True)
    assert (b.name, b.model, b.max_batch, b.is_inherited("model")) == ("b", "z", None, False)
    assert not b.updated({"score_threshold": 0.3}).is_inherited("model")


@pytest.mark.parametrize("blank", [None, "", " "])
def test_a_blank_value_goes_back_to_the_default(blank):
    settings = Settings.parse(NODE | {"max_batch": 4, "a.max_batch": 2})
    assert settings.value_of("a.max_batch") == 2
    assert settings.updated({"a.max_batch": blank}).value_of("a.max_batch") == 4


@pytest.mark.parametrize(
    ("name", "default"), [("classes", "car"), ("roi", "8x8+0+0"), ("max_rate_hz", 5)]
)
def test_an_empty_list_switches_a_default_off(name, default):
    a, b = models({name: default, f"a.{name}": []})
    assert getattr(b, name) and getattr(a, name) == ()


def test_values_for_each_camera_follow_the_model_s_own_order():
    own = {"a.image_topics": "side,front", "a.rotate": "90,180", "a.tiles": "2x1,1x1"}
    a, b = models(own | {"rotate": 270})
    assert (a.cameras, a.rotate, a.usual_batch) == ((2, 0), (180, 0, 90), 4)
    assert (b.cameras, b.rotate, b.usual_batch) == ((0, 1, 2), (270,), 3)
    alone = a.on_one_device(Device("cpu"))
    assert (alone.rotate, alone.max_batch) == ((90,), 4)


def test_a_camera_s_device_matters_only_to_the_models_that_read_it():
    pins = {"device": "gpu,dla:0", "camera_devices": "gpu,dla:0,auto", "a.device": "gpu"}
    assert models(pins | {"a.image_topics": "front"})[0].device == (Device("gpu"),)
    with pytest.raises(SettingsError, match=r"^a: camera_devices names dla:0"):
        models(pins)


def test_a_second_stage_s_default_is_for_the_models_that_have_one():
    a, b = models({"secondary.device": "cpu", "a.secondary.model": "x"})
    assert (a.secondary.model, a.secondary.device) == ("x", (Device("cpu"),))
    assert not b.secondary.changed()


def test_urgency_counts_the_lower_priorities():
    given = {"models": "a,b,c,d", "priority": 5, "a.priority": 90, "c.priority": -3}
    assert [each.urgency for each in models(given)] == [2, 1, 0, 1]


def test_changed_is_read_back_as_the_same_settings():
    own = {"a.classes": [], "b.classes": ["tv, monitor", "cup"], "a.max_batch": "auto"}
    settings = Settings.parse(NODE | own | {"classes": "car", "b.secondary.model": "x"})
    assert Settings.parse(settings.changed()) == settings


def test_a_model_that_leaves_takes_its_options_along():
    settings = Settings.parse(NODE | {"a.model": "x", "b.model": "z"})
    assert settings.updated({"models": "b"}).prefixed == {"b.model": "z"}
    assert settings.updated({"models": ""}) == Settings(image_topics=settings.image_topics)


def test_a_name_is_split_into_its_model_and_its_option():
    names = ["model", "secondary.model", "a.model", "a.secondary.model"]
    assert [model_of(name) for name in names] == ["", "", "a", "a"]
    assert [unprefixed(name) for name in names] == ["model", "secondary.model"] * 2
    assert set(names) < options_for(["a"]).keys()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"models": "a,a"}, "names a twice"),
        ({"models": "a.onnx"}, "cannot be part of a topic's name"),
        ({"models": "2d"}, "cannot be part of a topic's name"),
        ({"models": "a__b"}, "cannot be part of a topic's name"),
        ({"models": "device"}, "a parameter's name"),
        ({"models": "secondary"}, "a parameter's name"),
        ({"models": [f"m{number}" for number in range(17)]}, "at most 16"),
        ({"c.model": "x"}, "not in models.\nAdd c"),
        ({"a": "x"}, "Give its file as a.model"),
        ({"a.modle": "x"}, "Did you mean 'a.model'"),
        ({"a.secondary.modle": "x"}, "Did you mean 'a.secondary.model'"),
        ({"a.target_frame": "map"}, "cannot differ between models"),
        ({"a.models": "c"}, "cannot differ between models"),
        ({"a.priority": 101}, "a.priority cannot be 101"),
        ({"a.deadline_ms": 0}, "a.deadline_ms cannot be 0"),
        ({"a.image_topics": "frnt"}, "not in the node's image_topics. Did you mean 'front'"),
        ({"a.image_topics": "rear,rear"}, "names rear twice"),
        ({"a.image_topics": []}, "a.image_topics is empty"),
        ({"a.image_topics": "front", "b.image_topics": "rear"}, "no model reads side"),
        ({"a.rotate": "0,90"}, "a.rotate has 2 entries, and a reads 3"),
        ({"detection_topics": "x,y,z"}, "would mix the results"),
        ({"a.detection_topics": "x,y,z", "b.detection_topics": "u,v,x"}, "a and b both have x"),
        ({"secondary.max_crops": 2}, "secondary.max_crops has no use alone"),
        ({"a.secondary.max_crops": 2}, "a: secondary.max_crops has no use alone"),
    ],
)
def test_a_mistake_is_named(values, message):
    with pytest.raises(SettingsError, match=message):
        Settings.parse(NODE | values)

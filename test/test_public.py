"""The import paths that the released manual and examples show. The code lives at each."""

import importlib
import inspect

import pytest

PUBLIC = {
    "bags": "Bag",
    "bags.make": "make_bag",
    "images.preprocessing": "Preprocessing",
    "models.heads.base": "Head listed",
    "replay": "assert_replay_passes",
    "replay.launch_description": "describe_replay",
    "ros.dds": "large_frame_profile",
    "ros.launch_arguments": "optional_argument",
    "ros.launch_camera": "refuse_camera",
    "ros.launch_description": "describe dla_cores",
}
# The parameters that each began with. Later ones may follow, with defaults.
PARAMETERS = {
    ":Detection": "label class_id score box",
    ":Detections": "boxes scores class_ids names truncated",
    ":Detector": "model settings options",
    "models.heads.base:listed": "boxes scores class_ids threshold",
}


def find(module, name):
    if "launch" in module:
        pytest.importorskip("launch_ros")
    return getattr(importlib.import_module(f"trt_infer_ros.{module}".rstrip(".")), name)


@pytest.mark.parametrize("module", PUBLIC)
def test_each_name_is_where_it_was(module):
    for name in PUBLIC[module].split():
        assert find(module, name).__module__.startswith(f"trt_infer_ros.{module}")


@pytest.mark.parametrize("path", PARAMETERS)
def test_each_is_called_as_it_was(path):
    parameters = list(inspect.signature(find(*path.split(":"))).parameters.values())
    first = PARAMETERS[path].split()
    assert [each.name for each in parameters[: len(first)]] == first
    assert all(each.default is not each.empty for each in parameters[len(first) :])

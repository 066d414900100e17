"""Pools that TensorRT accepts for the DLA, and that the DLA's compiler then fails on."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from backends.test_dla import PHOTO, builds, saved
from dla.graphs import Net

from trt_infer_ros import Detector
from trt_infer_ros.backends.tensorrt import child_build
from trt_infer_ros.errors import DeviceError
from trt_infer_ros.images.files import PHOTOS

RAW = {"head": "raw", "std": 1}


def resnet_ends(*, stem_pool=True, last_pool=False):
    """ResNet-50's first or last pool, at its real size, among a few convolutions."""
    net = Net((1, 3, 224, 224))
    x = net.Relu(net.conv("x", 3, 64, 3, stride=2))
    if stem_pool:
        x = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, name="stem")
    else:
        x = net.conv(x, 64, 64, stride=2)
    x = net.Relu(net.conv(net.Relu(net.conv(x, 64, 8, stride=4)), 8, 8, stride=2))
    if not last_pool:
        return net.model(net.conv(x, 8, 16))
    x = net.GlobalAveragePool(net.Relu(net.conv(x, 8, 2048)), name="mean")
    return net.model(net.conv(x, 2048, 16))


@pytest.fixture
def model(tmp_path):
    return saved(resnet_ends(), tmp_path)


def likeness_to_the_cpu(model, detector):
    with Detector(model, device="cpu", **RAW) as cpu:
        (wanted,) = cpu.detect(PHOTO).values()
    (found,) = detector.detect(PHOTO).values()
    return np.corrcoef(wanted.ravel(), found.ravel())[0, 1]


@pytest.mark.parametrize("generation", [10, 11])
@pytest.mark.parametrize("pool", ["stem", "mean"])
def test_they_move_to_the_gpu_and_int8_is_kept(jetson, tmp_path, generation, pool, caplog):
    world = jetson(generation)
    model = saved(resnet_ends(stem_pool=pool == "stem", last_pool=pool == "mean"), tmp_path)
    for _ in range(2):
        caplog.clear()
        with Detector(model, device="dla:0", calibration=PHOTOS, **RAW) as detector:
            assert likeness_to_the_cpu(model, detector) > 0.99
        facts = detector.facts
        assert (facts["device"], facts["precision"], facts["gpu_layers"]) == ("dla:0", "int8", 1)
        assert re.search(
            f"on the GPU: {pool}.*: no engine worked with the pools", facts["placement"]
        )
        assert re.search("with its pools on the GPU.*DLA compiler error code 2", caplog.text)
        assert builds(world) == 3


def test_they_move_in_fp16_too_where_int8_cannot_be_built(jetson, model):
    world = jetson()
    world.dla_takes_int8 = False
    for _ in range(2):
        with Detector(model, device="dla:0", calibration=PHOTOS, **RAW) as detector:
            assert (detector.facts["precision"], detector.facts["gpu_layers"]) == ("fp16", 1)
        assert builds(world) == 5


def test_a_fallback_from_before_the_calibration_does_not_cost_int8(jetson, model):
    jetson()
    Detector(model, device="dla:0", **RAW).close()
    with Detector(model, device="dla:0", calibration=PHOTOS, **RAW) as detector:
        assert detector.facts["precision"] == "int8"


def test_a_read_only_cache_that_holds_only_the_fallback_needs_no_build(jetson, model, monkeypatch):
    world = jetson()
    world.dla_takes_int8 = False
    with Detector(model, device="dla:0", calibration=PHOTOS, **RAW) as detector:
        notes = list(Path(detector.facts["engine"]).parent.glob("*.failed"))
    for note in notes:
        note.unlink()
    monkeypatch.setattr(os, "access", lambda _, mode: mode != os.W_OK)
    Detector(model, device="dla:0", calibration=PHOTOS, **RAW).close()
    assert (len(notes), builds(world)) == (4, 5)


def test_without_fallback_they_are_named_and_no_build_is_repeated(jetson, model):
    world = jetson()
    for _ in range(2):
        with pytest.raises(DeviceError, match=r"fails on some pools, and it has stem.*\nSet allow"):
            Detector(model, device="dla:0", allow_gpu_fallback=False, **RAW)
        assert builds(world) == 2
    assert "IBuilderConfig.set_flag(GPU_FALLBACK)" not in world.calls


def test_deleting_what_the_error_names_lets_the_builds_be_tried_again(jetson, model):
    world = jetson()
    world.dla_takes_int8 = False
    options = {"device": "dla:0", "calibration": PHOTOS, "precision": "int8", **RAW}
    with pytest.raises(DeviceError, match="Could not find any implementation"):
        Detector(model, **options)
    world.dla_takes_int8 = True
    with pytest.raises(DeviceError, match="That build failed before") as caught:
        Detector(model, **options)
    pattern = Path(str(caught.value).rpartition("delete ")[2])
    for file in list(pattern.parent.glob(pattern.name)):
        file.unlink()
    with Detector(model, **options) as detector:
        assert detector.facts["precision"] == "int8"


@pytest.mark.parametrize(
    ("cause", "is_repeated"),
    [
        ("the process for building model was ended by SIGKILL.", True),
        ("TensorRT cannot build model: Cuda Runtime (out of memory)", True),
        ("the process for building model was ended by SIGSEGV.", False),
    ],
)
def test_only_a_build_that_lacked_memory_is_repeated(
    jetson, model, monkeypatch, cause, is_repeated
):
    def fail(recipe, _):
        tried.append(recipe.options)
        raise DeviceError(f"{cause}\nSIGKILL usually means a lack of memory.")

    jetson()
    tried = []
    monkeypatch.setattr(child_build, "build_in_child", fail)
    for _ in range(2):
        with pytest.raises(DeviceError, match=re.escape(cause)):
            Detector(model, device="dla:0", **RAW)
    assert len(tried) == (6 if is_repeated else 3)

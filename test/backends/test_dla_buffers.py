"""A DLA holds on to the buffers that it is given, until it is told to let go of them."""

import pytest
from backends.test_dla import EVERY_BOX, builds, generations, model, share_found  # noqa: F401
from backends.test_dla_fallbacks import WRONG_STRIDES

from trt_infer_ros import Detector
from trt_infer_ros.backends import open_runner
from trt_infer_ros.errors import DeviceError
from trt_infer_ros.settings import Device, Settings

# ruff: noqa: F811 - the fixtures are imported


def loads(world):
    return world.calls.count("Runtime.deserialize_cuda_engine")


@generations
@pytest.mark.parametrize(("takes_pinned", "bindings"), [(True, "zero-copy"), (False, "device")])
def test_an_address_is_null_before_it_is_another(jetson, model, generation, takes_pinned, bindings):
    world = jetson(generation)
    world.dla_takes_pinned = takes_pinned
    with Detector(model, device="dla:0", **EVERY_BOX) as detector:
        assert detector.facts["bindings"] == bindings
        assert share_found(model, detector) > 0.97
    assert loads(world) == 1


@pytest.mark.parametrize("memory", ["mapped", "pinned"])
@pytest.mark.parametrize("first_engine_fails", [False, True])
def test_no_buffer_is_freed_under_a_context(jetson, model, memory, first_engine_fails):
    world = jetson()
    if first_engine_fails:
        world.strides = WRONG_STRIDES["rows too short"]
    Detector(model, device="dla:0", memory=memory).close()
    assert builds(world) == 1 + first_engine_fails
    assert world.freed_in_use == []


def test_an_engine_that_is_given_up_leaves_no_context_and_no_memory_behind(jetson, model):
    world = jetson()
    settings = Settings(model=str(model))
    with open_runner(settings, Device("dla")):
        usual = len(world.driver.buffers)
    world.strides = WRONG_STRIDES["rows too short"]
    with open_runner(settings, Device("dla")):
        assert builds(world) == 2
        assert len(world.dla_contexts) == 1
        assert len(world.driver.buffers) == usual


def test_an_engine_that_the_trial_of_zero_copy_spoils_is_loaded_again(jetson, model):
    world = jetson()
    world.dla_takes_pinned = "spoils the context"
    with Detector(model, device="dla:0", **EVERY_BOX) as detector:
        assert detector.facts["bindings"] == "device"
        assert share_found(model, detector) > 0.97
    assert (builds(world), loads(world)) == (1, 2)


def test_a_core_that_the_trial_spoils_is_refused_with_the_setting_that_avoids_it(jetson, model):
    world = jetson()
    world.dla_takes_pinned = "spoils the core"
    with pytest.raises(DeviceError, match=r"dla:0 stopped working .*\nSet memory:=pinned"):
        Detector(model, device="dla:0")
    world.broken_cores.clear()
    with Detector(model, device="dla:0", memory="pinned", **EVERY_BOX) as detector:
        assert share_found(model, detector) > 0.97

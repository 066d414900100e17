"""The stand-in is as strict as the real bindings that it is built on."""

import pytest

from trt_infer_ros.building.tensorrt.api import installed_api

pytestmark = pytest.mark.parametrize("generation", [8, 10, 11])


@pytest.fixture
def api(jetson, generation):
    jetson(generation)
    return installed_api()


def test_its_classes_have_just_the_real_members(api):
    def public(kind):
        return {name for name in dir(kind) if not name.startswith("_")}

    faked = [n for n in public(api.trt.real) if getattr(api.trt, n) is not getattr(api.trt.real, n)]
    faked.remove("init_libnvinfer_plugins")
    assert len(faked) == 11
    assert all(public(getattr(api.trt, n)) == public(getattr(api.trt.real, n)) for n in faked)


def test_it_refuses_what_the_real_signatures_refuse(api, generation):
    trt, builder = api.trt, api.trt.Builder(api.logger)
    config = builder.create_builder_config()
    with pytest.raises(AttributeError):
        config.dla_core = 1
    with pytest.raises(AttributeError):
        builder.num_DLA_cores = 2
    with pytest.raises(TypeError):
        config.default_device_type = "DLA"
    with pytest.raises(TypeError):
        config.set_flag(trt.DeviceType.DLA)
    with pytest.raises(TypeError):
        config.set_memory_pool_limit(trt.MemoryPoolType.DLA_LOCAL_DRAM)
    with pytest.raises(TypeError):
        trt.Runtime(print)
    assert hasattr(trt.ITensor, "set_dynamic_range") == (generation < 11)

"""The context switch that ends a GPU's slower start of kernels."""

import pytest

from trt_infer_ros.backends.cuda.bindings import check, driver
from trt_infer_ros.backends.cuda.gpu import Gpu


@pytest.mark.parametrize("version", [12020, 13000])
@pytest.mark.parametrize("is_integrated", [False, True])
def test_only_a_discrete_gpu_is_given_a_passing_context(kernels_on_cpu, is_integrated, version):
    kernels_on_cpu.integrated = is_integrated
    kernels_on_cpu.CUDA_VERSION = version
    with Gpu(0) as gpu:
        kernels_on_cpu.calls = calls = []
        gpu.clear_stream_history()
        assert calls.count("cuCtxCreate") == calls.count("cuCtxDestroy") == (not is_integrated)
        assert kernels_on_cpu.contexts.stack == ["primary"]


def test_a_gpu_without_room_for_that_context_goes_on(kernels_on_cpu):
    kernels_on_cpu.integrated = False
    kernels_on_cpu.cuCtxCreate = lambda *_: (kernels_on_cpu.CUresult.CUDA_ERROR_OUT_OF_MEMORY, None)
    with Gpu(0) as gpu:
        gpu.clear_stream_history()
        assert kernels_on_cpu.contexts.stack == ["primary"]


@pytest.mark.gpu
def test_the_thread_keeps_its_context_and_its_memory(device):
    address = device.put(bytearray(b"kept"))
    before = int(check(driver().cuCtxGetCurrent()))
    device.gpu.clear_stream_history()
    assert int(check(driver().cuCtxGetCurrent())) == before
    assert device.get(address, 4).tobytes() == b"kept"

from types import SimpleNamespace

import numpy as np
import pytest

from trt_infer_ros.backends.cuda.gpu import Gpu
from trt_infer_ros.backends.cuda.memory import DeviceBuffer, PinnedBuffer
from trt_infer_ros.backends.cuda.program import Program
from trt_infer_ros.backends.cuda.stream import Stream


@pytest.fixture(params=["emulated", pytest.param("real", marks=pytest.mark.gpu)])
def kernels(request):
    """A `device`, which in one run of the test is the CPU."""
    if request.param == "emulated":
        request.getfixturevalue("kernels_on_cpu")
    return request.getfixturevalue("device")


@pytest.fixture
def driver(jetson, cpu_kernels):
    return jetson(kernels=cpu_kernels).driver


@pytest.fixture
def device():
    with Gpu(0) as gpu:
        stream = Stream(gpu)

        def put(array):
            array = np.ascontiguousarray(array)
            buffer = DeviceBuffer(gpu, array.nbytes)
            stream.upload(buffer.address, array.ctypes.data, array.nbytes)
            stream.wait()
            return buffer.address

        def get(address, size):
            host = PinnedBuffer(gpu, size)
            stream.copy(host.address, address, size)
            stream.wait()
            return host.array.copy()

        yield SimpleNamespace(gpu=gpu, stream=stream, program=Program(gpu), put=put, get=get)

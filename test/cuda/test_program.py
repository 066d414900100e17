import re

import pytest

from trt_infer_ros.backends.cuda.bindings import CudaError, check, nvrtc
from trt_infer_ros.backends.cuda.program import KERNELS, compile_kernels, nvrtc_version
from trt_infer_ros.errors import MissingDependencyError


@pytest.fixture(autouse=True)
def _needs_nvrtc():
    try:
        nvrtc_version()
    except MissingDependencyError as error:
        pytest.skip(str(error).splitlines()[0])


@pytest.mark.parametrize("architecture", [72, 87, 90], ids=["xavier-or-oldest", "orin", "hopper"])
def test_every_kernel_compiles(architecture):
    oldest = min(check(nvrtc().nvrtcGetSupportedArchs()))
    code = compile_kernels(max(architecture, oldest))
    source = "".join(file.read_text() for file in KERNELS.glob("*.cu"))
    names = re.findall(r"__global__ void (?:__launch_bounds__\(.*?\)\s+)?(\w+)", source)
    assert len(names) >= 7
    assert all(f".text.{name}\0".encode() in code for name in names)


def test_an_architecture_that_nvrtc_lacks_is_named():
    with pytest.raises(CudaError, match="cannot compile for sm_11"):
        compile_kernels(11)

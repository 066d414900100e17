"""cuda-python, whichever generation is installed, with its status codes as exceptions."""

from functools import cache
from importlib.util import find_spec
from typing import Any

from trt_infer_ros.errors import InferenceError, require

SUCCESS = 0  # the status that leads the result of a call


class CudaError(InferenceError):
    """A CUDA call returned an error."""


def _installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ImportError:  # of a package above it
        return False


def _load(name: str, name_before_12_6_1: str) -> Any:
    if not _installed(name) and _installed(name_before_12_6_1):
        name = name_before_12_6_1
    note = (
        "That is for CUDA 13. On CUDA 12 install 'cuda-python<13', on JetPack 6 "
        "cuda-python==12.6.2.post1; or use device:=cpu. An upgrade of cuda-python can delete "
        "this module: if pip finds nothing to do, add --force-reinstall."
    )
    return require(name, package="cuda-bindings", purpose="running on a GPU", note=note)


@cache
def driver() -> Any:
    """The module of CUDA's driver API."""
    return _load("cuda.bindings.driver", "cuda.cuda")


@cache
def nvrtc() -> Any:
    """The module of CUDA's run-time compiler."""
    return _load("cuda.bindings.nvrtc", "cuda.nvrtc")


def check(result: tuple[Any, ...]) -> Any:
    """The value that follows the status in a call's result."""
    if result[0] != SUCCESS:
        raise CudaError(f"CUDA reports {getattr(result[0], 'name', result[0])}")
    return result[1] if len(result) == 2 else result[1:]

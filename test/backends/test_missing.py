"""What a machine is told when it lacks the driver, cuda-python, NVRTC or TensorRT."""

import ctypes
import sys
from types import ModuleType
from unittest import mock

import pytest

from trt_infer_ros.backends.cuda import bindings, gpu, program
from trt_infer_ros.building.tensorrt.api import installed_api
from trt_infer_ros.errors import DeviceError, MissingDependencyError

PIP = f"Install it with: {sys.executable} -m pip install"


@pytest.fixture
def no_bindings(monkeypatch):
    for name in ("cuda.bindings.driver", "cuda.cuda"):
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.setattr(gpu, "driver", bindings.driver.__wrapped__)


@pytest.mark.usefixtures("no_bindings")
def test_without_a_driver_the_bindings_are_not_blamed(monkeypatch):
    def absent(name):
        raise OSError(name)

    monkeypatch.setattr(ctypes, "CDLL", absent)
    with pytest.raises(DeviceError) as caught:
        gpu.gpu_names()
    cause, fix = str(caught.value).splitlines()
    assert cause == "there is no usable GPU: the NVIDIA driver's library is not installed."
    assert "device:=cpu" in fix


@pytest.mark.usefixtures("no_bindings")
def test_with_a_driver_the_bindings_come_with_a_command_to_paste(monkeypatch):
    monkeypatch.setattr(ctypes, "CDLL", lambda name: object())
    with pytest.raises(MissingDependencyError) as caught:
        gpu.gpu_names()
    cause, command, note = str(caught.value).splitlines()
    assert "needs 'cuda.bindings.driver'" in cause
    assert command == f"{PIP} cuda-bindings"
    assert "JetPack 6" in note
    assert "--force-reinstall" in note
    assert "device:=cpu" in note


@pytest.fixture
def install(monkeypatch, tmp_path):
    """Lays out a `cuda` package from these modules' sources, in place of any real one."""

    def install(sources):
        for name, source in {"__init__": "", **sources}.items():
            file = tmp_path / "cuda" / f"{name}.py"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(source)
        monkeypatch.syspath_prepend(tmp_path)

    with mock.patch.dict(sys.modules):
        for name in [name for name in sys.modules if name.partition(".")[0] == "cuda"]:
            del sys.modules[name]
        yield install


@pytest.mark.parametrize(
    ("modules", "used"),
    [
        (["cuda"], "cuda.cuda"),
        (["bindings/driver"], "cuda.bindings.driver"),
        (["cuda", "bindings/driver"], "cuda.bindings.driver"),
    ],
)
def test_the_newest_bindings_are_used(install, modules, used):
    install(dict.fromkeys(modules, ""))
    assert bindings.driver.__wrapped__().__name__ == used


@pytest.mark.parametrize("module", ["cuda", "bindings/driver", "bindings/__init__"])
def test_broken_bindings_give_their_own_cause(install, module):
    install({module: "raise ImportError('ccuda.so: file too short')"})
    with pytest.raises(MissingDependencyError, match="file too short"):
        bindings.driver.__wrapped__()


def test_nvrtc_is_named_with_the_package_for_each_cuda(monkeypatch):
    absent = RuntimeError("Failed to dlopen libnvrtc.so.12\n  listdir: ...")
    monkeypatch.setattr(program, "nvrtc", mock.Mock(side_effect=absent))
    with pytest.raises(MissingDependencyError) as caught:
        program.nvrtc_version()
    cause, command, note = str(caught.value).splitlines()
    assert cause.endswith("libnvrtc.so.12.")
    assert command == f"{PIP} nvidia-cuda-nvrtc"
    assert "nvidia-cuda-nvrtc-cu12" in note


@pytest.mark.parametrize("folder_of_that_name", [False, True])
def test_tensorrt_comes_with_a_command_to_paste(monkeypatch, folder_of_that_name):
    folder = ModuleType("tensorrt")
    folder.__path__ = ["/somewhere/tensorrt"]
    monkeypatch.setitem(sys.modules, "tensorrt", folder if folder_of_that_name else None)
    with pytest.raises(MissingDependencyError) as caught:
        installed_api.__wrapped__()
    _, command, note = str(caught.value).splitlines()
    assert command == f"{PIP} tensorrt"
    assert "python3-libnvinfer" in note
    assert "device:=cpu" in note

import ctypes
import gc
import importlib.util
import logging
import os
import shutil
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings
from support.gpu_as_dla import pretend_the_gpu_is_a_dla
from support.made_once import made_once
from support.models import colour_yolo
from support.shell import isolate

from trt_infer_ros import child
from trt_infer_ros.backends.cuda import bindings, program
from trt_infer_ros.backends.tensorrt import probe
from trt_infer_ros.building.dla.modules import Module
from trt_infer_ros.building.tensorrt import api

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")

# Child processes inherit these: DDS stays on this machine, and the package is this checkout.
isolate(os.environ)
# Tests run side by side, so these libraries' own threads would only spin and wait for a core.
for variable in ("OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM", "ORT_INTRA_OP_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
# Hundreds of children would each fault in fresh pages for every large array.
os.environ.setdefault("MALLOC_MMAP_THRESHOLD_", str(32 << 20))
os.environ.setdefault("MALLOC_TRIM_THRESHOLD_", str(64 << 20))
os.environ.setdefault("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [os.environ.get("PYTHONPATH"), str(Path(__file__).parents[1])])
)

HAS_ROS = importlib.util.find_spec("rclpy") is not None
collect_ignore = [] if HAS_ROS else ["ros", "replay", "install"]
machine = cache(probe.probe)
if HAS_ROS:  # importing launch makes every later logger keep its records from caplog
    importlib.import_module("launch")
    logging.setLoggerClass(logging.Logger)


@pytest.hookimpl(hookwrapper=True)
def pytest_cmdline_main(config):
    """With no path, it runs in five processes, as many tests wait, and it downloads no model."""
    if config.args == ["test"]:
        config.option.markexpr = config.option.markexpr or "not hub"
        is_worker = "PYTEST_XDIST_WORKER" in os.environ
        if not is_worker and getattr(config.option, "numprocesses", 0) is None:
            config.option.numprocesses, config.option.dist = 5, "worksteal"
    yield


def pytest_report_header():
    names = "ROS_DISTRO", "RMW_IMPLEMENTATION", "ROS_DOMAIN_ID"
    return ", ".join(f"{name}={os.environ.get(name, 'unset')}" for name in names)


def pytest_collection_finish():
    gc.freeze()  # or every collection would walk all the tests and their modules


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item):
    """A lifecycle node keeps its DDS participant until it is collected.

    Meanwhile it hides a later node of its name, and Humble's Fast DDS can crash while another
    participant of the process ends.
    """
    yield
    if item.get_closest_marker("node_in_process"):
        gc.collect()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not machine().gpus:
        pytest.skip(machine().problem.splitlines()[0])
    if item.get_closest_marker("tensorrt") and machine().problem:
        pytest.skip(machine().problem.splitlines()[0])
    if item.get_closest_marker("ros") and not HAS_ROS:
        pytest.skip("ROS 2 is not sourced")


@cache
def lasting_builder():
    """TensorRT loads gigabytes of kernels for its first builder, and unloads them with the last."""
    real = api.installed_api()
    return real, real.trt.Builder(real.logger)


@pytest.fixture(autouse=True)
def quick_builds(request, monkeypatch):
    """Real engines are built in this process. The nodes that tests start still use a child."""
    if request.node.get_closest_marker("tensorrt") and not request.node.get_closest_marker("ros"):
        lasting_builder()
        monkeypatch.setattr(child, "run_in_child", lambda work, _: work())


@pytest.fixture(scope="session")
def samples():
    """The folder of sample photos, models and bags, which is not part of the repository."""
    folder = os.environ.get("TRT_INFER_SAMPLES")
    if not folder or not Path(folder).is_dir():
        pytest.skip("TRT_INFER_SAMPLES does not name a folder of samples")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def colour_model(tmp_path_factory):
    return colour_yolo(tmp_path_factory.mktemp("models") / "colours.onnx")


@pytest.fixture
def peer(tmp_path):
    from support.ros import Peer

    peer = Peer(tmp_path)
    yield peer
    peer.close()


@pytest.fixture
def no_gpu():
    if machine().gpus:
        pytest.skip("this is about a machine without a GPU")


@pytest.fixture(scope="session")
def cpu_kernels():
    pytest.importorskip("cuda.bindings.driver")
    from support.cuda_on_cpu import compile_for_cpu

    if not shutil.which("g++"):
        pytest.skip("there is no g++")
    return ctypes.CDLL(made_once("kernels", compile_for_cpu) / "kernels.so")


@pytest.fixture
def kernels_on_cpu(monkeypatch, cpu_kernels):
    """A CUDA driver whose memory is the host's, and which runs the kernels' source on the CPU."""
    from support.cuda_on_cpu import KernelDriver

    driver = KernelDriver(cpu_kernels)
    monkeypatch.setattr(bindings, "_load", lambda *_: driver)
    monkeypatch.setattr(program, "compile_kernels", lambda _: b"")
    bindings.driver.cache_clear()
    yield driver
    bindings.driver.cache_clear()


@pytest.fixture
def jetson(monkeypatch, tmp_path):
    """Makes this machine an Orin, without NVRTC unless it is given `cpu_kernels`.

    `become` returns the stand-in's `world`.
    """
    pytest.importorskip("cuda.bindings.driver")
    pytest.importorskip("onnxruntime")
    from support.absent_gpu import Driver
    from support.cuda_on_cpu import KernelDriver
    from support.stand_in import stand_in
    from support.tensorrt_bindings import UnavailableError

    caches = (api.installed_api, bindings.driver, bindings.nvrtc, program.compile_kernels)

    def load(name, _):
        if "nvrtc" in name:
            raise RuntimeError("libnvrtc.so: cannot open shared object file")
        return driver

    def become(generation=10, *, cores=2, module=Module("AGX Orin", 2), kernels=None):  # noqa: B008
        nonlocal driver
        if kernels:
            driver = KernelDriver(kernels)
            monkeypatch.setattr(program, "compile_kernels", lambda _: b"")
        try:
            trt, world = stand_in(generation, driver, cores=cores)
        except UnavailableError as error:
            pytest.skip(f"NVIDIA's bindings cannot be had here: {error}")
        monkeypatch.setattr(api, "require", lambda *_, **__: trt)
        monkeypatch.setattr(bindings, "_load", load)
        monkeypatch.setattr(probe, "read_module", lambda: module)
        for each in caches:
            each.cache_clear()
        return world

    driver = Driver()
    monkeypatch.setattr(child, "run_in_child", lambda work, _: work())  # a child has no stand-in
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    yield become
    for each in caches:
        each.cache_clear()
    assert not driver.buffers, "device memory was leaked"


@pytest.fixture
def gpu_as_dla(monkeypatch):
    """Real TensorRT runs a DLA's graph, scales and tensor formats, with the GPU as the core."""
    pretend_the_gpu_is_a_dla(monkeypatch.setattr)
    monkeypatch.setattr(child, "run_in_child", lambda work, _: work())

"""The wheels that a Jetson gets, under an emulator, on an Orin with 8 of its 12 cores online."""

import configparser
import json
import os
import shutil
import subprocess
import sys

import onnx
import pytest
from dla.graphs import yolo
from support.checkout import ROOT

from trt_infer_ros.images.files import PHOTOS
from trt_infer_ros.storage import default_cache_dir
from trt_infer_ros.transport.shared.library import OWN_RUNTIME, compile_library

ABORTING = "onnxruntime==1.23.2"
CROSS_COMPILER = "aarch64-linux-gnu-g++"


@pytest.fixture(scope="module")
def orin():
    """TRT_INFER_ARM_PYTHON names a Python 3.10 for Arm, whose --install adds wheels."""
    python = os.environ.get("TRT_INFER_ARM_PYTHON")
    if not python:
        pytest.skip("TRT_INFER_ARM_PYTHON is not set")
    config = configparser.ConfigParser(interpolation=None)
    config.read(ROOT / "setup.cfg")
    extras = [config["options.extras_require"][name] for name in ("cpu", "cuda12", "bags")]
    wanted = "\n".join([config["options"]["install_requires"], *extras]).splitlines()
    jetpack = "numpy~=1.21.5", "opencv-python-headless==4.5.4.60"
    ours = ("PYTHONPATH", "LD_LIBRARY_PATH", "PATH")
    environment = {k: v for k, v in os.environ.items() if k not in ours}
    environment["PATH"] = os.environ["PATH"].split(f"{sys.prefix}/bin:")[-1]
    subprocess.run(
        [python, "--install", *filter(None, wanted), *jetpack], env=environment, check=True
    )

    def run(*words, first_on_path=None, program=("-m", "trt_infer_ros")):
        path = os.pathsep.join(str(each) for each in (first_on_path, ROOT) if each)
        command = python, *program, *words
        how = {"env": environment | {"PYTHONPATH": path}, "capture_output": True, "text": True}
        return subprocess.run(command, **how)

    return run


@pytest.fixture(scope="module")
def users_own_runtime():
    folder = default_cache_dir() / f"env/{ABORTING.replace('==', '-')}-aarch64"
    if not (folder / "onnxruntime").exists():
        arm = "--platform=manylinux_2_27_aarch64", "--python-version=3.10", "--only-binary=:all:"
        pip = sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", *arm
        subprocess.run([*pip, "--target", folder, ABORTING], check=True)
    return folder


@pytest.fixture
def model(tmp_path):
    onnx.save(yolo(size=(96, 64)), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def assert_is_prepared_for_the_dla(done):
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert (report["dla_subgraphs"], report["dla_share"]) == (1, 1)


def test_our_wheels_prepare_and_calibrate_a_model_with_cores_offline(orin, model, tmp_path):
    done = orin("inspect", model, "--device=dla:0", "--json")
    assert_is_prepared_for_the_dla(done)
    assert "NumPy" not in done.stderr
    flags = "--device=cpu", f"--calibration={PHOTOS}", f"--cache-dir={tmp_path}"
    done = orin("build", model, *flags)
    assert done.returncode == 0, done.stderr
    assert len(list(tmp_path.glob("calibrations/*.cache"))) == 1


def test_a_runtime_that_would_abort_is_named_and_the_dla_does_without_it(
    orin, model, users_own_runtime
):
    done = orin("inspect", model, "--device=dla:0", "--json", first_on_path=users_own_runtime)
    assert_is_prepared_for_the_dla(done)
    assert "checked in NumPy" in done.stderr
    done = orin("build", model, "--device=cpu", first_on_path=users_own_runtime)
    assert done.returncode == 2
    assert "aborts while CPU cores are offline, as 4 are here" in done.stderr
    assert "pip install 'onnxruntime<1.19'" in done.stderr
    findings = json.loads(orin("doctor", "--json", first_on_path=users_own_runtime).stdout)[
        "findings"
    ]
    assert [each["level"] for each in findings if each["key"] == "onnxruntime"] == ["WARN"]


def test_the_system_counter_is_read_in_nanoseconds(orin):
    """It moves by at least the clock's time inside two readings, and at most that around them."""
    program = """import time
from trt_infer_ros.ros.camera.system_counter import counter_ns
def now():
    return time.monotonic_ns(), counter_ns(), time.monotonic_ns()
first = now()
time.sleep(0.2)
second = now()
assert 0.99 * (second[0] - first[2]) < second[1] - first[1] < 1.01 * (second[2] - first[0])"""
    done = orin(program=("-c", program))
    assert done.returncode == 0, done.stderr


def test_the_library_of_share_compiles_for_arm(tmp_path):
    if not shutil.which(CROSS_COMPILER):
        pytest.skip(f"{CROSS_COMPILER} is not installed")
    library = tmp_path / "share.so"
    compile_library([CROSS_COMPILER, *OWN_RUNTIME, "-Wall", "-Wextra", "-Werror"], library)
    symbols = subprocess.check_output(["readelf", "-hW", "--dyn-syms", library], text=True)
    assert "AArch64" in symbols and " rcl_publish\n" in symbols

"""package.xml: the version, and the dependencies that rosdep installs."""

import configparser
import re

import pytest
from support.checkout import ROOT

import trt_infer_ros
from trt_infer_ros.tools.cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of catkin_pkg's parser

# Each requirement's key in rosdep, if it has one.
KEYS = {
    "filelock": "python3-filelock",
    "huggingface_hub": "python3-huggingface-hub-pip",
    "Jinja2": "python3-jinja2",
    "lap": None,
    "numpy": "python3-numpy",
    "onnx": None,
    "opencv-python-headless": "python3-opencv",
    "PyYAML": "python3-yaml",
    "rich": "python3-rich",
    "safetensors": None,
    "simplejpeg": "python3-simplejpeg-pip",
}


@pytest.fixture
def manifest():
    warnings = []
    package = pytest.importorskip("catkin_pkg.package").parse_package(ROOT, warnings=warnings)
    assert (package.get_build_type(), warnings) == ("ament_python", [])
    return package


def installed_by_rosdep(manifest, environment):
    manifest.evaluate_conditions(environment)
    return {each.name for each in manifest.exec_depends if each.evaluated_condition}


def test_the_code_and_the_command_have_its_version(manifest, capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"trt-infer {manifest.version}\n"
    assert trt_infer_ros.__version__ == manifest.version


def test_it_has_each_requirement_that_rosdep_knows(manifest):
    setup = configparser.ConfigParser(interpolation=None)
    setup.read(ROOT / "setup.cfg")
    required = re.findall(r"^[\w-]+", setup["options"]["install_requires"], re.MULTILINE)
    keys = {KEYS[name] for name in required} - {None}
    assert keys <= installed_by_rosdep(manifest, {"PIP_BREAK_SYSTEM_PACKAGES": "1"})


def test_rosdep_needs_pip_only_where_that_is_allowed(manifest):
    keys = installed_by_rosdep(manifest, {})
    assert "python3-rich" in keys and not [key for key in keys if key.endswith("-pip")]


def test_it_has_each_package_of_messages_that_the_code_names(manifest):
    code = "".join(file.read_text() for file in (ROOT / "trt_infer_ros/ros").rglob("*.py"))
    named = set(re.findall(r"\b(\w+)[./](?:msg|srv)\b", code))
    assert "sensor_msgs" in named and named <= installed_by_rosdep(manifest, {})

"""How scripts/run chooses the Python for a ROS 2 that it downloads."""

import platform
import runpy
import sys

import pytest
from support.checkout import ROOT
from support.shell import isolate

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="it downloads for x86-64")

find_python312 = runpy.run_path(str(ROOT / "scripts/fetch_ros.py"))["find_python312"]


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def python_at(path):
    """A program that passes for a suitable Python."""
    return str(script(path, f"echo {path}"))


@pytest.fixture
def pyenv(tmp_path, monkeypatch):
    """The only Python of a machine, on which scripts/run itself runs."""
    python = python_at(tmp_path / "pyenv/versions/3.12.1/bin/python3.12")
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path / "pyenv"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(sys, "executable", python)
    return python


def environment_of(python, cache, *, system_packages="false"):
    """A complete one."""
    (venv := cache / "venv-0/bin").mkdir(parents=True)
    (venv / "python").symlink_to(python)
    venv.with_name("pyvenv.cfg").write_text(f"include-system-site-packages = {system_packages}\n")
    venv.with_name("ready-0").touch()


def test_the_system_s_python_is_found_behind_pyenv_s_shim(pyenv, tmp_path, monkeypatch):
    script(tmp_path / "pyenv/shims/python3.12", pyenv)
    monkeypatch.setenv("PATH", f"{tmp_path}/pyenv/shims:{tmp_path}/bin")
    system = python_at(tmp_path / "bin/python3.12")
    assert find_python312(tmp_path) == system


def test_one_is_installed_rather_than_pyenv_s_used(pyenv, tmp_path):
    python_at(own := tmp_path / "python/bin/python3.12")
    packed = own.rename(tmp_path / "packed")
    script(tmp_path / "bin/micromamba", f"/bin/mv {packed} {own}")
    assert find_python312(tmp_path) == str(own)


def test_pyenv_s_serves_without_a_network_and_a_complete_environment_is_kept(pyenv, tmp_path):
    script(tmp_path / "bin/micromamba", f"echo tried >> {tmp_path}/tries; exit 1")
    assert find_python312(tmp_path) == pyenv
    environment_of(pyenv, tmp_path)
    python_at(tmp_path / "python/bin/python3.12")
    assert find_python312(tmp_path) == pyenv
    assert (tmp_path / "tries").read_text() == "tried\n"


def test_an_environment_whose_python_is_gone_is_passed_over(pyenv, tmp_path):
    environment_of(tmp_path / "gone", tmp_path)
    assert find_python312(tmp_path) == pyenv


def test_the_environment_of_a_sourced_ros_is_passed_over(pyenv, tmp_path):
    environment_of(python_at(tmp_path / "other"), tmp_path, system_packages="true")
    assert find_python312(tmp_path) == pyenv


def test_a_python_that_cannot_be_run_is_passed_over(pyenv, tmp_path):
    script(tmp_path / "bin/python3.12", "").chmod(0o644)
    assert find_python312(tmp_path) == pyenv


def test_no_ros_or_dds_setting_of_the_shell_reaches_the_tests():
    clean = {"ROS_DISTRO": "jazzy", "TRT_INFER_TEST_DOMAIN": "33", "HOME": "/home/user"}
    shell = clean | {
        "ROS_DOMAIN_ID": "0",
        "ROS_LOCALHOST_ONLY": "1",
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "SUBNET",
        "ROS_DISCOVERY_SERVER": "127.0.0.1:11811",
        "RMW_IMPLEMENTATION": "rmw_zenoh_cpp",
        "FASTRTPS_DEFAULT_PROFILES_FILE": "own.xml",
        "CYCLONEDDS_URI": "own.xml",
        "RCUTILS_CONSOLE_OUTPUT_FORMAT": "{time}",
    }
    isolate(clean)
    isolate(shell)
    assert shell == clean
    assert (shell["ROS_DOMAIN_ID"], shell["ROS_AUTOMATIC_DISCOVERY_RANGE"]) == ("33", "LOCALHOST")

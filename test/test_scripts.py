"""How scripts/run chooses the Python for a ROS 2 that it downloads."""

import platform
import runpy
import sys
from pathlib import Path

import pytest
from support.checkout import ROOT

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


def test_the_system_s_python_is_preferred_to_pyenv_s(pyenv, tmp_path):
    system = python_at(tmp_path / "bin/python3.12")
    assert find_python312(tmp_path) == system


def test_one_is_installed_rather_than_pyenv_s_used(pyenv, tmp_path):
    python_at(own := tmp_path / "python/bin/python3.12")
    packed = own.rename(tmp_path / "packed")
    script(tmp_path / "bin/micromamba", f"/bin/mv {packed} {own}")
    assert find_python312(tmp_path) == str(own)


def test_pyenv_s_serves_without_a_network_and_the_installer_is_tried_once(pyenv, tmp_path):
    script(tmp_path / "bin/micromamba", f"echo tried >> {tmp_path}/tries; exit 1")
    assert [find_python312(tmp_path) for _ in range(2)] == [pyenv] * 2
    assert (tmp_path / "tries").read_text() == "tried\n"


def test_a_chosen_python_that_is_gone_is_replaced(pyenv, tmp_path):
    system = python_at(tmp_path / "bin/python3.12")
    Path(find_python312(tmp_path)).unlink()
    assert find_python312(tmp_path) == pyenv != system

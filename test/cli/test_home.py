"""A start without HOME, as under systemd or in a container."""

import os
import subprocess
import sys

import pytest

from trt_infer_ros.storage import default_cache_dir
from trt_infer_ros.tools.cli.main import main

PLACES = ("HOME", "XDG_CACHE_HOME", "ROS_HOME", "ROS_LOG_DIR")
PROGRAM = """import pwd, sys, types
from trt_infer_ros.tools.cli.main import main
pwd.getpwuid = lambda _: types.SimpleNamespace(pw_dir=sys.argv[1])
sys.exit(main(sys.argv[2:]))"""


def run_without_home(account_s_home, *words, cwd):
    environment = {name: value for name, value in os.environ.items() if name not in PLACES}
    command = sys.executable, "-c", PROGRAM, account_s_home, *words
    return subprocess.run(command, env=environment, cwd=cwd, capture_output=True, text=True)


@pytest.mark.ros
def test_ros_logs_to_the_account_s_home(tmp_path):
    done = run_without_home(tmp_path, "node", "--device=cpu", "--model=absent.onnx", cwd=tmp_path)
    assert "neither a file nor a built-in name" in done.stderr
    assert list(tmp_path.glob(".ros/log/*"))


@pytest.mark.ros
@pytest.mark.parametrize("verb", ["node", "top"])
def test_without_any_home_the_advice_names_the_variables(tmp_path, verb):
    done = run_without_home("", verb, cwd=tmp_path)
    assert done.returncode == 2 and "\nSet the variable HOME, or ROS_LOG_DIR" in done.stderr
    assert not list(tmp_path.iterdir())


def test_without_any_home_the_cache_must_be_named(monkeypatch, capsys, tmp_path):
    for name in PLACES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    assert main(["cache", "list"]) == 2
    assert "HOME is not set" in capsys.readouterr().err
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert default_cache_dir() == tmp_path / "trt_infer_ros"

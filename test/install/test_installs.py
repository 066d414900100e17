"""Each way of installing, used from outside the checkout."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from support.checkout import ROOT, copy_checkout

from trt_infer_ros.images.files import PHOTOS

pytestmark = pytest.mark.ros

PIP = sys.executable, "-m", "pip", "--quiet"
LOOK_AROUND = """
import json, pathlib, trt_infer_ros
from ament_index_python import get_package_share_directory
from launch.launch_description_sources import get_launch_description_from_python_launch_file as load
share = pathlib.Path(get_package_share_directory("trt_infer_ros"))
package = pathlib.Path(trt_infer_ros.__file__).resolve().parent
files = [each.relative_to(package) for each in package.rglob("*.*")]
files += [each.relative_to(share) for each in share.glob("config/*")]
files += [each.relative_to(share) for each in share.glob("launch/*.py") if load(str(each))]
print(json.dumps([str(package), *map(str, files)]))
"""


def without_this_checkout():
    def is_ours(folder):
        return any(Path(folder, inner, "trt_infer_ros").exists() for inner in ("", "share"))

    environment = dict(os.environ)
    for name in ("PYTHONPATH", "AMENT_PREFIX_PATH"):
        folders = environment.get(name, "").split(os.pathsep)
        environment[name] = os.pathsep.join(each for each in folders if not is_ours(each))
    return environment


def run(*command, cwd, environment=None):
    environment = environment or without_this_checkout()
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    return copy_checkout(tmp_path / "src/trt_infer_ros")


def check(environment, folder, source, model):
    package, *files = json.loads(
        run(sys.executable, "-c", LOOK_AROUND, cwd="/", environment=environment)
    )
    assert Path(package).is_relative_to(folder)
    for part, base in (("trt_infer_ros", "trt_infer_ros"), ("config", ""), ("launch", "")):
        shipped = (each for each in (source / part).rglob("*.*") if each.suffix != ".pyc")
        assert {str(each.relative_to(source / base)) for each in shipped} <= set(files)
    ros2_run = sys.executable, "-c", "from ros2cli.cli import main; exit(main())", "run"
    camera = *ros2_run, "trt_infer_ros", "camera_node", PHOTOS, "--topic=/installed/image"
    run(*camera, cwd="/", environment=environment)
    for header in source.glob("include/trt_infer_ros/*.hpp"):
        installed = set(folder.rglob(f"include/trt_infer_ros/{header.name}")) - {header}
        assert installed
    share = *ros2_run, "trt_infer_ros", "trt-infer", "share", f"--cache-dir={folder}/cache", "--"
    maps = run(*share, "cat", "/proc/self/maps", cwd="/", environment=environment)
    assert f"{folder}/cache/share/libtrt_infer_share" in maps
    flags = f"--model={model}", "--device=cpu", f"--output={folder}/demo", "--json"
    said = run(
        *ros2_run, "trt_infer_ros", "trt-infer", "demo", *flags, cwd="/", environment=environment
    )
    assert json.loads(said)["frames"] == len(list(PHOTOS.glob("*.jpg")))
    process = "process", PHOTOS, *flags[:2], f"--output={folder}/found.jsonl"
    run(*ros2_run, "trt_infer_ros", "trt-infer", *process, cwd="/", environment=environment)
    assert len((folder / "found.jsonl").read_text().splitlines()) == json.loads(said)["frames"]


@pytest.mark.skipif(not find_spec("colcon_ros"), reason="colcon is not installed")
@pytest.mark.parametrize("flags", [[], ["--symlink-install"]], ids=["plain", "symlinks"])
def test_colcon(tmp_path, source, colour_model, flags):
    colcon = sys.executable, "-m", "colcon"
    run(*colcon, "build", *flags, cwd=tmp_path)
    sourced = run("sh", "-c", ". install/local_setup.sh && env -0", cwd=tmp_path)
    environment = dict(line.split("=", 1) for line in sourced.split("\0") if line)
    check(environment, tmp_path, source, colour_model)
    some = "--return-code-on-test-failure", "--pytest-args", "test/settings"
    run(*colcon, "test", *some, cwd=tmp_path)


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_pip(tmp_path, source, colour_model, way):
    alone = "--no-deps", "--no-build-isolation"
    if way == "wheel":
        run(*PIP, "wheel", *alone, source, cwd=tmp_path)
        (wanted,) = tmp_path.glob("*.whl")
    else:
        author = "-c", "user.name=test", "-c", "user.email=test@example.com"
        for words in (["init"], ["add", "."], [*author, "commit", "-m", "Copy"]):
            run("git", *words, cwd=source)
        wanted = f"git+{source.as_uri()}"
    prefix = tmp_path / "prefix"
    run(*PIP, "install", *alone, "--ignore-installed", "--prefix", prefix, wanted, cwd=tmp_path)
    environment = without_this_checkout()
    environment["AMENT_PREFIX_PATH"] += f"{os.pathsep}{prefix}"
    environment["PYTHONPATH"] += f"{os.pathsep}{next(prefix.rglob('*-packages'))}"
    check(environment, tmp_path, source, colour_model)


def test_the_manifest_is_valid():
    package = pytest.importorskip("catkin_pkg.package").parse_package(ROOT, warnings=(found := []))
    assert (package.get_build_type(), found) == ("ament_python", [])

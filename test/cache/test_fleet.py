"""Build once from the robot's file, copy the cache, and never build on the robot."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
import yaml
from backends.test_dla import builds, model  # noqa: F401
from support.models import colour_classifier, colour_yolo

from trt_infer_ros import Detector, child, storage
from trt_infer_ros.backends.tensorrt import cache
from trt_infer_ros.building.refusal import BuildRefusedError
from trt_infer_ros.building.tensorrt.api import installed_api
from trt_infer_ros.building.tensorrt.plan import Plan
from trt_infer_ros.building.tensorrt.recipe import Recipe
from trt_infer_ros.cache.entries import list_entries
from trt_infer_ros.images.files import PHOTOS
from trt_infer_ros.pipeline import Pipeline
from trt_infer_ros.settings import Device, Settings
from trt_infer_ros.tools.cli.main import main

# ruff: noqa: F811 - the fixture is imported

CAMERAS = {"model": "net.onnx", "image_topics": ["/a", "/b"]}
ROBOTS = {
    "tiles and a second stage": {"tiles": ["2x1", "1x1"], "secondary.model": "kinds.onnx"},
    "several devices": {"device": ["gpu", "dla:0", "dla:1"], "secondary.model": "kinds.onnx"},
    "several models": {
        "models": ["near", "far"],
        "near.device": "gpu",
        "near.image_topics": ["/b"],
        "near.secondary.model": "kinds.onnx",
        "near.secondary.max_crops": 3,
        "far.resize": "stretch",
    },
}


@pytest.fixture(autouse=True)
def world(jetson, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    colour_yolo(tmp_path / "net.onnx", size=(64, 64))
    colour_classifier(tmp_path / "kinds.onnx")
    return jetson()


def write_robot(values):
    values = CAMERAS | {"allow_build": False, "cache_dir": "robot"} | values
    Path("robot.yaml").write_text(yaml.safe_dump({"/**": {"ros__parameters": values}}))
    return values


def engines(folder):
    return sorted(Path(folder).glob("engines/*.engine"))


def open_and_close(model="net.onnx", **options):
    with Detector(model, **{"device": "gpu", "cache_dir": "robot"} | options) as detector:
        return detector.facts


def refusal(model="net.onnx", **options):
    with pytest.raises(BuildRefusedError) as caught:
        open_and_close(model, allow_build=False, **options)
    return str(caught.value)


@pytest.mark.parametrize("robot", ROBOTS.values(), ids=ROBOTS)
def test_the_build_makes_exactly_the_engines_that_the_node_opens(world, robot, monkeypatch):
    values = write_robot(robot)
    assert main(["build", "--params-file=robot.yaml", "--cache-dir=builder"]) == 0
    shutil.copytree("builder", "robot")
    built = builds(world)
    opened = set()
    read = Plan.read
    monkeypatch.setattr(Plan, "read", lambda path: opened.add(path) or read(path))
    pipeline = Pipeline(Settings.parse(values))
    pipeline.start()
    failures = [lane.failure for lane in pipeline.lanes]
    pipeline.close()
    assert not any(failures)
    assert sorted(opened) == engines("robot") and builds(world) == built > 1


def test_a_build_keeps_all_its_engines_whatever_the_cap(monkeypatch):
    monkeypatch.setattr("trt_infer_ros.cache.eviction.MEGABYTE", 1)
    models = {"models": ["p", "q"], "device": "gpu", "q.max_batch": 1, "cache_max_mb": 1}
    write_robot(models | {"allow_build": True})
    assert main(["build", "--params-file=robot.yaml"]) == 0
    assert len(engines("robot")) == 2
    with Detector("kinds.onnx", device="gpu", cache_dir="robot", cache_max_mb=1):
        open_and_close(max_batch=3, cache_max_mb=1)
        assert [path.name[:15] for path in engines("robot")] == [
            "kinds-gpu-fp16-",
            "net-gpu-fp16-b3",
        ]
    write_robot(models)
    assert main(["build", "--params-file=robot.yaml"]) == 0
    open_and_close(max_batch=4, cache_max_mb=1)
    assert [path.name.split("-")[3] for path in engines("robot")] == ["b1", "b2", "b4"]


def test_the_flag_makes_the_build_a_check(world, capsys):
    write_robot({})
    check = ["build", "--params-file=robot.yaml", "--allow-build=false"]
    assert main(check) == 2 and "holds no engine" in capsys.readouterr().err
    assert main(check[:2]) == 0 and main(check) == 0
    assert builds(world) == 1


def test_the_other_verbs_run_on_the_robot_s_own_engine(world, capsys):
    write_robot({"models": ["p", "q"], "device": "gpu", "p.max_batch": 1})
    assert main(["build", "--params-file=robot.yaml"]) == 0
    file = "--params-file=robot.yaml"
    capsys.readouterr()
    assert main(["detect", str(PHOTOS), file, "--params-model=q", "--json"]) == 0
    assert "-b2-" in json.loads(capsys.readouterr().out)["engine"]
    assert main(["bench", file, "--params-model=q", "--seconds=0.001", "--json"]) == 0
    assert [row["batch"] for row in json.loads(capsys.readouterr().out)["rows"]] == [1, 2]
    assert main(["process", str(PHOTOS), file, "--image-topics=/a", "--output=a.jsonl"]) == 0
    assert builds(world) == 2


def test_the_refusal_says_what_differs(world, monkeypatch):
    open_and_close()
    assert "its max_batch is '1', not '2'" in refusal(max_batch=2)
    assert "its precision is 'fp16', not 'fp32'" in refusal(precision="fp32")
    assert "its resize is 'auto', not 'stretch'" in refusal(resize="stretch")
    assert "its device is 'gpu', not 'dla'" in refusal(device="dla:0")
    assert "has engines only for net" in refusal("kinds.onnx")
    assert "has engines only for net" in refusal(**{"secondary.model": "kinds.onnx"})
    shutil.copy("net.onnx", "renamed.onnx")
    assert "its model is 'net', not 'renamed'" in refusal("renamed.onnx")
    with monkeypatch.context() as upgraded:
        upgraded.setattr(cache, "read_l4t", lambda: "36.4.4")
        assert "not 'Orin sm_87, 16 multiprocessors, L4T 36.4.4'" in refusal()
    storage.checksum_path(*engines("robot")).unlink()
    assert "lacks the .sha256 file" in refusal()
    colour_yolo(Path("net.onnx"), size=(64, 64), poison=True)
    assert "another version of the model's file" in refusal()
    assert builds(world) == 1


def test_the_refusal_s_command_builds_what_was_missing(world):
    options = {"image_topics": "a,b,c", "resize": "stretch", "optimization_level": 1}
    settings = Settings.parse(options)
    _, command = refusal(settings=settings).split("alone: trt-infer ")
    assert not Path("robot").exists()
    assert main(shlex.split(command)) == 0
    assert "-b3-" in open_and_close(settings=settings, allow_build=False)["engine"]


def test_nothing_is_downloaded_or_calibrated_for_a_refusal(monkeypatch):
    monkeypatch.setattr("trt_infer_ros.models.builtin.download", pytest.fail)
    assert "holds no engine" in refusal("detr-resnet-50")
    open_and_close()
    monkeypatch.setattr(child, "run_in_child", pytest.fail)
    for device in ("gpu", "cpu"):
        cause = refusal(device=device, precision="int8", calibration=PHOTOS)
        assert "has no INT8 calibration" in cause


def test_a_dla_s_cached_fallback_is_used_and_a_missing_one_is_not_replaced(world, model):
    world.dla_formats.remove("DLA_HWC4")
    open_and_close(model)
    plain = open_and_close(model, device="dla:0")["engine"]
    assert open_and_close(model, device="dla:0", allow_build=False)["engine"] == plain
    Path(plain).unlink()
    assert "a simpler engine of model for dla:0 would have" in refusal(model, device="dla:0")


def test_an_engine_of_the_first_release_is_used_where_none_may_be_built(world, caplog):
    new = Path(open_and_close()["engine"])
    recipe = Recipe.of(Path("net.onnx"), Settings(), Device("gpu"))
    old = new.with_name(recipe.file_name(tensorrt=installed_api().version, hardware="Orin sm_87"))
    storage.cached(old, new.read_bytes)
    new.unlink()
    assert open_and_close(allow_build=False)["engine"] == str(old)
    assert "another power mode" in caplog.text and builds(world) == 1


def test_the_list_says_what_an_engine_is_for_even_by_an_older_record(capsys):
    engine = Path(open_and_close(max_batch=2, resize="stretch")["engine"])
    assert main(["cache", "list", "--cache-dir=robot"]) == 0
    printed = capsys.readouterr().out
    assert "max_batch 2; input_size 64x64; tensorrt 10" in printed and "resize stretch" in printed
    plan = Plan.read(engine)
    del plan.record["built_for"]
    engine.unlink()
    storage.cached(engine, plan.to_bytes)
    assert open_and_close(max_batch=2, resize="stretch", allow_build=False)["engine"] == str(engine)
    assert "its max_batch is '2', not '1'" in refusal(resize="stretch")
    assert "its record does not say which" in refusal(max_batch=2)
    assert not any(entry.is_in_use() for entry in list_entries(Path("robot")))

"""The manual's commands, examples and links, read from its pages."""

import importlib
import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from argparse import ArgumentParser
from pathlib import Path

import cv2
import pytest
from precision.fragile import fragile_yolo, write_scenes
from support.models import scene
from test_public import PUBLIC

from trt_infer_ros.bags import Bag
from trt_infer_ros.bags.make import make_bag
from trt_infer_ros.tools.cli.flags import add_prefixed_flags

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "CHANGELOG.md",
    *sorted(ROOT.glob("docs/*.md")),
]
NEEDS_MORE = re.compile(
    r"\b(gpu|dla:\d|transfer|resnet-50|owlvit|accept|demo|share|top|camera(?= ))\b"
    r"|--attach|--ray|INCIDENT"
)


def commands(program):
    """What follows `program` on each line of code, without its [optional parts]."""
    pattern = rf"^(?:    )?(?:scripts/run )?{program} (.*?)(?: +#.*)?$"
    lines = (line for page in PAGES for line in re.findall(pattern, page.read_text(), re.M))
    return list(dict.fromkeys(re.sub(r" \[.*?]", "", line) for line in lines))


def python_example(page):
    return re.search(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S)[1]


@pytest.fixture
def run(tmp_path, colour_model):
    """Runs Python in a folder that holds the files which the manual names."""
    for folder in ("photos", "PHOTOS"):
        (tmp_path / folder).mkdir()
        cv2.imwrite(str(tmp_path / folder / "red.png"), scene(640, 480, red=(30, 60, 210, 180)))
    shutil.copy(tmp_path / "photos/red.png", tmp_path / "street.jpg")
    for name in ("yolo11n.onnx", "deeplab.onnx", "MODEL"):
        shutil.copy(colour_model, tmp_path / name)
    make_bag(tmp_path / "photos", tmp_path / "BAG", frames=10)
    fragile_yolo(tmp_path / "yolov8n.onnx")
    make_bag(write_scenes(tmp_path / "scenes"), tmp_path / "my_bag", frames=12)
    (tmp_path / "trt_infer_ros").symlink_to(ROOT / "trt_infer_ros")
    robot = {"models": ["people"], "people": {"model": "yolo11n.onnx"}}
    (tmp_path / "robot.yaml").write_text(json.dumps({"/**": {"ros__parameters": robot}}))
    (tmp_path / "data.yaml").write_text("val: photos\nnames: [red]\n")
    (tmp_path / "photos/red.txt").write_text("0 0.1875 0.25 0.28125 0.25\n")
    box = {"image_id": 1, "category_id": 1, "bbox": [30, 60, 180, 120]}
    coco = {"images": [{"id": 1, "file_name": "red.png"}], "categories": [{"id": 1, "name": "red"}]}
    (tmp_path / "instances.json").write_text(json.dumps(coco | {"annotations": [box]}))

    def run(*words, statuses=(0,)):
        environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}  # so that no engine is built
        how = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
        done = subprocess.run([sys.executable, *words], **how)
        assert done.returncode in statuses and "Traceback" not in done.stderr, done.stderr
        return done.stdout

    return run


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_every_link_leads_somewhere():
    links = [
        (page.parent / file if file else page, anchor)
        for page in PAGES
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    assert len(links) > 10
    assert [file for file, _ in links if not file.exists()] == []
    assert [(file.name, a) for file, a in links if a and a not in anchors(file)] == []


def test_every_picture_is_shown():
    text = "".join(page.read_text() for page in PAGES)
    assert [each.name for each in ROOT.glob("docs/images/*") if f"{each.name})" not in text] == []


def test_every_page_that_the_code_names_exists():
    files = [*ROOT.glob("trt_infer_ros/**/*.py"), *ROOT.glob("include/*/*")]
    files += [file for file in ROOT.glob("examples/*") if file.is_file()]
    named = {page for file in files for page in re.findall(r"docs/[\w-]+\.md", file.read_text())}
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_the_python_api_lists_every_public_name():
    names = " ".join(PUBLIC.values()).split()
    for package in ("trt_infer_ros", "trt_infer_ros.bags", "trt_infer_ros.replay"):
        names += importlib.import_module(package).__all__
    page = (ROOT / "docs/python-api.md").read_text()
    assert [name for name in names if f"`{name}`" not in page and f"# {name}\n" not in page] == []


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"{page.relative_to(ROOT)})" not in readme] == []


@pytest.mark.ros
@pytest.mark.parametrize(
    ("topic", "package"),
    [("ros2 bag play", "ros-humble-rosbag2-storage-mcap"), ("7.2.2", "SBSA")],
)
def test_a_page_names_the_package_that_its_topic_needs(topic, package):
    texts = [text for page in PAGES if topic in (text := page.read_text())]
    assert texts and all(package in text for text in texts)


def test_the_references_are_those_of_the_code(run):
    assert run(ROOT / "scripts/write_reference.py", "--check", statuses=(0, 1)) == ""


@pytest.mark.ros
@pytest.mark.parametrize("line", commands("trt-infer"))
def test_a_command_has_only_flags_that_exist(line):
    verb, *words = shlex.split(line)
    parser = ArgumentParser(allow_abbrev=False)
    importlib.import_module(f"trt_infer_ros.tools.cli.{verb.replace('-', '_')}").configure(parser)
    add_prefixed_flags(parser, words)
    assert parser.parse_known_args(words)[1] == []


@pytest.mark.ros
@pytest.mark.parametrize("line", commands("ros2 launch trt_infer_ros"))
def test_a_launch_line_has_only_arguments_that_exist(line):
    file, *words = shlex.split(line)
    description = runpy.run_path(str(ROOT / "launch" / file))["generate_launch_description"]()
    declared = {argument.name for argument in description.get_launch_arguments()}
    assert {word.partition(":=")[0] for word in words} <= declared


@pytest.mark.ros
def test_the_commands_that_need_no_gpu_run_in_their_order(run, tmp_path):
    """A verdict may be either: it depends on the machine. The demo has a test of its own."""
    lines = [
        line
        for line in commands("trt-infer")
        if line.startswith("inspect") or not NEEDS_MORE.search(line)
    ]
    verbs = {"detect", "doctor", "evaluate", "inspect", "make-bag", "process", "replay"}
    assert {line.split()[0] for line in lines} == verbs | {"build"}
    for line in lines:
        statuses = (0, 1) if line.startswith(("replay", "doctor")) else (0,)
        run("-m", "trt_infer_ros", *shlex.split(line), statuses=statuses)
    made = "report.html", "good.json", "accuracy.png", "all/drive.jsonl", "simulated.onnx"
    assert all((tmp_path / name).exists() for name in made)
    run("-c", python_example("docs/python-api.md"))
    with Bag(tmp_path / "copy") as copy:
        assert set(copy.topics) == {"/front", "/rear", "/left", "/right"}


def test_the_readmes_example_finds_the_box(run):
    assert run("-c", python_example("README.md")).split()[0] == "red"

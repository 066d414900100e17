"""The rules that keep the package in layers."""

import ast
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "trt_infer_ros"
# fmt: off
ORDER = [
    "passwords", "text", "errors", "signals", "storage", "version", "board", "child", "settings",
    "cache",
    "images", "results", "transport", "bags", "inputs", "models", "building", "backends",
    "telemetry", "runtime", "steps", "incidents", "pipeline", "detector", "ros", "replay", "tools",
]
# fmt: on


def imports():
    """Each (part of the package, module that it imports)."""
    for file in PACKAGE.rglob("*.py"):
        part = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from ((part, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                is_root = node.module == "trt_infer_ros" and node.names[0].name in ORDER
                yield part, f"trt_infer_ros.{node.names[0].name}" if is_root else node.module


def test_a_folder_imports_only_from_those_before_it():
    inner = {
        (part, name.split(".")[1]) for part, name in imports() if name.startswith("trt_infer_ros.")
    }
    upward = {
        (a, b) for a, b in inner if not a.startswith("__") and ORDER.index(b) > ORDER.index(a)
    }
    assert len(inner) > 50 and not upward


def test_only_ros_and_replay_import_ros():
    users = {part for part, name in imports() if re.match(r"rclpy|launch|ament|\w+_msgs", name)}
    assert users == {"ros", "replay", "transport"}  # the last only if it is given a node


def test_cuda_python_and_tensorrt_each_enter_through_one_file():
    assert not [name for _, name in imports() if re.match(r"(cuda|tensorrt)\b", name)]
    loaders = [
        f
        for f in PACKAGE.rglob("*.py")
        if re.search(r'require\("tensorrt"|"cuda\.bindings', f.read_text())
    ]
    assert sorted(file.name for file in loaders) == ["api.py", "bindings.py"]


def test_the_detector_needs_no_ros_and_the_settings_no_numpy():
    program = """import sys, trt_infer_ros.settings
assert "numpy" not in sys.modules
from trt_infer_ros import Detector
assert not {"rclpy", "onnxruntime", "tensorrt", "matplotlib"} & set(sys.modules)"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_no_code_outside_tasks_asks_which_task_it_has():
    branch = re.compile(r"task(?:\.name)? (?:==|!=|in) |isinstance\(\S*task\b")
    files = (file for file in PACKAGE.rglob("*.py") if not {"tasks", "heads"} & {*file.parts})
    assert [file.name for file in files if branch.search(file.read_text())] == []


def test_every_public_class_says_what_it_is():
    silent = [
        f"{file.relative_to(PACKAGE)}: {node.name}"
        for file in PACKAGE.rglob("*.py")
        for node in ast.parse(file.read_text()).body
        if isinstance(node, ast.ClassDef) and node.name[0] != "_" and not ast.get_docstring(node)
    ]
    assert silent == []

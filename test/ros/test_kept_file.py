"""Which start gets the parameters that were changed in the run before it."""

import json
import os

import pytest

from trt_infer_ros.ros.node.kept_file import KeptFile

GIVEN = {"model": "old.onnx", "image_topics": ["image"]}
CHANGED = {"model": "new.onnx", "classes": ["cup"]}


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.delenv("SYSTEMD_EXEC_PID", raising=False)
    file = KeptFile(tmp_path, "/trt_infer", GIVEN)
    file.write(CHANGED)
    return file


def test_only_the_same_node_gets_them(file, tmp_path, monkeypatch):
    assert KeptFile(tmp_path, "/rear/trt_infer", GIVEN).read() is None
    assert KeptFile(tmp_path, "/trt_infer", GIVEN | {"image_topics": ["rear"]}).read() is None
    with monkeypatch.context() as patch:
        patch.setenv("ROS_DOMAIN_ID", "101")
        assert KeptFile(tmp_path, "/trt_infer", GIVEN).read() is None
    assert KeptFile(tmp_path, "/trt_infer", GIVEN).read().parameters == CHANGED


def test_other_parameters_end_them_for_good(file, tmp_path, caplog):
    assert KeptFile(tmp_path, "/trt_infer", GIVEN | {"device": "cpu"}).read() is None
    assert "not keeping model='new.onnx'" in caplog.text
    assert file.read() is None


# Two starts, each as the node's parent, its process group, and the process that systemd started.
STARTS = {
    "a respawn": ((10, 10, ""), (10, 10, ""), True),
    "a service's restart": ((10, 10, 10), (20, 20, 20), True),
    "a restart of a service's script": ((11, 10, 10), (21, 20, 20), True),
    "two launches": ((10, 10, ""), (20, 20, ""), False),
    "two launches from one script": ((11, 10, ""), (12, 10, ""), False),
    "two commands in one terminal": ((10, 11, ""), (10, 12, ""), False),
    "two launches on a desktop that systemd runs": ((10, 10, 5), (20, 20, 5), False),
}


@pytest.mark.parametrize(("first", "second", "is_kept"), STARTS.values(), ids=STARTS)
def test_a_new_launch_gets_them_only_from_systemd(tmp_path, monkeypatch, first, second, is_kept):
    def start(parent, group, service):
        monkeypatch.setattr(os, "getppid", lambda: parent)
        monkeypatch.setattr(os, "getpgrp", lambda: group)
        monkeypatch.setenv("SYSTEMD_EXEC_PID", str(service))
        return KeptFile(tmp_path, "/trt_infer", GIVEN)

    start(*first).write(CHANGED)
    assert (start(*second).read() is not None) == is_kept


@pytest.mark.parametrize("change", [{"version": 2}, {"parameters": []}, {"more": 1}, None])
def test_a_file_that_cannot_be_read_is_ignored_with_a_word(file, caplog, change):
    content = json.loads(file.path.read_text())
    file.path.write_text(json.dumps(content | change) if change else "{")
    assert file.read() is None
    assert "ignoring the changed parameters" in caplog.text


def test_a_folder_that_cannot_be_written_is_a_warning(file, caplog):
    KeptFile(file.path, "/trt_infer", GIVEN).write(CHANGED)
    assert "would be lost in a respawn" in caplog.text

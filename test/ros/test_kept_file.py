"""Which start gets the parameters that were changed in the run before it."""

import json
import os

import pytest

from trt_infer_ros.ros.node.kept_file import KeptFile

GIVEN = {"model": "old.onnx", "image_topics": ["image"]}
CHANGED = {"model": "new.onnx", "classes": ["cup"]}


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.delenv("INVOCATION_ID", raising=False)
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


@pytest.mark.parametrize("is_service", [False, True])
def test_a_new_launch_gets_them_only_from_systemd(file, tmp_path, monkeypatch, is_service):
    def launch(number):
        monkeypatch.setattr(os, "getpgrp", lambda: number)
        if is_service:
            monkeypatch.setenv("INVOCATION_ID", str(number))
        return KeptFile(tmp_path, "/trt_infer", GIVEN)

    launch(1).write(CHANGED)
    assert (launch(2).read() is not None) == is_service


@pytest.mark.parametrize("change", [{"version": 2}, {"parameters": []}, {"more": 1}, None])
def test_a_file_that_cannot_be_read_is_ignored_with_a_word(file, caplog, change):
    content = json.loads(file.path.read_text())
    file.path.write_text(json.dumps(content | change) if change else "{")
    assert file.read() is None
    assert "ignoring the changed parameters" in caplog.text


def test_a_folder_that_cannot_be_written_is_a_warning(file, caplog):
    KeptFile(file.path, "/trt_infer", GIVEN).write(CHANGED)
    assert "would be lost in a respawn" in caplog.text

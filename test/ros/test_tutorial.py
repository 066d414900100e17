"""The tutorial's commands in their order, on a model with real weights."""

import re
import shutil
import signal
import subprocess

import pytest
from support.checkout import ROOT
from support.task_models import sample_model

pytestmark = pytest.mark.ros

PAGE = (ROOT / "docs/tutorial.md").read_text()


def test_its_subscriber_is_the_example_s():
    shown = re.search(r"```python\n(.*?)```", PAGE, re.S)[1]
    assert shown in (ROOT / "examples/print_tracks.py").read_text()


@pytest.mark.skipif(not shutil.which("trt-infer"), reason="this is not under scripts/run")
def test_it_leads_to_tracked_objects(peer, samples, tmp_path, monkeypatch, request):
    """The demo has a test of its own, and the last three commands need a camera."""
    lines = [line.split() for line in re.findall(r"^    scripts/run (.*)", PAGE, re.M)]
    _, inspect, detect, launch, echo, subscribe, diagnose, _, _, _ = lines
    sample_model(samples, tmp_path, "yolov8n-dynamic").rename(tmp_path / "yolo11n.onnx")
    for folder in ("trt_infer_ros", "examples"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # so that no engine is built
    request.addfinalizer(lambda: subprocess.run(["ros2", "daemon", "stop"]))  # echo starts one

    def printed(words):
        return subprocess.check_output(words, text=True, timeout=120)

    assert "640x640" in printed(inspect)
    assert "person" in printed(detect) and (tmp_path / "found/astronaut.annotated.jpg").exists()
    peer.execute([*launch, "track_memory_s:=600"])  # the id must outlast a busy machine's stall
    peer.wait(lambda: "ready:" in peer.log)
    assert "class_id: person" in printed(echo)

    def published():
        topics = peer.node.get_publisher_names_and_types_by_node("trt_infer", "/")
        return {name.rpartition("/")[2] for name, _ in topics}

    peer.wait(lambda: "trt_infer" in peer.node.get_node_names())
    peer.wait(lambda: {"detections", "health"} <= published())  # discovery takes a while
    reference = (ROOT / "docs/topics.md").read_text()
    of_ros = {"rosout", "parameter_events", "transition_event"}
    assert {name for name in published() - of_ros if f"{name}`" not in reference} == set()

    subscriber = peer.execute(subscribe)
    peer.wait(lambda: peer.log.count("person #1 is at") > 3)
    subscriber.send_signal(signal.SIGINT)
    assert subscriber.wait(30) == 0
    status = printed(diagnose)
    assert all(word in status for word in ("trt_infer: /image", "total_p50_ms", "superseded"))

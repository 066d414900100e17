"""Faulty cameras, the C++ example and the soak, each against a real node."""

import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest
from support.models import assert_finds
from support.ros import PATIENCE_S, detections_of
from support.shared import ROOT, compiled, frame_at, held_by, send_ring
from vision_msgs.msg import Detection2DArray

from trt_infer_ros.transport.shared.address import socket_path

pytestmark = pytest.mark.ros


@contextmanager
def camera_by_hand(topic):
    """The node's connection to a socket of this test."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(str(socket_path(topic)))
        try:
            listener.listen()
            listener.settimeout(PATIENCE_S)
            with listener.accept()[0] as connection:
                yield connection
        finally:
            socket_path(topic).unlink()


def test_refusals_are_counted_and_explained(peer, colour_model):
    node, topic = peer.start_node(model=colour_model), f"{peer.namespace}/image"
    with camera_by_hand(topic) as camera:
        send_ring(camera, sealed=False)
        status = peer.status("image", lambda status: "not sealed" in status.message)
        assert status.level >= 1 and status["source"] == "dds"
    with camera_by_hand(topic) as camera:
        camera.send(b"TRTF\2" + frame_at()[5:])
        peer.status("image", lambda status: "version 2" in status.message)
    with camera_by_hand(topic) as camera:
        send_ring(camera)
        for sequence, place in enumerate([(4090, 48), (0, 47), (0, 48)], 1):
            camera.send(frame_at(*place, sequence=sequence))
        status = peer.status("image", lambda status: status["published"] == "1")
        assert held_by(node.pid)[0] == 1
    reasons = "bad_offer", "bad_descriptor", "malformed"
    assert [status[f"dropped_{reason}"] for reason in reasons] == ["2", "1", "1"]
    assert (status["received"], status["source"]) == ("5", "shared memory")
    peer.wait(lambda: held_by(node.pid)[0] == 0)


def test_the_cpp_example_is_answered_by_two_nodes_and_again_after_a_kill(peer, colour_model):
    topic, example = f"{peer.namespace}/image", compiled("examples/camera.cpp")
    answers = peer.listen(Detection2DArray, "image/detections")
    peer.start_node(model=colour_model)
    peer.start_node("-r", "__node:=second", model=colour_model, detection_topics="second")
    for ending in (signal.SIGKILL, signal.SIGTERM):
        camera = peer.execute([example, topic])
        for node in ("trt_infer", "second"):
            peer.status("image", lambda status: status["source"] == "shared memory", node=node)
        answers.clear()
        answer = peer.wait(lambda: answers)[0]
        left = round(detections_of(answer)[0].box[0])
        assert_finds(detections_of(answer), {"red": (left, 180, left + 120, 300)})
        assert answer.header.frame_id == "camera" and left % 4 == 0
        camera.send_signal(ending)
        camera.wait()
        peer.processes.remove(camera)
        for node in ("trt_infer", "second"):
            peer.status("image", lambda status: status["source"] == "dds", node=node)
    assert camera.returncode == 0 and not socket_path(topic).exists()


def test_a_short_soak():
    flags = "--device cpu --frames 500 --cameras 3 --node-kills 1"
    command = [sys.executable, "-m", "benchmarks.shared_soak", *flags.split()]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "500 answers: 0 wrong, 0 repeated" in done.stdout and "1 of the node" in done.stdout

"""`trt-infer top` and annotated/compressed, with a real node."""

import os
import pty
import re
import select
import subprocess
import sys
from fcntl import ioctl
from struct import pack
from termios import ICANON, TIOCSWINSZ, tcgetattr

import cv2
import numpy as np
import pytest
from sensor_msgs.msg import CompressedImage
from support.encodings import encode
from support.models import scene
from support.ros import image_message

pytestmark = pytest.mark.ros

PICTURE = encode(scene(320, 240, red=(40, 40, 200, 160)), "bgr8")
TOP = [sys.executable, "-m", "trt_infer_ros", "top"]


class Terminal:
    """`top` on a pseudo-terminal."""

    def __init__(self):
        self.master, self.slave = pty.openpty()
        self.resize(80, 24)
        self.output = b""
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.slave)
        self.process = subprocess.Popen(TOP, env=os.environ | {"TERM": "xterm"}, **streams)

    def resize(self, width, height):
        ioctl(self.master, TIOCSWINSZ, pack("4H", height, width, 0, 0))

    def lines(self):
        """Of the last screen that was drawn in full."""
        while select.select([self.master], [], [], 0)[0]:
            self.output += os.read(self.master, 1 << 16)
        screens = [b"", b"", *self.output.split(b"\x1b[H")]
        return re.sub(r"\x1b\[[\d;?]*\w", "", screens[-2].decode()).splitlines()

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
        os.close(self.slave)


@pytest.fixture
def terminal():
    terminal = Terminal()
    yield terminal
    terminal.close()


def test_top_in_a_terminal_and_in_a_pipe(peer, colour_model, terminal):
    node = peer.start_node(model=colour_model, stale_timeout_s=600)
    name = f"{peer.namespace}/trt_infer"
    peer.detect(PICTURE)
    pipe = subprocess.Popen(TOP, stdout=subprocess.PIPE)

    def feeding(condition):
        def check():
            peer.camera().publish(image_message(PICTURE))
            peer.spin(0.1)
            terminal.lines()
            return condition()

        peer.wait(check)

    feeding(lambda: pipe.poll() is not None)
    text = pipe.communicate()[0].decode()
    assert f"{name}  active, pid {node.pid}" in text and "\x1b" not in text
    assert not peer.node.count_subscribers(f"{name}/timing")

    feeding(lambda: len(terminal.lines()) == 24)
    assert {len(line) for line in terminal.lines()} == {80}
    terminal.resize(120, 70)
    feeding(lambda: len(terminal.lines()) == 70 and name in "".join(terminal.lines()))
    assert {len(line) for line in terminal.lines()} == {120}
    os.write(terminal.master, b"q")
    feeding(lambda: terminal.process.poll() is not None)
    terminal.lines()
    assert terminal.process.returncode == 0 and b"\x1b[?1049l" in terminal.output
    assert tcgetattr(terminal.slave)[3] & ICANON


def test_annotated_pictures_as_jpeg(peer, colour_model):
    peer.start_node(model=colour_model)
    jpegs = peer.listen(CompressedImage, "image/annotated/compressed")
    peer.wait(lambda: peer.detect(PICTURE) and jpegs)
    assert jpegs[0].format == "bgr8; jpeg compressed bgr8"
    answers = peer.received["image/detections"]
    peer.wait(lambda: jpegs[0].header in [each.header for each in answers])
    drawn = cv2.imdecode(np.frombuffer(jpegs[0].data, np.uint8), cv2.IMREAD_COLOR)
    difference = cv2.absdiff(drawn, PICTURE.pixels.reshape(drawn.shape)).max(axis=2)
    assert difference[110, 120] < 8
    assert difference[110, 196:204].max() > 60  # the box's edge

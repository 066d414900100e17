import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from camera.reading import Reading

from trt_infer_ros.errors import MissingDependencyError
from trt_infer_ros.ros.camera import gstreamer


def skip_unless_required(reason):
    (pytest.fail if os.environ.get("TRT_INFER_REQUIRE_GSTREAMER") else pytest.skip)(reason)


@pytest.fixture
def reading():
    with Reading() as reading:
        yield reading


@pytest.fixture
def gst():
    try:
        modules = gstreamer.load()
    except MissingDependencyError:
        skip_unless_required("GStreamer and PyGObject are not installed")
    if not all(map(modules[0].ElementFactory.find, ("videotestsrc", "jpegenc"))):
        skip_unless_required("GStreamer's base and good plugins are not installed")
    return modules


class RtspServer:
    def __init__(self, password):
        self.password = password
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.address = f"rtsp://127.0.0.1:{self.port}"

    def start(self):
        command = [sys.executable, Path(__file__).with_name("rtsp_server.py"), str(self.port)]
        self.process = subprocess.Popen([*command, self.password], stdout=subprocess.PIPE)
        with self.process.stdout:
            return self.process.stdout.readline() == b"ready\n"

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def rtsp(gst, request):
    server = RtspServer(password=getattr(request, "param", ""))
    try:
        if not (server.start() and gst[0].ElementFactory.find("x264enc")):
            skip_unless_required("GStreamer's RTSP server and x264enc are not installed")
        yield server
    finally:
        server.kill()

import json
import subprocess
import sys
from pathlib import Path

import cv2
import pytest
from support.computers import Computer
from support.encodings import encode
from support.models import assert_finds, scene

from trt_infer_ros.bags import BagWriter
from trt_infer_ros.bags.contents import COMPRESSED_IMAGE, IMAGE
from trt_infer_ros.results.detections import Detection
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import write_compressed_image, write_image

pytestmark = pytest.mark.ros

EXAMPLE = Path(__file__).parents[2] / "examples/two_computers.launch.py"
FRONT, REAR = "/front/image_raw", "/rear/image_raw/compressed"
BOXES = {FRONT: {"red": (32, 64, 208, 176)}, REAR: {"blue": (304, 240, 416, 384)}}


def test_the_example_spreads_two_cameras_over_two_computers(tmp_path, colour_model):
    front, rear = (scene(640, 480, **boxes) for boxes in BOXES.values())
    jpeg = cv2.imencode(".jpg", rear)[1].tobytes()
    with BagWriter(tmp_path / "bag") as bag:
        bag.write(FRONT, IMAGE, 1, write_image(Header(), encode(front, "rgb8")))
        bag.write(REAR, COMPRESSED_IMAGE, 1, write_compressed_image(Header(), jpeg, "jpeg"))
    launch = sys.executable, "-m", "trt_infer_ros.ros.launch_file", EXAMPLE, "device:=cpu"
    replay = sys.executable, "-m", "trt_infer_ros", "replay", bag.path, "--attach", "--json"
    flags = "--hz=2", "--duration=2", "--timeout=120", "--max-slip-ms=5000", "--max-loss=0.5"
    results = "--detection-topics", "/front/detections", "/rear/detections"

    with Computer("robot") as robot, Computer("second") as second:
        robot.connect(second)
        for name, computer in (("robot", robot), ("second", second)):
            command = computer.command(*launch, f"computer:={name}", f"model:={colour_model}")
            subprocess.Popen(command, env=computer.environment, stdin=subprocess.DEVNULL)
        cameras = robot.command(*replay, *flags, *results)
        done = subprocess.run(cameras, env=robot.environment, stdout=subprocess.PIPE)

    report = json.loads(done.stdout)
    assert report["passed"], report["checks"]
    for topic, boxes in BOXES.items():
        found = report["detections"][topic]["0"]
        assert_finds([Detection(label, -1, score, box) for label, score, *box in found], boxes)

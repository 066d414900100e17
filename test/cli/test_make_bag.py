import argparse
import json

import numpy as np
import pytest

from trt_infer_ros.bags import Bag
from trt_infer_ros.errors import SettingsError
from trt_infer_ros.images.files import write_picture
from trt_infer_ros.tools.cli import make_bag
from trt_infer_ros.transport.messages.image import read_image

pytest.importorskip("mcap")


@pytest.fixture
def run(tmp_path):
    write_picture(tmp_path / "a.png", np.zeros((8, 8, 3), np.uint8))
    parser = argparse.ArgumentParser()
    make_bag.configure(parser)
    paths = [str(tmp_path / "a.png"), str(tmp_path / "bag")]
    return lambda flags: make_bag.run(parser.parse_args([*paths, *flags.split()]))


def test_json_describes_the_bag_that_was_made(run, capsys):
    assert run("--topics /a /b,/c --size 32x16 --encoding rgb8 --frames 3 --hz 4 --json") == 0
    report = json.loads(capsys.readouterr().out)
    counts = {topic["name"]: topic["count"] for topic in report["topics"]}
    assert counts == {"/a": 3, "/b": 3, "/c": 3}
    assert report["duration_s"] == 0.5
    with Bag(report["path"]) as bag:
        frames = [read_image(message.data)[1] for message in bag.messages()]
    assert [(f.width, f.height, f.encoding.name) for f in frames] == [(32, 16, "rgb8")] * 9


def test_the_summary_names_the_topics(run, capsys):
    assert run("--compressed --frames 2") == 0
    line = "/image/compressed (sensor_msgs/msg/CompressedImage): 2 frames at 30 Hz"
    assert line in capsys.readouterr().out


def test_bad_flags_are_refused(run, capsys):
    with pytest.raises(SettingsError, match="Write it as 1920x1080"):
        run("--size 1080p")
    with pytest.raises(SystemExit):
        run("--compressed --encoding bgr8")
    assert "not allowed with" in capsys.readouterr().err

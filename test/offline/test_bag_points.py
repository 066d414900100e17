"""Points and positions on the floor, from a bag."""

import numpy as np
import pytest
from support.encodings import encode
from support.models import scene
from support.nav2 import action_for, read_cloud
from support.recordings import START_NS, read_independently
from support.rgbd import OPTICAL, camera_info, tf_message

from trt_infer_ros.bags import BagWriter
from trt_infer_ros.bags.contents import CAMERA_INFO, IMAGE, TRANSFORMS
from trt_infer_ros.tools.process.request import Request
from trt_infer_ros.tools.process.run import process
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import write_image

NEAR = scene(160, 120, red=(60, 20, 100, 100))  # its base is 1.25 m off
EMPTY = np.kron(np.indices((6, 8, 3))[:2].sum(axis=0) % 2, np.full((20, 20, 1), 90)).astype("u1")


@pytest.fixture
def clouds_of(tmp_path, model):
    """Processes pictures that are half a second apart. Gives the clouds by the frames' numbers."""

    def run(pictures, topic="/image/points", **options):
        with BagWriter(tmp_path / "bag") as bag:
            mount = tf_message(("base", "cam", (0, 0, 0.5), OPTICAL))
            bag.write("/tf_static", TRANSFORMS, START_NS, mount)
            info = camera_info((100, 100, 79.5, 59.5), size=(160, 120))
            bag.write("/camera_info", CAMERA_INFO, START_NS, info)
            for number, picture in enumerate(pictures):
                time_ns = START_NS + number * 5 * 10**8
                message = write_image(Header.at(time_ns, b"cam"), encode(picture, "bgr8"))
                bag.write("/image", IMAGE, time_ns, message)
        options |= {"model": str(model), "device": "cpu"}
        options |= {"ground_frame": "base", "target_frame": "base"}
        process(Request(tmp_path / "bag", tmp_path / "out", options))
        clouds = {}
        for time_ns, message in read_independently(tmp_path / "out")[topic]:
            clouds[(time_ns - START_NS) // (5 * 10**8)] = read_cloud(message)
        return clouds

    return run


def test_a_bag_without_depth_gives_points_an_empty_cloud_or_silence(clouds_of):
    clouds = clouds_of([NEAR, EMPTY, NEAR * 0, NEAR * 0 + 120, NEAR])
    assert list(clouds) == [0, 1, 4] and not len(clouds[1])
    np.testing.assert_allclose(clouds[0][:, 0], 1.25, atol=0.04)
    assert action_for(clouds[0]) == "slowdown"


def test_frozen_pictures_stop_each_model_s_cloud(clouds_of):
    clouds = clouds_of([NEAR] * 8 + [EMPTY], "/image/second/points", models="first,second")
    assert list(clouds) == [0, 1, 2, 3, 4, 8]

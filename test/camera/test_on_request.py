"""Several cameras from one launch, which decode nothing while nothing reads them."""

import json
from itertools import islice

import cv2
import pytest
from support.models import scene

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.ros.camera import resting
from trt_infer_ros.ros.launch_sources import split_sources

PIPELINE = "gst:v4l2src ! video/x-raw, format={NV12,I420},width=640 ! videoconvert"


@pytest.mark.parametrize(
    "sources",
    [
        ["/dev/video0", "none", "2"],
        [PIPELINE, "a.mp4", PIPELINE, "env:REAR"],
        ["rtsp://me:a,/b,c@10.0.0.1/x", "rtsp://me:d,e@10.0.0.2/y?size=1,2", "/dev/video0"],
        [PIPELINE],
    ],
)
def test_a_list_of_sources_keeps_each_one_s_commas(sources):
    for text in (",".join(sources), f"[{', '.join(sources)}]", json.dumps(sources)):
        assert split_sources(text) == sources


@pytest.mark.ros
def test_each_camera_gets_its_own_arguments_and_secret():
    from trt_infer_ros.ros.launch_camera import camera_environment, camera_flags, each_camera

    parameters = {"image_topics": "a,b,c"}
    given = {"camera_source": "0,none,rtsp://me:pw@10.0.0.1/x", "camera_rate": "5,none,none"}
    cameras = each_camera(given, parameters)
    flags = {key: camera_flags(own, parameters, "n", key) for key, own in cameras.items()}
    assert flags == {
        0: ["0", "--topic=a", "--wait-for-reader", "--rate=5", "--frame-id=camera_0"],
        2: ["env:TRT_INFER_CAMERA_SOURCE", "--topic=c", "--wait-for-reader", "--frame-id=camera_2"],
    }
    assert list(camera_environment(cameras[2]).values()) == ["rtsp://me:pw@10.0.0.1/x"]
    assert each_camera({"camera_source": "a,b.mp4"}, {}) == {0: {"camera_source": "a,b.mp4"}}
    for wrong in ({"camera_source": "0,1"}, {"camera_rate": "1,2"}, {"camera_frame_id": "same"}):
        with pytest.raises(SettingsError, match=f"^{next(iter(wrong))} .*\nGive"):
            each_camera(given | wrong, parameters)


@pytest.mark.parametrize(
    ("source", "may_rest"),
    [
        ("rtsp://10.0.0.1/x", True),
        ("gst:rtspsrc ! rtph264depay ! nvv4l2decoder ! nvvidconv", True),
        ("gst:udpsrc ! avdec_h264 ! videoconvert", True),
        ("gst:v4l2src ! jpegdec", True),
        ("gst:filesrc location=a.mp4 ! decodebin", False),
        ("gst:nvarguscamerasrc ! nvvidconv", False),
        ("/dev/video0", False),
    ],
)
def test_only_a_source_that_decodes_is_closed(source, may_rest):
    assert resting.may_rest(source, loop=False) == may_rest


def test_an_unread_stream_is_closed_and_opened_again_for_a_reader(monkeypatch):
    monkeypatch.setattr(resting, "REST_AFTER_S", -1)
    events = []
    readers = []

    def stream():
        events.append("open")
        try:
            while True:
                yield "frame"
        finally:
            events.append("close")

    captures = resting.resting(stream(), stream, lambda: bool(readers))
    assert list(islice(captures, 4)) == ["frame", "frame", None, None]
    assert events == ["open", "close"]
    readers.append("a node")
    assert list(islice(captures, 5)) == ["frame"] * 5
    captures.close()
    assert events == ["open", "close"] * 2


@pytest.mark.ros
def test_a_launch_starts_each_camera_and_they_pause_between_looks(peer, colour_model, tmp_path):
    from std_srvs.srv import Trigger

    for colour in ("red", "blue"):
        cv2.imwrite(str(tmp_path / f"{colour}.png"), scene(160, 120, **{colour: (20, 20, 80, 80)}))
    peer.launch(
        "cpu",
        model=colour_model,
        image_topics="front/image,rear/image",
        camera_source=f"{tmp_path}/red.png,{tmp_path}/blue.png",
        camera_loop="true",
        on_demand="true",
        look_timeout_s=100,
    )
    peer.wait(lambda: "ready:" in peer.log)
    for count in (2, 4):
        reply = peer.call(Trigger, "trt_infer/look")
        lines = json.loads(reply.message)
        assert reply.success, lines
        assert [line["detections"][0]["label"] for line in lines] == ["red", "blue"]
        peer.wait(lambda count=count: peer.log.count("so it is paused") >= count)

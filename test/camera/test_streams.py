"""Real GStreamer pipelines, and a real RTSP server on this machine."""

import subprocess
import sys
import time
from itertools import islice

import numpy as np
import pytest
from camera import absent_argus
from camera.reading import is_red
from support.encodings import noise, planes_of

from trt_infer_ros.errors import SetupError
from trt_infer_ros.ros.camera import gstreamer
from trt_infer_ros.ros.camera.gstreamer_sample import FORMATS, copy_sample


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gives_the_same_colour_bars(gst, reading, name):
    """At this width GStreamer pads the rows of most formats."""

    def bars(name):
        caps = f"video/x-raw,format={name},width=70,height=48"
        (seen,) = reading.open(f"gst:videotestsrc num-buffers=1 ! {caps}")
        return seen.bgr[:30, 5::10]

    expected = bars("RGB")
    assert expected[0, 5].tolist() == [0, 0, 255]
    if name.startswith("GRAY"):
        assert (
            np.corrcoef(bars(name)[..., 0].flat, (expected @ [0.11, 0.59, 0.3]).flat)[0, 1] > 0.99
        )
    else:
        assert np.abs(bars(name) - expected).max() < 5


def test_a_video_meta_overrules_the_layout_that_the_caps_imply(gst, reading):
    core, video = gst
    luma, chroma = planes_of(noise(16, 8), "nv12")
    padded = np.pad(luma, ((1, 3), (0, 16))).tobytes() + np.pad(chroma, ((0, 0), (0, 8))).tobytes()
    buffer = core.Buffer.new_wrapped(padded)
    layout = 2, [32, 12 * 32, 0, 0], [32, 24, 0, 0]
    video.buffer_add_video_meta_full(buffer, 0, video.VideoFormat.NV12, 16, 8, *layout)
    caps = core.Caps.from_string("video/x-raw,format=NV12,width=16,height=8")
    sample = core.Sample.new(buffer, caps, None, None)
    seen = reading.take(copy_sample(video, sample, reading.frames))
    assert seen.data == luma.tobytes() + chroma.tobytes()
    short = core.Sample.new(core.Buffer.new_wrapped(bytes(150)), caps, None, None)
    with pytest.raises(SetupError, match="150 bytes for a 16x8 NV12"):
        copy_sample(video, short, reading.frames)


def test_a_live_frame_is_stamped_at_its_capture_and_jpeg_is_not_decoded(gst, reading):
    source = "gst:videotestsrc is-live=true pattern=red ! identity sleep-time=200000 ! jpegenc"
    before = time.monotonic_ns()
    seen = next(reading.open(source, size=(96, 64), rate=2.5))
    assert before - 10**8 < seen.capture.captured_ns < time.monotonic_ns() - 15 * 10**7
    assert (seen.capture.encoding, seen.capture.width, seen.capture.height) == ("jpeg", 96, 64)
    assert is_red(seen.bgr)


def test_argus_s_frames_are_stamped_without_waiting_for_a_slow_element(
    gst, reading, monkeypatch, caplog
):
    caplog.set_level("INFO")
    sensor = absent_argus.register(gst[0]).sensor = absent_argus.Sensor(frames=6)
    parse = gstreamer._parse
    was_drained = []

    def stall(*_):
        was_drained.append(sensor.is_drained.wait(20))

    def parse_and_stall(*arguments):
        pipeline = parse(*arguments)
        pipeline.get_by_name("slow").connect("handoff", stall)
        return pipeline

    monkeypatch.setattr(gstreamer, "_parse", parse_and_stall)
    numbers = []
    frames = reading.open("gst:nvarguscamerasrc ! identity name=slow")
    while 5 not in numbers:
        numbers.append(next(frames).data[0])
        assert all(was_drained)
    assert len(numbers) <= 2
    assert "gives no time of capture" in caplog.text


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        ("filesrc location=missing.jpg ! jpegdec", "No such file"),
        ("videotestsrc ! video/x-raw,format=v210 ! decodebin", "End it with"),
    ],
)
def test_retry_does_not_wait_for_a_bad_pipeline(gst, reading, caplog, pipeline, message):
    reading.open(f"gst:{pipeline}", retry=True)
    with pytest.raises(SetupError, match=message):
        reading.until(lambda: "reconnecting" in caplog.text)


def test_retry_waits_for_a_pipeline_s_device(gst, reading, caplog, tmp_path):
    reading.open(f"gst:v4l2src device={tmp_path}/video0", retry=True)
    reading.until(lambda: "reconnecting" in caplog.text)
    assert "Cannot identify device" in caplog.text


def test_a_recording_ends_or_loops_and_loses_no_frame(gst, reading):
    source = "gst:videotestsrc num-buffers=3 pattern=ball"
    once = [each.data for each in reading.open(source)]
    assert len(set(once)) == len(once) == 3
    assert [each.data for each in islice(reading.open(source, loop=True), 6)] == 2 * once


@pytest.mark.parametrize("name", ["NV12", "YUY2"])
@pytest.mark.parametrize(
    "colorimetry", ["bt601", "bt709", "bt2020", "smpte240m", "1:3:5:1", "1:2:5:1"]
)
def test_gstreamer_s_own_yuv_comes_back_as_the_colour_that_it_was(gst, reading, name, colorimetry):
    green = "videotestsrc num-buffers=1 pattern=solid-color foreground-color=0xff20c040"
    rgb = "video/x-raw,format=RGB,width=64,height=48"
    yuv = f"video/x-raw,format={name},colorimetry={colorimetry}"
    (seen,) = reading.open(f"gst:{green} ! {rgb} ! videoconvert ! {yuv}")
    assert np.abs(seen.bgr - [0x40, 0xC0, 0x20]).max() <= 3


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        ("videotestsrk", 'no element "videotestsrk"'),
        ("", "cannot build the pipeline"),
        ("videotestsrc ! fakesink", "with no sink"),
        ("videotestsrc ! video/x-raw,format=v210", "End it with '! videoconvert'"),
        ("filesrc location=missing.jpg ! jpegdec", "No such file"),
        ("videotestsrc num-buffers=0", "stream has ended"),
    ],
)
def test_a_bad_pipeline_gives_gstreamer_s_reason(gst, reading, pipeline, message):
    with pytest.raises(SetupError, match=message) as raised:
        next(reading.open(f"gst:{pipeline}"))
    assert len(str(raised.value).splitlines()) == 2


def test_without_pygobject_the_error_names_the_packages():
    program = """import sys
sys.modules["gi"] = None
from trt_infer_ros.tools.cli.main import main
sys.exit(main(["camera", "gst:videotestsrc"]))"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 2 and "apt install python3-gi" in done.stderr


@pytest.mark.parametrize(
    "source", ["{}/h264", "gst:rtspsrc location={}/jpeg protocols=tcp latency=50 ! rtpjpegdepay"]
)
def test_an_rtsp_stream_is_read_again_after_its_server_was_killed(rtsp, reading, caplog, source):
    frames = reading.open(source.format(rtsp.address))
    assert is_red(next(frames).bgr)
    rtsp.kill()
    reading.until(lambda: "reconnecting, because" in caplog.text)
    assert rtsp.start()
    seen = next(frames)
    assert is_red(seen.bgr) and seen.bgr.shape == (240, 320, 3)


def test_a_wrong_rtsp_address_is_a_bad_set_up(rtsp, reading, capfd):
    with pytest.raises(SetupError, match="cannot be opened") as raised:
        next(reading.open(rtsp.address.replace("//", "//me:secret@") + "/missing"))
    assert "secret" not in str(raised.value) + capfd.readouterr().err

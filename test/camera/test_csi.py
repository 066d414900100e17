"""A Jetson's CSI port, simulated."""

import fcntl
import os
import time
from contextlib import ExitStack
from functools import partial

import numpy as np
import pytest
from camera.absent_camera import picture
from camera.absent_csi_port import BYPASS_MODE, FRAME_AGE_NS, PREFERRED_STRIDE, CsiPort

from trt_infer_ros.errors import SetupError
from trt_infer_ros.ros.camera import v4l2, v4l2_clock
from trt_infer_ros.ros.camera import videodev as v
from trt_infer_ros.ros.camera.gstreamer_sources import prepare_sources

SLACK_NS = 1_000_000  # for a stamp's rounding, and NTP's steering


@pytest.fixture
def port(tmp_path, monkeypatch):
    port = CsiPort(tmp_path / "video0")
    monkeypatch.setattr(fcntl, "ioctl", port.ioctl)
    monkeypatch.setattr(v4l2_clock, "COUNTER_OFFSET", tmp_path / "offset_ns")
    monkeypatch.setattr(v4l2_clock, "counter_ns", port.counter_ns)
    return port


@pytest.fixture
def camera(port, reading):
    return partial(reading.open, partial(v4l2.read_device, port.path))


def test_a_port_that_was_left_in_bypass_mode_gives_frames(port, camera):
    port.controls[BYPASS_MODE] = 1
    assert next(camera(timeout_s=1)).data == port.written[0][1]


def test_a_port_that_argus_is_using_is_left_to_it(port, camera):
    port.controls[BYPASS_MODE] = 1
    port.is_used_by_argus = True
    with pytest.raises(SetupError, match="Stop the other program"):
        next(camera(timeout_s=1))
    assert port.controls[BYPASS_MODE] == 1


@pytest.mark.parametrize("refusal", [None, v.VIDIOC_REQBUFS], ids=["userptr", "mmap"])
@pytest.mark.parametrize("encoding", ["bayer_rggb16", "uyvy"])
@pytest.mark.parametrize(
    ("controls", "step"),
    [
        ({PREFERRED_STRIDE: 0}, 192),
        ({PREFERRED_STRIDE: 128}, 192),
        ({PREFERRED_STRIDE: 200}, 256),
        ({PREFERRED_STRIDE: 256}, 256),
        ({}, 192),
    ],
)
def test_rows_that_are_no_multiple_of_64_bytes_come_out_whole(
    port, camera, controls, step, encoding, refusal
):
    port.controls = dict(controls)
    port.refuses_user_memory_at = refusal
    seen = next(camera(size=(80, 48), encoding=encoding, rate=30))
    assert np.abs(seen.bgr - picture(0, (80, 48))).mean() < 5
    assert seen.capture.step == step


def test_a_driver_that_keeps_a_stride_that_it_cannot_write_is_refused(port, camera):
    port.controls[PREFERRED_STRIDE] = 160
    port.s_ctrl = lambda _: None
    with pytest.raises(SetupError, match="insists on rows of 160 bytes"):
        next(camera(size=(80, 48)))


def assert_is_stamped_at_capture(frames):
    before = time.monotonic_ns()
    captured_ns = next(frames).capture.captured_ns
    after = time.monotonic_ns()
    assert before - SLACK_NS < captured_ns + FRAME_AGE_NS < after + SLACK_NS


@pytest.mark.parametrize("has_offset_file", [True, False])
def test_a_stamp_of_the_system_counter_becomes_the_time_of_capture(
    port, camera, monkeypatch, caplog, has_offset_file
):
    if has_offset_file:
        v4l2_clock.COUNTER_OFFSET.write_text(f"{port.counter_ahead_ns}\n")
        monkeypatch.setattr(v4l2_clock, "counter_ns", lambda: None)
    frames = camera()
    for _ in range(3):
        assert_is_stamped_at_capture(frames)
    assert "on arrival" not in caplog.text


def test_a_maker_s_driver_with_monotonic_stamps_is_believed_for_the_whole_stream(port, camera):
    port.stamp_ns = lambda: time.monotonic_ns() - FRAME_AGE_NS
    frames = camera()
    assert_is_stamped_at_capture(frames)
    # Read as the counter's, a stamp now falls within the stream, as it does in any long one.
    raw_ahead_ns = time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW) - time.monotonic_ns()
    port.counter_ahead_ns = 5 * 10**8 - raw_ahead_ns
    assert_is_stamped_at_capture(frames)


def test_without_the_counter_frames_are_stamped_on_arrival(port, camera, monkeypatch, caplog):
    monkeypatch.setattr(v4l2_clock, "counter_ns", lambda: None)
    before = time.monotonic_ns()
    assert before < next(camera()).capture.captured_ns < time.monotonic_ns()
    assert "stamped on arrival" in caplog.text


@pytest.mark.parametrize(
    ("name", "caps", "bypass", "stride"),
    [
        (b"tegra-video", "video/x-raw,format=UYVY,width=80", 0, 192),
        (b"tegra-video", "video/x-raw,format=UYVY,width=64", 0, 0),
        (b"tegra-video", "video/x-bayer,format=rggb,width=80", 0, 128),
        (b"uvcvideo", "video/x-raw,format=UYVY,width=80", 1, 0),
    ],
)
def test_v4l2src_gets_a_port_that_works_and_leaves_no_stride_behind(
    gst, port, name, caps, bypass, stride
):
    """The real element cannot reach a simulated driver, so the test sends its signal."""
    core, video = gst
    port.name = name
    port.controls[BYPASS_MODE] = 1
    pipeline = core.parse_launch("v4l2src name=camera ! fakesink")
    with ExitStack() as cleanup:
        prepare_sources(core, video, pipeline, cleanup)
        device = os.open(port.path, os.O_RDWR)
        format_ = core.Caps.from_string(f"{caps},height=48")
        pipeline.get_by_name("camera").emit("prepare-format", device, format_)
        os.close(device)
        assert port.controls == {BYPASS_MODE: bypass, PREFERRED_STRIDE: stride}
    assert port.controls[PREFERRED_STRIDE] == 0

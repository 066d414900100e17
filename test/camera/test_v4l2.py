import errno
import fcntl
import os
import time
from contextlib import closing
from functools import partial
from itertools import islice

import numpy as np
import pytest
from camera.absent_camera import Driver, picture

from trt_infer_ros.errors import SetupError
from trt_infer_ros.ros.camera import reconnect, v4l2
from trt_infer_ros.ros.camera import videodev as v
from trt_infer_ros.transport.shared.address import socket_path
from trt_infer_ros.transport.shared.reader import RingReader

BOTH_WAYS = pytest.mark.parametrize("refusal", [None, v.VIDIOC_REQBUFS], ids=["userptr", "mmap"])


@pytest.fixture
def driver(tmp_path, monkeypatch):
    driver = Driver(tmp_path / "video0")
    monkeypatch.setattr(fcntl, "ioctl", driver.ioctl)
    monkeypatch.setattr(reconnect, "RETRY_S", 0.1)
    return driver


@pytest.fixture
def camera(driver, reading):
    return partial(reading.open, partial(v4l2.read_device, driver.path))


@pytest.mark.parametrize("refusal", [None, v.VIDIOC_REQBUFS, v.VIDIOC_QBUF, v.VIDIOC_STREAMON])
def test_the_driver_writes_into_the_slots_unless_it_refuses_them(driver, camera, reading, refusal):
    driver.refuses_user_memory_at = refusal
    files = len(os.listdir("/proc/self/fd"))
    for seen in islice(camera(), 20):
        address, data = driver.written[-1]
        assert seen.data == data and seen.capture.captured_ns == driver.stamps[-1]
        assert (seen.capture.slot.data.ctypes.data == address) == (refusal is None)
    reading.captures.close()
    assert not driver.is_streaming and not any(seen.capture.slot.ring.holders)
    assert len(os.listdir("/proc/self/fd")) <= files + 2  # the ring's


@BOTH_WAYS
@pytest.mark.parametrize("code", ["YUYV", "UYVY", "NV12", "RGB3", "AR24", "MJPG"])
def test_each_format_is_passed_on_as_it_is(driver, camera, code, refusal):
    driver.modes, driver.code, driver.padding = {"H264": {}, code: {(64, 48): 30}}, "H264", 32
    driver.refuses_user_memory_at = refusal
    seen = next(camera())
    assert seen.data == driver.written[-1][1]
    assert np.abs(seen.bgr - picture(0, (64, 48))).mean() < 3


@pytest.mark.parametrize(
    ("name", "code", "bits"),
    [(b"uvcvideo", "RG10", 10), (b"tegra-video", "RG10", 16), (b"uvcvideo", "RG16", None)],
)
def test_the_bit_depth_is_passed_on_where_the_format_tells_it(driver, camera, name, code, bits):
    driver.name, driver.modes = name, {code: {(64, 48): 30}}
    assert next(camera()).capture.coding.bit_depth == bits


@pytest.mark.parametrize(
    ("stated", "yuv"),
    [
        ({}, ("bt601", False)),
        ({"ycbcr_enc": v.YCBCR_ENC_709}, ("bt709", False)),
        ({"colorspace": v.COLORSPACE_REC709}, ("bt709", False)),
        ({"colorspace": v.COLORSPACE_REC709, "ycbcr_enc": 1}, ("bt601", False)),
        ({"colorspace": v.COLORSPACE_JPEG}, ("bt601", True)),
        ({"colorspace": v.COLORSPACE_JPEG, "quantization": 2}, ("bt601", False)),
        ({"colorspace": v.COLORSPACE_BT2020, "quantization": 1}, ("bt2020", True)),
    ],
)
def test_yuv_s_matrix_and_range_are_passed_on_whether_stated_or_implied(
    driver, camera, stated, yuv
):
    driver.stated = stated
    assert next(camera()).capture.coding.yuv == yuv


def test_the_driver_never_writes_a_slot_that_a_reader_holds(driver, camera, reading):
    camera()
    held = []
    with closing(RingReader.connect(socket_path(reading.frames.topic))) as reader:
        for each in islice(reading.captures, 30):
            shape = {"width": each.width, "height": each.height, "size": each.size}
            reading.frames.send(each.slot, encoding=each.encoding, **shape)
            held += filter(None, [reader.receive(wait=False)])
        assert [bytes(each.image.data) for each in held] == [d for _, d in driver.written[:6]]
        for each in held:
            each.lease.release()


@pytest.mark.parametrize(
    ("current", "options", "chosen"),
    [
        ("MJPG", {}, ("jpeg", 64)),
        ("MJPG", {"encoding": "YUYV"}, ("yuv422_yuy2", 64)),
        ("YUYV", {"size": (128, 96)}, ("yuv422_yuy2", 128)),
        ("YUYV", {"size": (128, 96), "rate": 29.97}, ("jpeg", 128)),
    ],
)
def test_the_current_format_is_kept_if_it_will_do(driver, camera, current, options, chosen):
    driver.code = current
    capture = next(camera(**options)).capture
    assert (capture.encoding, capture.width) == chosen


@pytest.mark.parametrize(
    ("state", "options", "message"),
    [
        ({}, {"size": (120, 90)}, "nearest are: yuv422_yuy2 128x96, jpeg 128x96"),
        ({}, {"rate": 60}, "64x48 at 30 Hz"),
        ({}, {"encoding": "nv12"}, "nearest are: yuv422_yuy2, jpeg"),
        ({"modes": {"H264": {}}}, {}, "it offers H264"),
        ({"capabilities": v.CAP_STREAMING}, {}, "only metadata"),
        ({"failures": {v.VIDIOC_QUERYCAP: errno.ENOTTY}}, {}, "not a V4L2 device"),
        ({"failures": {v.VIDIOC_S_FMT: errno.EBUSY}}, {}, "Stop the other program"),
        ({"failures": {v.VIDIOC_S_PARM: errno.ENOTTY}}, {"rate": 30}, "Leave rate out"),
        ({"failures": {v.VIDIOC_STREAMON: errno.ENOSPC}}, {}, "USB bus is full"),
        ({"stated": {"field": v.FIELD_SEQ_TB}}, {}, "two pictures"),
        ({"is_silent": True}, {"timeout_s": 0.1}, "no frame for 0.1 s"),
    ],
)
def test_a_camera_that_cannot_do_what_is_asked_says_so(driver, camera, state, options, message):
    vars(driver).update(state)
    with pytest.raises(SetupError, match=message) as raised:
        next(camera(**options))
    assert len(str(raised.value).splitlines()) == 2


@BOTH_WAYS
def test_damaged_and_short_frames_are_dropped_aloud(driver, camera, caplog, refusal):
    driver.refuses_user_memory_at = refusal
    faults = [("flags", v.BUF_FLAG_ERROR), ("bytesused", 100), ("bytesused", 0)] * 2
    driver.spoil.extend(lambda buffer, fault=fault: setattr(buffer, *fault) for fault in faults)
    assert next(camera()).data == driver.written[6][1]
    assert "4 so far" in caplog.text


@pytest.mark.parametrize("seconds", [-30, 30])
def test_a_stamp_from_another_clock_is_replaced_by_the_arrival(driver, camera, caplog, seconds):
    def shift(buffer):
        buffer.timestamp.tv_sec += seconds

    driver.spoil.append(shift)
    before = time.monotonic_ns()
    assert before < next(camera()).capture.captured_ns < time.monotonic_ns()
    assert "stamped on arrival" in caplog.text


@BOTH_WAYS
def test_an_unplugged_camera_comes_back_and_each_reason_is_logged(
    driver, camera, reading, caplog, refusal
):
    driver.refuses_user_memory_at = refusal
    frames = camera()
    next(frames)
    driver.path.unlink()
    reading.until(lambda: "Plug the camera in" in caplog.text)
    assert "No such device" in caplog.text
    driver.size = 128, 96
    driver.plug_in()
    assert next(frames).capture.width == 128


def test_retry_waits_for_a_camera_that_is_absent_at_the_start(driver, camera, reading, caplog):
    driver.path.unlink()
    with pytest.raises(SetupError, match="Plug the camera in"):
        next(camera())
    frames = camera(retry=True)
    reading.until(lambda: "reconnecting" in caplog.text)
    driver.plug_in()
    assert next(frames).data == driver.written[0][1]


@pytest.mark.parametrize(
    ("state", "options", "message"),
    [
        ({}, {"size": (120, 90)}, "no such encoding, size and rate"),
        ({"capabilities": v.CAP_STREAMING}, {}, "only metadata"),
        ({"failures": {v.VIDIOC_STREAMON: errno.ENOSPC}}, {}, "USB bus is full"),
    ],
)
def test_retry_does_not_wait_for_a_bad_set_up(driver, camera, reading, state, options, message):
    vars(driver).update(state)
    camera(retry=True, **options)
    with pytest.raises(SetupError, match=message):
        next(reading.captures)


def test_retry_waits_for_udev_but_not_for_a_missing_group(driver, camera, reading, monkeypatch):
    driver.failures = {v.VIDIOC_QUERYCAP: errno.EACCES}
    monkeypatch.setattr(v4l2, "UDEV_S", float("inf"))
    camera(retry=True)
    assert next(reading.captures) is None
    monkeypatch.setattr(v4l2, "UDEV_S", 0)
    with pytest.raises(SetupError, match="group video"):
        next(reading.captures)


def test_a_camera_that_has_worked_is_waited_for_whatever_takes_its_place(
    driver, camera, reading, caplog
):
    frames = camera()
    next(frames)
    driver.path.unlink()
    driver.plug_in()
    streams = driver.capabilities
    driver.capabilities = v.CAP_STREAMING
    reading.until(lambda: "only metadata" in caplog.text)
    driver.capabilities = streams
    assert next(frames).data == driver.written[-1][1]


@pytest.mark.ros
def test_a_header_has_the_time_of_capture_on_the_node_s_clock(driver, peer):
    from trt_infer_ros.ros.camera.publisher import CameraPublisher
    from trt_infer_ros.ros.camera.source import SourceOptions

    with (
        closing(CameraPublisher(peer.node, "image")) as publisher,
        closing(v4l2.read_device(driver.path, SourceOptions(), publisher.frames)) as captures,
    ):
        before = time.time_ns()
        capture = next(captures)
        after = time.time_ns()
        time.sleep(0.3)
        began = time.time_ns()
        stamp_ns = publisher.publish(capture).stamp_ns + 20_000_000
        slack = time.time_ns() - began + 1_000_000
    assert before - slack < stamp_ns < after + slack

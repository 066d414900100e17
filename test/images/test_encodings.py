import pickle
import subprocess

import numpy as np
import pytest
from support.encodings import encode, fields_of, noise, opencv_rgb, planes_of

from trt_infer_ros.errors import FrameError
from trt_infer_ros.images.encodings import ENCODINGS
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.preprocessing import Preprocessing
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import read_image, write_image

PICTURE = noise(46, 34)
COLOUR = [name for name in ENCODINGS if "mono" not in name and name != "8UC1"]


def frame_of(data, encoding, width, height, step, **options):
    size = {"width": width, "height": height, "step": step}
    return Frame.from_buffer(bytes(data), encoding=encoding, **size, **options)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    ("padding", "samples"), [(0, {}), (5, {"big_endian": True}), (2, {"bit_depth": 12})]
)
def test_the_network_s_input_is_within_two_levels_of_opencv_s(encoding, padding, samples):
    preprocessing = Preprocessing(size=(32, 32))
    rgb = opencv_rgb(PICTURE, encoding, bit_depth=samples.get("bit_depth", 16))
    wanted = preprocessing.apply(Frame.from_array(rgb, "rgb8"))
    found = preprocessing.apply(encode(PICTURE, encoding, padding=padding, **samples))
    np.testing.assert_allclose(found * 255, wanted * 255, atol=2.001)


@pytest.mark.parametrize("encoding", COLOUR)
@pytest.mark.parametrize(("order", "planes"), [("rgb", [200, 100, 30]), ("bgr", [30, 100, 200])])
def test_each_colour_lands_in_the_model_s_own_plane(encoding, order, planes):
    frame = encode(np.full((8, 8, 3), (30, 100, 200), np.uint8), encoding)
    found = Preprocessing(size=(8, 8), channel_order=order).apply(frame) * 255
    np.testing.assert_allclose(found.reshape(3, -1).T, [planes] * 64, atol=1.001)


@pytest.mark.parametrize(
    ("data", "encoding", "size"),
    [
        ([90, 81, 240, 81], "yuv422", (2, 1, 4)),
        ([90, 81, 240, 81], "uyvy", (2, 1, 4)),
        ([81, 90, 81, 240], "yuv422_yuy2", (2, 1, 4)),
        ([81, 90, 81, 240], "YUYV", (2, 1, 4)),
        ([81, 81, 81, 81, 90, 240], "nv12", (2, 2, 2)),
        ([81, 81, 81, 81, 240, 90], "nv21", (2, 2, 2)),
        ([81, 81, 81, 81, 90, 240], "nv12", (2, 2, 3)),  # step is the buffer over the height
        ([81, 81, *bytes(62), 81, 81, *bytes(62), 90, 240, *bytes(62)], "nv12", (2, 2, 64)),
        ([81, 90, 240], "nv24", (1, 1, 1)),
    ],
)
def test_red_as_cameras_send_it(data, encoding, size):
    assert (frame_of(data, encoding, *size).rgb() == (254, 0, 0)).all()


def test_a_buffer_that_is_rounded_up_is_read_but_a_wrong_step_is_not():
    assert frame_of(bytes(4096), "mono8", 30, 30, 30).pixels.shape == (30, 30, 1)
    with pytest.raises(FrameError, match="step 30 and 960 bytes"):
        frame_of(bytes(32 * 30), "mono8", 30, 30, 30)


def test_byte_order_and_bit_depth():
    little = frame_of([0x34, 0x12], "mono16", 1, 1, 2)
    big = frame_of([0x12, 0x34], "mono16", 1, 1, 2, big_endian=True)
    assert little.rgb()[0, 0, 0] == big.rgb()[0, 0, 0] == 0x12
    assert frame_of([1, 2, 3], "rgb8", 1, 1, 3, big_endian=True).rgb().tolist() == [[[1, 2, 3]]]
    ramp = np.array([[0, 2048, 4095, 60_000]], np.uint16)
    assert Frame.from_array(ramp, bit_depth=12).rgb()[0, :, 0].tolist() == [0, 128, 255, 255]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_an_array_as_opencv_holds_it_and_a_written_message_give_the_same_picture(encoding):
    frame = encode(PICTURE, encoding, padding=4, big_endian=True)
    flat = np.concatenate([plane.reshape(-1) for plane in planes_of(PICTURE, encoding)])
    array = flat.reshape(-1, frame.width, frame.encoding.channels)
    for other in (Frame.from_array(array, encoding), read_image(write_image(Header(), frame))[1]):
        np.testing.assert_array_equal(other.rgb(), frame.rgb())


@pytest.mark.parametrize(
    ("encoding", "size", "length", "reason", "text"),
    [
        ("yuyv", (3, 2, 6), 12, "malformed", "an even width"),
        ("nv12", (2, 3, 2), 9, "malformed", "an even width and height"),
        ("nv21", (4, 4, 4), 16, "malformed", "step x 6 bytes"),
        ("bayer_rggb8", (2, 2, 2), 4, "malformed", "at least 3"),
        ("32FC1", (1, 1, 4), 4, "unsupported_encoding", "'32FC1' is depth"),
        ("16UC1", (1, 1, 2), 2, "unsupported_encoding", "camera_encodings:=mono16"),
        ("h264", (2, 2, 2), 4, "unsupported_encoding", "'h264' is a video stream"),
        ("rgb", (1, 1, 3), 3, "unsupported_encoding", "Did you mean 'rgb8'"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(encoding, size, length, reason, text):
    with pytest.raises(FrameError, match=text) as raised:
        frame_of(bytes(length), encoding, *size)
    assert raised.value.reason == reason


CV_BRIDGE = """
import pickle, sys, types, cv_bridge
found = {}
for fields in pickle.load(sys.stdin.buffer):
    try:
        rgb = cv_bridge.CvBridge().imgmsg_to_cv2(types.SimpleNamespace(**fields), "rgb8")
        found[fields["encoding"], fields["is_bigendian"]] = rgb.tolist()
    except cv_bridge.CvBridgeError:
        pass
pickle.dump(found, sys.stdout.buffer)
"""


def test_cv_bridge_agrees_wherever_it_converts():
    system_python = ["/usr/bin/env", "-i", "/usr/bin/python3", "-c"]
    if subprocess.run([*system_python, "import cv_bridge"], capture_output=True).returncode:
        pytest.skip("the system's Python has no cv_bridge")
    messages = [
        fields_of(PICTURE, name, big_endian=big) | {"is_bigendian": big}
        for name in ENCODINGS
        for big in (False, True)
    ]
    answer = subprocess.check_output([*system_python, CV_BRIDGE], input=pickle.dumps(messages))
    converted = pickle.loads(answer)
    assert len(converted) >= 2 * 19
    for (name, big), rgb in converted.items():
        ours = encode(PICTURE, name, big_endian=big).rgb()
        np.testing.assert_allclose(ours.astype(int), rgb, atol=1, err_msg=name)

import numpy as np
import pytest
import rclpy
from rclpy.serialization import serialize_message
from sensor_msgs.msg import Image

from trt_infer_ros.ros.rcl import c_image
from trt_infer_ros.ros.rcl.send import send_image
from trt_infer_ros.transport.messages.arrays import as_image
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import ImageFields

pytestmark = pytest.mark.ros

LEVELS = np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8)
ARRAYS = [
    ("bgr8", LEVELS),
    ("mono8", LEVELS[:, :637, 0]),  # its rows are not adjacent
    ("16UC1", LEVELS[:3, :5, 1].astype(np.uint16) * 257),
    ("32FC1", LEVELS[:1, :1, 2].astype(np.float32)),
    ("32FC1", np.empty((0, 4), np.float32)),
]


@pytest.mark.parametrize("through_rcl", [True, False])
def test_a_typed_subscriber_gets_each_array_and_its_header(peer, monkeypatch, through_rcl):
    if not through_rcl:
        monkeypatch.setattr(c_image, "libraries", lambda: None)
    received = peer.listen(Image, "image")
    for (encoding, array), name in zip(ARRAYS, ["räkä/相机", "", "a", "ab", "abc"], strict=True):
        image = as_image(Header(-5, 7, name.encode()), array)
        send_image(peer.camera(), image)
        message = peer.wait(lambda: received).pop()
        assert (message.header.frame_id, message.encoding) == (name, encoding)
        assert (message.height, message.width) == array.shape[:2]
        assert message.step * message.height == array.nbytes
        assert bytes(message.data) == array.tobytes()
        assert ImageFields.read(serialize_message(message)) == ImageFields.read(image.write())


def test_the_pixels_may_change_once_it_has_returned(peer):
    received, pixels = peer.listen(Image, "image"), LEVELS.copy()
    send_image(peer.camera(), as_image(Header(), pixels))
    pixels[:] = 0
    assert bytes(peer.wait(lambda: received)[0].data) == LEVELS.tobytes()


def test_a_publisher_whose_context_has_ended_is_an_error():
    rclpy.init(args=[], context=(context := rclpy.Context()))
    node = rclpy.create_node("ended", context=context)
    publisher = node.create_publisher(Image, "image", 1)
    context.shutdown()
    with pytest.raises(RuntimeError, match="cannot publish on image: publisher's context is"):
        send_image(publisher, as_image(Header(), LEVELS))
    node.destroy_node()

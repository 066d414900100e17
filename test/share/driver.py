"""An rclpy driver that publishes only while it is told of a subscriber. It runs until Ctrl-C.

driver.py NAMESPACE FRAME_ID
"""

import sys
from contextlib import suppress

import cv2
import numpy as np
import rclpy
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_msgs.msg import Int32

namespace, frame_id = sys.argv[1:]
rclpy.init(args=[])
node = rclpy.create_node(f"driver_{frame_id}", namespace=namespace)
picture = np.zeros((48, 64, 3), np.uint8)
picture[8:32, 8:40, 2] = 255
size = {"width": 64, "height": 48}
depth = np.full((48, 64), 2000, np.uint16)
messages = {
    "image": Image(**size, encoding="bgr8", step=192, data=picture.tobytes()),
    "depth": Image(**size, encoding="16UC1", step=128, data=depth.tobytes()),
    "jpeg": CompressedImage(format="jpeg", data=cv2.imencode(".jpg", picture)[1].tobytes()),
    "camera_info": CameraInfo(**size, k=[50.0, 0.0, 32.0, 0.0, 50.0, 24.0, 0.0, 0.0, 1.0]),
}
matched = {}
counts = node.create_publisher(Int32, "matched", 10)


def make_publisher(topic):
    try:
        from rclpy.event_handler import PublisherEventCallbacks
    except ImportError:  # Humble has no such event
        return node.create_publisher(type(messages[topic]), topic, 10)
    matched[topic] = 0
    events = PublisherEventCallbacks(matched=lambda e: matched.update({topic: e.current_count}))
    return node.create_publisher(type(messages[topic]), topic, 10, event_callbacks=events)


def publish():
    counts.publish(Int32(data=matched.get("image", 0)))
    stamp = node.get_clock().now().to_msg()
    for topic, publisher in reversed(publishers.items()):
        messages[topic].header.frame_id = frame_id
        messages[topic].header.stamp = stamp
        if matched.get(topic, 1) and publisher.get_subscription_count():
            publisher.publish(messages[topic])


publishers = {topic: make_publisher(topic) for topic in messages}
node.create_timer(0.1, publish)
with suppress(KeyboardInterrupt, rclpy.executors.ExternalShutdownException):
    rclpy.spin(node)

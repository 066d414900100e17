"""Plays a rendered drive as a robot's own topics, to a real node or into a bag."""

import time

import cv2
import numpy as np

from support.driving import CAMERAS, LENS, START_NS
from support.encodings import encode
from support.rgbd import camera_info, tf_message
from trt_infer_ros.bags import BagWriter
from trt_infer_ros.bags.contents import CAMERA_INFO, IMAGE, TRANSFORMS
from trt_infer_ros.transport.messages.arrays import write_array
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import write_image

HZ = 10
IMAGES = [f"{name}/image" for name in CAMERAS]
DEPTHS = [f"{name}/depth" for name in CAMERAS]
_COLOURS = (0, 0, 255), (0, 255, 0), (255, 0, 0)
_SQUARES = (np.indices((LENS.height, LENS.width)) // 20).sum(axis=0) % 2


def messages_at(drive, time_s, stamp_ns, random, covered=(), world="odom"):
    """Each topic, its type and its message. People are red, green and blue."""
    for camera, name in enumerate(CAMERAS):
        header = Header.at(stamp_ns, f"{name}_optical".encode())
        metres, masks = drive.render(camera, time_s, random)
        grey = 80 + 70 * _SQUARES + random.integers(0, 12, metres.shape)
        picture = np.dstack([grey.astype(np.uint8)] * 3)
        for mask, colour in zip(masks, _COLOURS, strict=False):
            picture[mask] = colour
        if name in covered:
            picture //= 100
        matrix = drive.camera_at(camera, time_s)
        link = world, f"{name}_optical", matrix[:3, 3], _quaternion(matrix[:3, :3])
        info = camera_info(LENS[2:6], size=LENS[:2], frame=f"{name}_optical")
        yield "/tf", TRANSFORMS, tf_message(link, stamp_ns=stamp_ns)
        yield f"{name}/camera_info", CAMERA_INFO, info
        yield f"{name}/depth", IMAGE, write_array(header, metres)
        yield f"{name}/image", IMAGE, write_image(header, encode(picture, "bgr8"))


def _quaternion(rotation):
    axis = cv2.Rodrigues(rotation)[0].ravel()
    angle = np.linalg.norm(axis)
    return (*axis / angle * np.sin(angle / 2), np.cos(angle / 2))


def write_drive(path, drive, covered=lambda time_s: ()):
    """A bag. `covered` gives the cameras whose lenses are covered at a time."""
    random = np.random.default_rng(0)
    with BagWriter(path) as bag:
        for frame in range(round(drive.seconds * HZ)):
            time_s = frame / HZ
            stamp_ns = START_NS + frame * 10**9 // HZ
            for topic, kind, data in messages_at(drive, time_s, stamp_ns, random, covered(time_s)):
                bag.write("/" + topic.lstrip("/"), kind, stamp_ns, data)
    return bag.path


class DrivenRobot:
    """A peer's two cameras. The stamps are the drive's own, so a slow machine changes no speed.

    robot.covered.add("left")
    robot.run(frames=10)
    assert not robot.hear(PointCloud2, "left/image/points", frames=5)
    """

    def __init__(self, peer, drive):
        self.drive = drive
        self.covered = set()  # of "left" and "right"
        self.is_moving = False  # until then, the robot and the people wait at their starts
        self.time_s = 0.0  # in the drive
        self.times = {}  # that time, by each stamp
        self.world = f"odom{peer.namespace[1:]}"
        self._peer = peer
        self._stamp_ns = time.time_ns()
        self._random = np.random.default_rng(0)
        self._publishers = {}

    @property
    def parameters(self):
        """For `peer.start_node`."""
        return {
            "image_topics": f"[{','.join(IMAGES)}]",
            "depth_topics": f"[{','.join(DEPTHS)}]",
            "target_frame": self.world,
            "stale_timeout_s": 3.0,
        }

    def step(self):
        """One frame of each camera."""
        from trt_infer_ros.ros.topics import message_class

        self._stamp_ns += 10**9 // HZ
        self.time_s += self.is_moving / HZ
        self.times[self._stamp_ns] = self.time_s
        moment = self.drive, self.time_s, self._stamp_ns, self._random
        for topic, kind, data in messages_at(*moment, self.covered, self.world):
            if topic not in self._publishers:
                create = self._peer.node.create_publisher
                self._publishers[topic] = create(message_class(kind), topic, 10)
            self._publishers[topic].publish(data)
        self._peer.spin(0.6 / HZ)

    def run(self, frames):
        for _ in range(frames):
            self.step()

    def run_until(self, condition):
        return self._peer.wait(lambda: self.step() or condition())

    def hear(self, kind, topic, frames):
        """The topic's messages that are stamped within the next frames."""
        messages = self._peer.listen(kind, topic)
        since_ns = self._stamp_ns
        self.run(frames)
        return [each for each in messages if stamp_of(each) > since_ns]

    def time_of(self, message):
        return self.times[stamp_of(message)]


def stamp_of(message):
    return message.header.stamp.sec * 10**9 + message.header.stamp.nanosec

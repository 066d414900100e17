"""The messages of a depth camera, and a locator that is fed with them."""

import copy
import struct

import numpy as np

from support.tracks import as_detections
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.geometry import Size
from trt_infer_ros.images.region import Region
from trt_infer_ros.steps.spatial.camera_axes import Mounts
from trt_infer_ros.steps.spatial.camera_infos import InfoTopics
from trt_infer_ros.steps.spatial.depth_camera import DepthCamera, DepthSettings, Target
from trt_infer_ros.steps.spatial.locator import Locator
from trt_infer_ros.transport.messages.arrays import write_array
from trt_infer_ros.transport.messages.cdr import Header, Writer

VGA = Size(640, 480)
K = 525, 525, 319.5, 239.5
MIDDLE_BOX = 300, 220, 340, 260
OPTICAL = -0.5, 0.5, -0.5, 0.5  # from an optical frame to its body's
STRAIGHT = 0, 0, 0, 1
MS = 10**6


def matrix(fx, fy, cx, cy, tx=0):
    return np.array([[fx, 0, cx, tx], [0, fy, cy, 0], [0, 0, 1, 0]], float)


def camera_info(
    k=K, p=None, d=(), model="plumb_bob", size=VGA, frame="cam", r=None, binning=(0, 0), roi=None
):
    """`roi` is its left, top, width and height."""
    left, top, width, height = roi or (0, 0, 0, 0)
    writer = Writer().header(Header(frame_id=frame.encode())).uint32(size[1]).uint32(size[0])
    writer.string(model.encode()).uint32(len(d))
    rotation = np.eye(3) if r is None else r
    writer.doubles(*d, *matrix(*k)[:, :3].ravel(), *rotation.ravel(), *matrix(*(p or k)).ravel())
    return writer.message(struct.pack("<6I?", *binning, left, top, height, width, False))


def tf_message(*links, stamp_ns=0):
    """Each link is a parent, a child, a translation and a quaternion."""
    writer = Writer().uint32(len(links))
    for parent, child, shift, rotation in links:
        writer.header(Header.at(stamp_ns, parent.encode())).string(child.encode())
        writer.doubles(*shift, *rotation)
    return writer.message()


def flat(value, dtype=np.float32, shape=(480, 640)):
    return np.full(shape, value, dtype)


class Rig:
    """Times are milliseconds. A message arrives at its stamp, unless `at` says otherwise."""

    def __init__(
        self,
        frame="cam",
        topic="/image_raw",
        target=None,
        info=None,
        depth_topic="/depth",
        picture_info=None,
        ground=None,
        **options,
    ):
        self.frame = frame
        self.results = []
        self.brightness = 128  # of its pictures
        self.mounts = Mounts()
        settings = DepthSettings(
            topic, depth_topic, InfoTopics("/info", "/picture_info"), 50, **options
        )
        self.camera = DepthCamera(
            settings, self.mounts, target and Target(*target), ground and Target(*ground)
        )
        self.locator = Locator(self.camera, self.results.append)
        if info is not False:
            self.camera.read_info("/info", info or camera_info(frame=frame))
        if picture_info:
            self.camera.read_info("/picture_info", picture_info)

    def another_model(self):
        """A rig with the same camera, and a locator of its own."""
        other = copy.copy(self)
        other.results = []
        other.locator = Locator(self.camera, other.results.append)
        return other

    def depth(self, ms, values, frame=None, at=None):
        header = Header.at(ms * MS, (frame or self.frame).encode())
        values = flat(values) if np.isscalar(values) else values
        self.camera.read_depth(write_array(header, values), arrived_ns=(at or ms) * MS)

    def picture(self, ms, boxes=MIDDLE_BOX, size=VGA, at=None, wait=False):
        """Gives the positions of the 2D result."""
        header = Header.at(ms * MS, self.frame.encode())
        seen = Region.whole(Frame.from_array(np.full(size[::-1], self.brightness, np.uint8)))
        found = self.locator.place(header, seen, as_detections(boxes), (at or ms) * MS)
        self.locator.flush(give_up=not wait)
        return found.positions

    def answer(self, found, metres=None, part=None):
        """One frame's 3D result, or None. `part` is the left, top, width and height of an roi."""
        self.results.clear()
        if metres is not None:
            self.depth(1000, metres)
        seen = Region.whole(Frame.from_array(np.full(VGA[::-1], self.brightness, np.uint8)))
        if part:
            seen = Region(seen.frame, *part)
        self.locator.place(Header.at(1000 * MS, self.frame.encode()), seen, found, 1000 * MS)
        self.locator.flush(give_up=True)
        return self.results[-1] if self.results else None

    def centre(self, values=2, boxes=MIDDLE_BOX, size=VGA):
        """Of the first object in one frame."""
        self.depth(1000, values)
        self.picture(1000, boxes, size)
        assert self.results, self.locator.trouble
        return self.results[-1].centres[0]

    def assert_refuses(self, word, words, values=2, boxes=MIDDLE_BOX):
        self.depth(1000, values)
        assert np.isnan(self.picture(1000, boxes)).all() and not self.results
        found, message = self.locator.trouble
        assert found == word and words in message and len(message.splitlines()) == 2

    @property
    def word(self):
        return self.locator.trouble and self.locator.trouble[0]

    @property
    def distances(self):
        return [round(float(each.centres[0, 2]), 2) for each in self.results]


def robot_rig(to_base, *, has_depth=True, has_ground=False, **options):
    """A camera on a robot, whose base is on the floor."""
    base = "base_footprint", lambda *_: to_base
    return Rig(
        frame="cam_optical",
        target=base,
        ground=base if has_ground else None,
        depth_topic="/depth" if has_depth else "",
        **options,
    )

"""A depth camera's bag. A robot drives along x, a metre a frame, with a red box 2 m ahead."""

import struct

import cv2
import numpy as np

from support import rgbd
from support.encodings import encode
from support.models import scene
from trt_infer_ros.bags import BagWriter
from trt_infer_ros.bags.contents import CAMERA_INFO, COMPRESSED_IMAGE, IMAGE, TRANSFORMS
from trt_infer_ros.transport.messages.arrays import write_array
from trt_infer_ros.transport.messages.cdr import Header, Writer
from trt_infer_ros.transport.messages.image import write_compressed_image, write_image

START_NS = 10**18
STEP_NS = 100_000_000
FRAMES = 6
COLOUR = "/robot/colour/image_rect"
DEPTH = "/robot/depth/image"
INFO = "/robot/depth/camera_info"
FRAME = b"camera_optical"
PICTURE = scene(160, 160, red=(60, 60, 100, 100))
RAW_INFOS = {
    "rgb": rgbd.camera_info((100, 100, 79.5, 79.5), d=(-0.25, 0, 0, 0, 0), size=(160, 160)),
    "depth": rgbd.camera_info((100, 100, 79.5, 79.5), size=(160, 160)),
}
# The box's edges are 0.4 and 0.6 from the axis; undistorted, 0.418 and 0.678. It is 2 m off.
UNDISTORTED_X = 1.1


def transform(stamp_ns, parent, child, *pose):
    return (
        Writer()
        .uint32(1)
        .header(Header.at(stamp_ns, parent))
        .string(child)
        .doubles(*pose)
        .message()
    )


def camera_info(header):
    """With a lens that would move the box, if the picture were taken for a raw one."""
    k = 100, 0, 60, 0, 100, 79.5, 0, 0, 1
    p = 100, 0, 79.5, 0, 0, 100, 79.5, 0, 0, 0, 1, 0
    writer = Writer().header(header).uint32(160).uint32(160).string(b"plumb_bob")
    writer.uint32(5).doubles(-0.1, 0, 0, 0, 0).doubles(*k, *np.eye(3).ravel(), *p)
    return writer.message(struct.pack("<6I?", *[0] * 7))


def depth_message(header, form, millimetres):
    depth = np.where(PICTURE[..., 2], millimetres, 4000).astype(np.uint16)
    if form == "compressedDepth":
        png = bytes(12) + cv2.imencode(".png", depth)[1].tobytes()
        return COMPRESSED_IMAGE, write_compressed_image(header, png, "16UC1; compressedDepth png")
    if form == "32FC1":
        return IMAGE, write_array(header, (depth / 1000).astype(np.float32))
    if form == "mono16":
        return IMAGE, write_array(header, depth).replace(
            b"\6\0\0\00016UC1\0\0\0", b"\7\0\0\0mono16\0\0"
        )
    return IMAGE, write_array(header, depth)


def write_rgbd(path, *, form="16UC1", without=(), depths=range(FRAMES), offset_ns=0, stamped=True):
    """`depths` are the frames that have depth. In the nth, the box is n mm further off."""
    with BagWriter(path) as bag:

        def write(topic, kind, time_ns, data):
            if topic not in without:
                bag.write(topic, kind, time_ns, data)

        # Each in a message of its own, as from two nodes.
        write(
            "/tf_static", TRANSFORMS, START_NS, transform(0, b"base", b"mast", 0, 0, 1, 0, 0, 0, 1)
        )
        mount = transform(0, b"mast", FRAME, 0, 0, 0, -0.5, 0.5, -0.5, 0.5)
        write("/tf_static", TRANSFORMS, START_NS, mount)
        for place in range(-1, FRAMES):
            time_ns = START_NS + place * STEP_NS
            between_ns = time_ns + STEP_NS // 2
            pose = transform(between_ns, b"odom", b"base", place + 0.5, 0, 0, 0, 0, 0, 1)
            write("/tf", TRANSFORMS, between_ns, pose)
            if place < 0:
                continue
            header = Header.at(time_ns * stamped, FRAME)
            write(COLOUR, IMAGE, time_ns, write_image(header, encode(PICTURE, "bgr8")))
            write(INFO, CAMERA_INFO, time_ns + 1, camera_info(header))
            if place in depths:
                header = Header.at((time_ns + offset_ns) * stamped, FRAME)
                kind, data = depth_message(header, form, 2000 + place)
                write(DEPTH, kind, time_ns + STEP_NS // 10, data)
    return bag.path


def write_raw_rgbd(path, infos, *, compressed=False):
    """A raw picture, of whose lens only its own CameraInfo knows. `infos` are keys of RAW_INFOS."""
    picture = scene(160, 160, red=(120, 70, 140, 90))
    with BagWriter(path) as bag:
        for place in range(FRAMES):
            time_ns = START_NS + place * STEP_NS
            header = Header.at(time_ns, b"cam")
            for name in infos:
                bag.write(f"/{name}/camera_info", CAMERA_INFO, time_ns, RAW_INFOS[name])
            if compressed:
                png = cv2.imencode(".png", picture)[1].tobytes()
                data = write_compressed_image(header, png, "png")
                bag.write("/rgb/image_raw/compressed", COMPRESSED_IMAGE, time_ns, data)
            else:
                data = write_image(header, encode(picture, "bgr8"))
                bag.write("/rgb/image_raw", IMAGE, time_ns, data)
            depth = write_array(header, rgbd.flat(2, shape=(160, 160)))
            bag.write("/depth/image_raw", IMAGE, time_ns, depth)
    return bag.path

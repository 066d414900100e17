"""A rendered robot with two depth cameras, which drives among people whose places are known."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from support.scenes3d import pose
from support.tracks import as_detections
from trt_infer_ros.images.depth import DepthImage
from trt_infer_ros.images.geometry import Size
from trt_infer_ros.settings import Settings
from trt_infer_ros.steps.fusion.fuser import Fuser
from trt_infer_ros.steps.spatial.ground import Floor
from trt_infer_ros.steps.spatial.placed import Placed
from trt_infer_ros.steps.spatial.surfaces import find_surfaces
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.spatial import Boxes3D, Intrinsics

CAMERAS = ("left", "right")
LENS = Intrinsics(320, 240, 200.0, 200.0, 159.5, 119.5)  # 77 degrees wide
START_NS = 10**18
RADIUS_M = 0.2
HEIGHT_M = 1.7
WALL_M = 12.0
_ROWS, _COLUMNS = np.indices((LENS.height, LENS.width), np.float32)
_RAYS = np.stack([(_COLUMNS - LENS.cx) / LENS.fx, (_ROWS - LENS.cy) / LENS.fy, _ROWS * 0 + 1])


class Person(NamedTuple):
    """An upright cylinder that moves in a straight line."""

    start: tuple[float, float]
    velocity: tuple[float, float] = (0.0, 0.0)

    def at(self, time_s):
        return np.add(self.start, np.multiply(self.velocity, time_s))


@dataclass(frozen=True)
class Drive:
    """The robot starts at the origin of `odom`, and faces along x."""

    people: tuple[Person, ...]
    speed: float = 0.0
    turn: float = 0.0  # radians a second
    spread: float = 28.0  # degrees that each camera looks outwards: they share 21 degrees
    seconds: float = 4.0
    on_floor: tuple[int, ...] = ()  # the cameras without depth

    def robot_at(self, time_s):
        """Its x, y and heading."""
        heading = self.turn * time_s
        if not self.turn:
            return self.speed * time_s, 0.0, 0.0
        radius = self.speed / self.turn
        return radius * math.sin(heading), radius * (1 - math.cos(heading)), heading

    def camera_at(self, camera, time_s, error=0.0):
        """From its optical frame to `odom`. `error` is in degrees, about the vertical."""
        x, y, heading = self.robot_at(time_s)
        side = 1 - 2 * camera
        place = (x - 0.15 * side * math.sin(heading), y + 0.15 * side * math.cos(heading), 0.9)
        return pose(0, math.degrees(heading) + side * self.spread + error, place)

    def render(self, camera, time_s, random):
        """Metres of depth, with 1% of noise and 5% of holes, and each person's visible pixels."""
        transform = self.camera_at(camera, time_s).astype(np.float32)
        x, y, z = np.tensordot(transform[:3, :3], _RAYS, 1)
        height = transform[2, 3]
        layers = [np.minimum(height / np.maximum(-z, 1e-6), WALL_M)]
        x = x[0]  # the camera is level, so a column's rays differ only in z
        y = y[0]
        for person in self.people:
            offset = person.at(time_s) - transform[:2, 3]
            length = x * x + y * y
            along = x * offset[0] + y * offset[1]
            inside = along**2 - length * (offset @ offset - RADIUS_M**2)
            metres = (along - np.sqrt(np.abs(inside))) / length
            is_hit = (inside > 0) & (metres > 0) & (height + z * metres < HEIGHT_M)
            layers.append(np.where(is_hit, metres, np.inf))
        metres = np.min(layers, axis=0)
        masks = [layer == metres for layer in layers[1:]]
        metres = metres * (1 + 0.01 * random.standard_normal(metres.shape, np.float32))
        holes = random.random((LENS.height // 8, LENS.width // 8)) < 0.05
        metres[holes.repeat(8, 0).repeat(8, 1)] = 0
        return metres.astype(np.float32), masks

    def boxes(self, camera, time_s, random):
        """What a detector with a pixel of jitter and 5% of misses gives, through the real 3D step.

        The right camera's mount is known half a degree wrong.
        """
        metres, masks = self.render(camera, time_s, random)
        edges = []
        for mask in masks:
            columns = np.flatnonzero(mask.any(axis=0))
            rows = np.flatnonzero(mask.any(axis=1))
            if len(columns) >= 6 and random.random() > 0.05:
                box = random.normal((columns[0], rows[0], columns[-1] + 1, rows[-1] + 1), 1)
                edges.append(box.clip(0, [LENS.width, LENS.height] * 2))
        found = as_detections(edges)
        size = Size(*LENS[:2])
        to_odom = self.camera_at(camera, time_s, 0.5 * camera)
        header = Header.at(START_NS + round(time_s * 1e9), b"odom")
        if camera in self.on_floor:
            standing = Floor(LENS, size, to_odom).place(found, (0, 0, *size))
            return Placed(found, None, standing, to_odom, to_odom).boxes(header)
        surfaces = find_surfaces(found, size, DepthImage(metres, 1.0), LENS)
        centres, sizes, yaw = surfaces.boxes(to_odom)
        return Boxes3D(header, found[surfaces.indices], centres, sizes, yaw, None)

    def lists(self, seed=0, hz=15):
        """Each list, with its time. The right camera is out of step, and its results are late."""
        random = np.random.default_rng(seed)
        fuser = Fuser(Settings(image_topics=CAMERAS))
        for frame in range(round(self.seconds * hz)):
            for camera in (0, 1):
                boxes = self.boxes(camera, (frame - 0.4 * camera) / hz, random)
                fuser.add(camera, boxes, round(frame / hz * 1e9))
                if not fuser.find_problem((0, 1)):
                    found = fuser.objects()
                    yield (found.header.stamp_ns - START_NS) / 1e9, found.objects


SCENES = {
    "a walker crosses both cameras": Drive((Person((3, 2.8), (0, -1.4)),)),
    "a walker comes into view": Drive((Person((2, 5), (0, -1.2)),)),
    "the robot drives past a walker": Drive((Person((6, 1.5), (-0.5, -0.9)),), speed=0.6),
    "two walk half a metre apart": Drive(
        (Person((5, 0.9), (-0.8, -0.4)), Person((5, 1.4), (-0.8, -0.4))), seconds=3.5
    ),
    "two stand half a metre apart": Drive((Person((3, 0.25)), Person((3, -0.25))), turn=0.2),
    "one stands, the robot drives and turns": Drive((Person((4, 2.5)),), speed=0.6, turn=0.5),
    "one stands, the robot spins": Drive((Person((0, 2.5)),), turn=0.8, seconds=4.5),
    "two walkers pass each other": Drive((Person((3, 2), (0, -1)), Person((4, -2), (0, 1)))),
    "a walker crosses a blind gap": Drive((Person((3, 2.8), (0, -1.4)),), spread=45),
}


class Score(NamedTuple):
    lists: int
    doubles: int  # lists with more objects than there are people
    missing: int  # lists with fewer
    ids: int
    errors: list[float]  # of the velocities, in m/s, from a second after each object's first list
    speed_errors: list[float]


def score(drive, seed=0, hz=15):
    counts = []
    first_seen = {}
    errors = []
    speed_errors = []
    for time_s, objects in drive.lists(seed, hz):
        counts.append(len(objects) - len(drive.people))
        for each in objects:
            person = min(drive.people, key=lambda p: math.dist(p.at(time_s), each.centre[:2]))
            age_s = time_s - first_seen.setdefault(each.id, time_s)
            if age_s >= 1 and np.isfinite(each.velocity).all():
                errors.append(math.dist(each.velocity, (*person.velocity, 0)))
                speed_errors.append(abs(math.hypot(*each.velocity) - math.hypot(*person.velocity)))
    counts = np.array(counts)
    ids = len(first_seen)
    return Score(len(counts), sum(counts > 0), sum(counts < 0), ids, errors, speed_errors)

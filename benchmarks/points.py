"""Measures the time for the objects' points, and the error of positions on the floor.

scripts/run python -m benchmarks.points
"""

import itertools
import math
from collections.abc import Callable

import cv2
import numpy as np

from benchmarks.floor import median_ms
from trt_infer_ros import Detections
from trt_infer_ros.images.depth import DepthImage
from trt_infer_ros.images.geometry import Size
from trt_infer_ros.steps.spatial.camera_axes import OPTICAL_TO_BODY
from trt_infer_ros.steps.spatial.ground import Floor
from trt_infer_ros.steps.spatial.placed import Placed
from trt_infer_ros.steps.spatial.surfaces import find_surfaces
from trt_infer_ros.tools.cli.show import print_table
from trt_infer_ros.transport.messages.arrays import write_points
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.spatial import Intrinsics

VGA = Size(640, 480)
WHOLE = 0, 0, 640, 480
PINHOLE = Intrinsics(640, 480, 400, 400, 319.5, 239.5)
LENSES = {
    "pinhole": PINHOLE,
    "barrel": PINHOLE._replace(distortion=(-0.25, 0.07, 0.001, -0.001, *[0.0] * 10)),
    "fisheye": PINHOLE._replace(fx=300, fy=300, distortion=(-0.03, 0.005, 0, 0), is_fisheye=True),
}
# A person's legs, trunk and head: a radius, and the heights that each reaches from and to.
BODY = (0.15, 0, 0.9), (0.22, 0.9, 1.45), (0.1, 1.45, 1.7)


def mount(height: float, pitch: float = 0, roll: float = 0) -> np.ndarray:
    """From the optical frame to the floor's. Degrees; a positive pitch looks down."""
    pitched, _ = cv2.Rodrigues(np.radians([0.0, pitch, 0.0]))
    rolled, _ = cv2.Rodrigues(np.radians([roll, 0.0, 0.0]))
    matrix = np.eye(4)
    matrix[:3, :3] = pitched @ rolled @ OPTICAL_TO_BODY[:3, :3]
    matrix[2, 3] = height
    return matrix


def project(points: np.ndarray, lens: Intrinsics, to_ground: np.ndarray) -> np.ndarray:
    """The pixels of points [n, 3], by OpenCV's own lens models."""
    optical = (points - to_ground[:3, 3]) @ to_ground[:3, :3]
    matrix = np.array([[lens.fx, 0, lens.cx], [0, lens.fy, lens.cy], [0, 0, 1]])
    no_motion = np.zeros(3)
    model = cv2.fisheye.projectPoints if lens.is_fisheye else cv2.projectPoints
    coefficients = np.array(lens.distortion or [0.0] * 4)
    pixels, _ = model(optical[None], no_motion, no_motion, matrix, coefficients)
    return pixels.reshape(-1, 2) + 0.5


def person_box(x: float, y: float, lens: Intrinsics, to_ground: np.ndarray) -> np.ndarray:
    """The box of what is in view of a person who stands there, in whole pixels. NaN if nothing."""
    parts = []
    for radius, bottom, top in BODY:
        angles, z = np.meshgrid(np.linspace(0, math.tau, 24), np.linspace(bottom, top, 30))
        part = np.dstack([x + radius * np.cos(angles), y + radius * np.sin(angles), z])
        parts.append(part.reshape(-1, 3))
    pixels = project(np.concatenate(parts), lens, to_ground)
    is_in_view = ((pixels > -8) & (pixels < np.add(VGA, 8))).all(axis=1)
    if not is_in_view.any():
        return np.full(4, np.nan)
    pixels = pixels[is_in_view]
    box = np.concatenate([pixels.min(axis=0), pixels.max(axis=0)])
    return box.round().clip(0, [*VGA, *VGA])


def as_people(boxes: np.ndarray) -> Detections:
    count = len(boxes)
    return Detections(boxes.astype("f4"), np.ones(count, "f4"), np.zeros(count, int), ["person"])


def ground_errors(lens: Intrinsics, noise_px: float = 0) -> np.ndarray:
    """For each scene: how far the position is from the front of the legs, over their distance."""
    random = np.random.default_rng(0)
    mounts = itertools.product((0.5, 1.0, 2.0), (-5, 0, 15, 30), (0, 5, 180))
    errors = []
    for height, pitch, roll in mounts:
        to_ground = mount(height, pitch, roll)
        floor = Floor(lens, VGA, to_ground)
        for distance, degrees in itertools.product((2, 4, 6, 8), (-25, 0, 15)):
            way = np.array([math.cos(math.radians(degrees)), math.sin(math.radians(degrees))])
            x, y = way * (distance + BODY[0][0])
            box = person_box(x, y, lens, to_ground)
            base_gap = box[1] if roll == 180 else VGA.height - box[3]
            if not min(base_gap, box[0], VGA.width - box[2]) >= 10:
                continue  # its feet are out of view
            box += random.normal(0, noise_px, 4)
            centres, _, _ = floor.place(as_people(box[None]), WHOLE).surfaces.boxes(to_ground)
            errors.append(np.linalg.norm(centres[0, :2] - way * distance) / distance)
    return np.array(errors)


def making_points(*, has_depth: bool, has_masks: bool = False) -> Callable[[], object]:
    """All that follows the 2D result of ten people: their boxes, their points and the message."""
    random = np.random.default_rng(0)
    to_ground = mount(1, pitch=10)
    corners = random.uniform(10, [470, 300], (10, 2))
    found = as_people(np.hstack([corners, corners + np.array([154, 128])]))
    if has_masks:
        painted = np.zeros((480, 640), np.uint8)
        for number, (left, top, right, bottom) in enumerate(found.boxes.astype(int), 1):
            painted[top:bottom, left:right] = number
        found = Detections(found.boxes, found.scores, found.class_ids, ["person"], painted=painted)
    depth = DepthImage(random.normal(2000, 5, (480, 640)).astype(np.uint16))
    measured = find_surfaces(found, VGA, depth, PINHOLE) if has_depth else None

    def work() -> bytes:
        standing = None if has_depth else Floor(PINHOLE, VGA, to_ground).place(found, WHOLE)
        placed = Placed(found, measured, standing, to_ground, to_ground)
        return write_points(placed.boxes(Header()).header, placed.cloud())

    return work


def main() -> None:
    times = [
        ("depth", median_ms(making_points(has_depth=True), 500), 2),
        ("depth and masks", median_ms(making_points(has_depth=True, has_masks=True), 500), 2),
        ("the floor", median_ms(making_points(has_depth=False), 500), 2),
    ]
    print_table(("ten objects' points, from", "ms", "target ms"), times)
    rows = []
    for (name, lens), noise_px in itertools.product(LENSES.items(), (0, 1)):
        errors = 100 * ground_errors(lens, noise_px)
        rows.append((name, noise_px, len(errors), *np.percentile(errors, [50, 95, 100]), 5))
    print_table(("lens", "noise px", "scenes", "median %", "p95 %", "worst %", "target %"), rows)


if __name__ == "__main__":
    main()

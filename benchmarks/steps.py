"""Times the tracker and the 3D step on the CPU, each beside the plain way of doing it.

scripts/run python -m benchmarks.steps
"""

import itertools
from collections.abc import Callable, Sequence

import cv2
import numpy as np

from benchmarks.floor import median_ms
from trt_infer_ros import Detections, Tracker
from trt_infer_ros.images.depth import DepthImage
from trt_infer_ros.images.geometry import Size
from trt_infer_ros.results.detections import overlap
from trt_infer_ros.steps.spatial.surfaces import find_surfaces
from trt_infer_ros.tools.cli.show import print_table
from trt_infer_ros.transport.messages.spatial import Intrinsics

RUNS, HZ = 500, 30
Work = Callable[[], object]
random = np.random.default_rng(0)


def _as_detections(centres: np.ndarray, sizes: np.ndarray) -> Detections:
    boxes, count = np.hstack([centres - sizes / 2, centres + sizes / 2]), len(centres)
    return Detections(boxes.astype("f4"), np.full(count, 0.9, "f4"), np.zeros(count, int), ["a"])


def tracking(objects: int) -> tuple[Work, Work]:
    """Walkers at 1080p, of whom a tenth are missed. The baseline only matches greedily."""
    starts, speeds = random.random((objects, 2)) * [1920, 1080], random.normal(0, 20, (objects, 2))
    sizes, frames = random.uniform(80, 200, (objects, 1)) * [0.4, 1], []
    for frame in range(RUNS + 1):
        centres = starts + speeds * frame / HZ + random.normal(0, 0.04, sizes.shape) * sizes
        frames.append(_as_detections(centres, sizes)[random.random(objects) > 0.1])
    tracker, ours, pairs = Tracker(), enumerate(frames), itertools.cycle(itertools.pairwise(frames))

    def track() -> object:
        frame, found = next(ours)
        return tracker.update(found, frame / HZ)

    def match() -> object:
        before, now = next(pairs)
        return [overlap(box, before.boxes).argmax() for box in now.boxes]

    return track, match


def _with_pictures(objects: int, pans: Sequence[int]) -> tuple[Work, Work]:
    """Objects before a textured wall at 1080p. The camera goes through these `pans` in turn."""
    blotches = random.integers(0, 255, (54, 120, 3), np.uint8)
    wall = cv2.resize(blotches, (2400, 1080), interpolation=cv2.INTER_CUBIC)
    centres = random.uniform(100, [1820, 980], (objects, 2))
    sizes = random.uniform(80, 200, (objects, 1)) * [0.4, 1]
    pictures = [wall[:, pan : pan + 1920] for pan in pans]
    found = [_as_detections(np.subtract(centres, [pan, 0]), sizes) for pan in pans]
    shots = enumerate(itertools.cycle(zip(pictures, found, strict=True)))
    tracker = Tracker()

    def track() -> object:
        frame, (picture, boxes) = next(shots)
        return tracker.update(boxes, frame / HZ, image=picture)

    return track, tracking(objects)[1]


def tracking_on_a_tripod(objects: int) -> tuple[Work, Work]:
    return _with_pictures(objects, pans=[0, 1])


def tracking_in_a_sway(objects: int) -> tuple[Work, Work]:
    pans = 60 + 60 * np.sin(np.linspace(0, 2 * np.pi, 60, endpoint=False))
    return _with_pictures(objects, pans.astype(int).tolist())


def tracking_in_jolts(objects: int) -> tuple[Work, Work]:
    """The worst case: each frame is a sudden pan."""
    return _with_pictures(objects, pans=[0, 200])


def locating(objects: int) -> tuple[Work, Work]:
    """Boxes of 154x128 in 640x480. The baseline takes only the median depth of each."""
    depth = DepthImage(random.normal(2000, 20, (480, 640)).astype(np.uint16))
    found = _as_detections(random.uniform(80, 400, (objects, 2)), np.array([[154, 128]]))
    camera, edges = Intrinsics(640, 480, 525, 525, 319.5, 239.5), found.boxes.astype(int).tolist()

    def medians() -> object:
        crops = (depth.values[top:bottom, left:right] for left, top, right, bottom in edges)
        return [np.median(crop[crop > 0]) for crop in crops]

    return lambda: find_surfaces(found, Size(640, 480), depth, camera).boxes(np.eye(4)), medians


def main() -> None:
    rows = [
        (step.__name__, objects, *(median_ms(work, RUNS) for work in step(objects)), target)
        for step, objects, target in (
            (tracking, 20, 0.3),
            (tracking, 100, 1.5),
            (tracking_on_a_tripod, 20, 0.5),
            (tracking_in_a_sway, 20, 1.5),
            (tracking_in_jolts, 20, 3.0),
            (locating, 10, 1.0),
        )
    ]
    print_table(("step", "objects", "ms", "baseline ms", "target ms"), rows)


if __name__ == "__main__":
    main()

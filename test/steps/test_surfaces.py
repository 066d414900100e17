"""Boxes in 3D, from scenes of known geometry."""

import struct
from dataclasses import replace

import cv2
import numpy as np
import pytest
from support.scenes3d import CAMERA, pose, render
from support.tracks import as_detections

from trt_infer_ros import FrameError
from trt_infer_ros.images.depth import DepthImage
from trt_infer_ros.images.geometry import Size
from trt_infer_ros.steps.spatial.surfaces import find_surfaces

VGA = Size(640, 480)
BOARD, PERSON = ((2, 0.2, 0.8), (0.02, 0.5, 0.4)), ((2.5, -0.3, 0.85), (0.02, 0.5, 1.7))
FLOOR = (5, 0, -0.5), (20, 20, 1)


def wall(x):
    return (x + 0.5, 0, 0), (1, 20, 20)


SCENES = {
    "alone": [BOARD],
    "a near wall": [BOARD, wall(2.15), FLOOR],
    "a pole in front": [BOARD, ((1.5, 0.15, 1), (0.02, 0.12, 2)), wall(2.3), FLOOR],
    "a side hidden": [BOARD, ((1.7, 0.6, 1), (0.02, 0.74, 2)), wall(2.2), FLOOR],
    "standing on the floor": [PERSON, wall(2.9), FLOOR],
    "behind a table": [PERSON, ((1.8, -0.3, 0.3), (0.02, 1.2, 0.6)), wall(3.5), FLOOR],
    "small, on a desk": [((1.2, 0, 0.55), (0.08, 0.08, 0.1)), ((1.5, 0, 0.25), (1.5, 2, 0.5))],
}


@pytest.mark.parametrize("name", SCENES)
@pytest.mark.parametrize("pitch", [0, 20])
@pytest.mark.parametrize("holes", [0, 0.3])
@pytest.mark.parametrize("has_mask", [False, True])
def test_a_box_is_within_5_cm(name, pitch, holes, has_mask, record_property):
    (centre, size), *_ = solids = SCENES[name]
    transform = pose(pitch, place=(0, 0, 1 + pitch / 30))
    metres, found, masks = render(solids, transform, holes=holes)
    found = replace(found[[0]], painted=masks[0].astype(np.uint8) if has_mask else None)
    depth = DepthImage(np.rint(metres * 1000).astype(np.uint16))
    (found_centre,), (found_size,), yaw = find_surfaces(found, VGA, depth, CAMERA).boxes(transform)
    record_property("error", float(np.linalg.norm(found_centre - centre)))
    if has_mask and name in ("a side hidden", "behind a table"):  # a mask has only what is seen
        assert abs(found_centre[0] - centre[0]) < 0.05
        return
    assert np.linalg.norm(found_centre - centre) < 0.05 and yaw == pytest.approx(0)
    np.testing.assert_allclose(found_size, size, atol=0.1)


def test_a_thin_frame_is_told_from_the_wall_that_fills_its_box():
    bars = [((2, y, 1), (0.02, 0.08, 0.6)) for y in (-0.26, 0, 0.26)]
    metres, found, _ = render([*bars, wall(3)], pose())
    whole = as_detections([*found.boxes[:3, :2].min(0), *found.boxes[:3, 2:].max(0)])
    assert find_surfaces(whole, VGA, DepthImage(metres), CAMERA).boxes()[0][0, 2] == pytest.approx(
        2, abs=0.05
    )


def box_around(parts, others, transform):
    """The centre and size that are found for one object of several solids."""
    metres, found, _ = render([*parts, *others], transform)
    own = found.boxes[: len(parts)]
    whole = as_detections([*own[:, :2].min(0), *own[:, 2:].max(0)])
    (centre,), (size,), _ = find_surfaces(whole, VGA, DepthImage(metres), CAMERA).boxes(transform)
    return centre, size


BODY = [
    ((3, 0, 1.15), (0.22, 0.4, 0.6)),
    ((3, 0, 1.58), (0.18, 0.16, 0.26)),
    *[((3, y, 0.42), (0.14, 0.14, 0.85)) for y in (-0.13, 0.13)],
]


@pytest.mark.parametrize("behind", [3.6, 5])
def test_a_person_with_arms_spread_is_told_from_the_wall(behind):
    arms = (3, 0, 1.4), (0.08, 1.7, 0.08)
    centre, _ = box_around([*BODY, arms], [wall(behind), FLOOR], pose())
    np.testing.assert_allclose(centre[:2], [2.95, 0], atol=0.06)


def test_a_person_who_is_seen_from_above_is_more_than_a_chest():
    centre, size = box_around(BODY, [wall(6), FLOOR], pose(35, place=(0, 0, 2.8)))
    assert centre[2] - size[2] / 2 < 0.55  # the knees
    assert centre[2] + size[2] / 2 == pytest.approx(1.71, abs=0.05)


def test_a_box_faces_the_way_that_its_camera_does():
    metres, found, _ = render([((0.2, 2, 1), (0.5, 0.02, 0.4))], transform := pose(yaw=90))
    centres, sizes, yaw = find_surfaces(found, VGA, DepthImage(metres), CAMERA).boxes(transform)
    np.testing.assert_allclose(
        [*centres[0], *sizes[0], yaw], [0.2, 2, 1, 0.02, 0.5, 0.4, np.pi / 2], atol=0.03
    )


def test_smaller_depth_keypoints_on_holes_and_an_object_without_depth():
    small = CAMERA.scaled_to(320, 240)
    metres, found, _ = render([BOARD], pose(), camera=small, noise=0)
    (left, top, right, bottom), middle = 2 * found.boxes[0], found.boxes[0].reshape(2, 2).sum(0)
    metres[int(middle[1]) // 2, int(middle[0]) // 2] = np.nan
    found = as_detections([(0, 0, 50, 50), (left, top, right, bottom)])
    points = np.array([[[9, 9, 1]] * 2, [[*middle, 0.9], [left + 2, top + 2, 0.3]]], np.float32)
    surfaces = find_surfaces(replace(found, keypoints=points), VGA, DepthImage(metres), small)
    assert surfaces.indices.tolist() == [1]
    np.testing.assert_allclose(
        surfaces.keypoints, [[[-0.2, 0.2, 2, 0.9], [-0.45, 0, 2, 0.3]]], atol=0.02
    )
    assert find_surfaces(found[[]], VGA, DepthImage(metres), small).boxes(pose())[0].shape == (0, 3)


def test_every_form_of_depth_reads_alike():
    metres = np.array([[0, 1.5], [2.25, 0.4]], np.float32)
    millimetres, where = np.rint(metres * 1000).astype(np.uint16), np.indices((2, 2))
    a, b = 100 * 101, 1 - 100 * 101 / 10  # image_transport's defaults
    inverse = np.where(metres, a / np.maximum(metres, 0.01) + b, 0).astype(np.uint16)
    png = {
        n: cv2.imencode(".png", v)[1].tobytes() for n, v in (("mm", millimetres), ("1/m", inverse))
    }
    padded = np.pad(millimetres, [(0, 0), (0, 3)]).astype(">u2").tobytes()
    for depth in (
        DepthImage.from_buffer(padded, 2, 2, 10, "16UC1", True),
        DepthImage.from_buffer(np.where(metres, metres, np.inf).tobytes(), 2, 2, 8, "32FC1", False),
        DepthImage.from_compressed(bytes(12) + png["mm"], "16UC1; compressedDepth png"),
        DepthImage.from_compressed(
            struct.pack("<i2f", 0, a, b) + png["1/m"], "32FC1; compressedDepth"
        ),
    ):
        np.testing.assert_allclose(
            depth.metres_at(*where), [[np.nan, 1.5], [2.25, 0.4]], atol=0.002
        )
    with pytest.raises(FrameError, match="not rvl"):
        DepthImage.from_compressed(bytes(40), "16UC1; compressedDepth rvl")
    with pytest.raises(FrameError, match="not depth"):
        DepthImage.from_buffer(bytes(12), 2, 2, 6, "rgb8", False)

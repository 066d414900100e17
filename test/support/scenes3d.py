"""Depth images of solids whose places are known, made by casting rays."""

import numpy as np

from support.tracks import as_detections
from trt_infer_ros.transport.messages.spatial import Intrinsics

CAMERA = Intrinsics(640, 480, 525.0, 525.0, 319.5, 239.5)


def pose(pitch=0.0, yaw=0.0, place=(0, 0, 1)):
    """From the optical frame to one with x ahead and z up. Degrees; a positive pitch looks down."""
    (cp, cy), (sp, sy) = np.cos(np.radians([pitch, yaw])), np.sin(np.radians([pitch, yaw]))
    ahead, right = np.array([cp * cy, cp * sy, -sp]), np.array([sy, -cy, 0])
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([right, np.cross(ahead, right), ahead, place])
    return matrix


def render(solids, transform, *, holes=0.0, noise=0.002, camera=CAMERA, seed=0):
    """Solids are a centre and a size. Gives metres, and the 2D box and visible mask of each."""
    rows, columns = np.indices((camera.height, camera.width))
    rays = np.stack(
        [(columns - camera.cx) / camera.fx, (rows - camera.cy) / camera.fy, rows * 0 + 1]
    )
    rays, layers = np.tensordot(transform[:3, :3], rays, 1) + 1e-12, []
    for centre, size in solids:
        ends = [
            (np.add(centre, side * np.array(size)) - transform[:3, 3])[:, None, None] / rays
            for side in (-0.5, 0.5)
        ]
        enters, leaves = np.minimum(*ends).max(0), np.maximum(*ends).min(0)
        layers.append(np.where((enters < leaves) & (enters > 0), enters, np.inf))
    metres, random = np.min(layers, axis=0), np.random.default_rng(seed)
    masks = [np.isfinite(layer) & (layer == metres) for layer in layers]
    boxes = []
    for y, x in map(np.nonzero, np.isfinite(layers)):
        boxes.append((x.min(), y.min(), x.max() + 1, y.max() + 1) if len(x) else (0, 0, 0, 0))
    metres = np.nan_to_num(metres, posinf=0) * (1 + random.normal(0, noise, metres.shape))
    gaps = random.random((camera.height // 8, camera.width // 8)) < holes
    metres[gaps.repeat(8, 0).repeat(8, 1)] = 0
    return metres.astype(np.float32), as_detections(boxes), masks

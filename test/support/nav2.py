"""The rules by which Nav2's collision monitor reads a cloud, on Humble and on Jazzy."""

from pathlib import Path

import numpy as np
import yaml

EXAMPLE = Path(__file__).parents[2] / "examples/nav2_collision_monitor.yaml"
MIN_HEIGHT = 0.05
MAX_HEIGHT = 0.5
MIN_POINTS = 4  # Humble's rule is "more than 3"
FLOAT32 = 7


def read_cloud(message):
    """[points, 4]. Nav2 steps through the data by `point_step`, and reads floats by name."""
    assert message.header.frame_id and not message.is_bigendian
    assert len(message.data) == message.height * message.width * message.point_step
    assert message.row_step == message.width * message.point_step
    fields = {field.name: field for field in message.fields}
    assert list(fields) == ["x", "y", "z", "object"]
    assert {(field.datatype, field.count) for field in fields.values()} == {(FLOAT32, 1)}
    values = np.frombuffer(bytes(message.data), "<f4").reshape(-1, message.point_step // 4)
    assert np.isfinite(values).all()
    return values[:, [field.offset // 4 for field in fields.values()]]


def action_for(points):
    """What the example's monitor does for points in the base frame: its first zone that has any."""
    monitor = yaml.safe_load(EXAMPLE.read_text())["collision_monitor"]["ros__parameters"]
    counted = points[(points[:, 2] >= MIN_HEIGHT) & (points[:, 2] <= MAX_HEIGHT)]
    distances = np.hypot(counted[:, 0], counted[:, 1])
    for name in monitor["polygons"]:
        if np.count_nonzero(distances < monitor[name]["radius"]) >= MIN_POINTS:
            return monitor[name]["action_type"]
    return None

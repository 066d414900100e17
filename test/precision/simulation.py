"""Runs the small networks, rounded or not."""

import numpy as np

from trt_infer_ros.building.precision.tap import Tap


def run(proto, picture):
    name = proto.graph.output[0].name
    return Tap(proto, [name]).read(picture)[name]


def relative_error(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)

"""The detector on an Orin's GPU and both DLA cores; each frame takes the quickest."""

from launch import LaunchDescription
from trt_infer_ros.ros.launch_description import describe


def generate_launch_description() -> LaunchDescription:
    return describe("orin_all", unattended=True)

"""The detector on a Jetson's GPU, with zero-copy frames."""

from launch import LaunchDescription
from trt_infer_ros.ros.launch_description import describe


def generate_launch_description() -> LaunchDescription:
    return describe("orin_gpu", unattended=True)

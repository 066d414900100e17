"""The detector on an Orin's DLA, in INT8 wherever the model has a calibration."""

from launch import LaunchDescription
from trt_infer_ros.ros.launch_arguments import optional_argument
from trt_infer_ros.ros.launch_description import describe, dla_cores


def generate_launch_description() -> LaunchDescription:
    core = optional_argument("dla_core", "The DLA core: 0, 1 or both", "0")
    return describe("orin_dla", arguments=[core], derive=dla_cores, unattended=True)

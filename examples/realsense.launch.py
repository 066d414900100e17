"""Tracked 3D objects from a RealSense. Start its driver, and then this:

trt-infer share -- ros2 launch realsense2_camera rs_launch.py align_depth.enable:=true
ros2 launch examples/realsense.launch.py [model:=yolo11n.onnx] [rviz:=false]
"""

from pathlib import Path

from ament_index_python import get_package_share_directory
from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

from launch import LaunchDescription

CAMERA = "/camera/camera"  # the driver's namespace and name


def generate_launch_description() -> LaunchDescription:
    detector = IncludeLaunchDescription(
        str(Path(get_package_share_directory("trt_infer_ros"), "launch", "detect.launch.py")),
        launch_arguments={
            "image_topics": f"{CAMERA}/color/image_raw",
            "depth_topics": f"{CAMERA}/aligned_depth_to_color/image_raw",
            "tracking": "true",
        }.items(),
    )
    rviz = Node(
        package="rviz2",
        executable="rviz2",
        arguments=["--display-config", str(Path(__file__).with_name("realsense.rviz"))],
        condition=IfCondition(LaunchConfiguration("rviz")),
    )
    arguments = [
        DeclareLaunchArgument("target_frame", default_value="camera_link"),
        DeclareLaunchArgument("rviz", default_value="true"),
    ]
    return LaunchDescription([*arguments, detector, rviz])

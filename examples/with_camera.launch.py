"""A USB camera and the detector, in one namespace. Copy it into your own package.

ros2 launch examples/with_camera.launch.py [model:=yolo11n.onnx]
"""

from pathlib import Path

from ament_index_python import get_package_share_directory
from launch.actions import GroupAction, IncludeLaunchDescription
from launch_ros.actions import Node, PushRosNamespace
from launch_ros.substitutions import ExecutableInPackage

from launch import LaunchDescription


def generate_launch_description() -> LaunchDescription:
    camera = Node(
        package="v4l2_camera",
        executable="v4l2_camera_node",
        # The detector converts YUYV on the GPU, so the driver need not.
        parameters=[{"output_encoding": "yuv422_yuy2"}],
        # Its frames then reach the detector in shared memory, and other subscribers as before.
        prefix=[ExecutableInPackage("trt-infer", "trt_infer_ros"), " share --"],
    )
    detector = IncludeLaunchDescription(
        str(Path(get_package_share_directory("trt_infer_ros"), "launch", "detect.launch.py")),
        launch_arguments={"image_topics": "image_raw", "respawn": "true"}.items(),
    )
    return LaunchDescription([GroupAction([PushRosNamespace("front"), camera, detector])])

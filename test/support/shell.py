"""Keeps the ROS and DDS settings of the user's shell away from the tests."""

import os
import re

from trt_infer_ros.ros.dds import large_frame_profile, localhost_only

SETTING = re.compile(
    r"(ROS|ROS2|RMW|RCL|RCLCPP|RCLPY|RCUTILS|FASTRTPS|FASTDDS|CYCLONEDDS|ZENOH|NDDS)_.*"
    r"|SKIP_DEFAULT_XML(_FILE)?|OVERRIDE_LAUNCH_.*|LAUNCH_LOGGING_.*"
)
OF_THE_INSTALL = "ROS_DISTRO", "ROS_VERSION", "ROS_PYTHON_VERSION"


def isolate(environment):
    """Leaves DDS on this machine, in a domain of the tests' own, with our profile."""
    for name in list(environment):
        if SETTING.fullmatch(name) and name not in OF_THE_INSTALL:
            del environment[name]
    if rmw := environment.get("TRT_INFER_TEST_RMW"):
        environment["RMW_IMPLEMENTATION"] = rmw
    domain = int(environment.setdefault("TRT_INFER_TEST_DOMAIN", str(20 + os.getpid() % 70)))
    if worker := environment.get("PYTEST_XDIST_WORKER"):  # a benchmark takes the next few too
        domain = (domain + 11 * int(worker.removeprefix("gw"))) % 90
    environment["ROS_DOMAIN_ID"] = str(domain)
    environment.update(localhost_only(environment))
    environment.update(large_frame_profile(environment))

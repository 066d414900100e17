<?xml version="1.0"?>
<?xml-model href="http://download.ros.org/schema/package_format3.xsd" schematypens="http://www.w3.org/2001/XMLSchema"?>
<package format="3">
  <name>trt_infer_ros</name>
  <version>0.2.0</version>
  <description>Boxes, masks, poses, tracks and 3D positions from cameras, with TensorRT on a GPU or a Jetson's DLA, and the latency of every stage.</description>
  <maintainer email="maintainers@example.com">The trt_infer_ros maintainers</maintainer>
  <license>Apache-2.0</license>

  <exec_depend>ament_index_python</exec_depend>
  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>geometry_msgs</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>lifecycle_msgs</exec_depend>
  <exec_depend>python3-filelock</exec_depend>
  <exec_depend>python3-jinja2</exec_depend>
  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>python3-opencv</exec_depend>
  <exec_depend>python3-rich</exec_depend>
  <exec_depend>python3-yaml</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>ros2launch</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>
  <exec_depend>std_srvs</exec_depend>
  <exec_depend>tf2_msgs</exec_depend>
  <exec_depend>tf2_ros_py</exec_depend>
  <exec_depend>vision_msgs</exec_depend>
  <exec_depend>visualization_msgs</exec_depend>

  <!-- rosdep installs these with pip, as root. From Ubuntu 24.04 on, it fails unless that is
       allowed. It has no keys for lap, onnx and safetensors. pip installs all five from setup.cfg. -->
  <exec_depend condition="$PIP_BREAK_SYSTEM_PACKAGES == 1">python3-huggingface-hub-pip</exec_depend>
  <exec_depend condition="$PIP_BREAK_SYSTEM_PACKAGES == 1">python3-simplejpeg-pip</exec_depend>

  <test_depend>python3-hypothesis</test_depend>
  <test_depend>python3-psutil</test_depend>
  <test_depend>python3-pytest</test_depend>
  <test_depend>python3-pytest-timeout</test_depend>
  <test_depend>python3-pytest-xdist</test_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>

<!-- The detector in an XML launch file. Copy it into your own package.

     ros2 launch examples/include.launch.xml [model:=yolo11n.onnx]
-->
<launch>
  <group>
    <push-ros-namespace namespace="front"/>
    <set_remap from="image" to="image_raw"/>
    <set_remap from="detections" to="objects"/>
    <include file="$(find-pkg-share trt_infer_ros)/launch/detect.launch.py">
      <arg name="score_threshold" value="0.4"/>
      <arg name="respawn" value="true"/>
    </include>
  </group>
</launch>

# Slows a robot within 2 m of a person, and stops it within 0.8 m. See docs/tracking-and-3d.md.
# This is not a certified safety function. It is for Nav2's node, on Humble and on Jazzy:
#   ros2 launch nav2_collision_monitor collision_monitor_node.launch.py params_file:=THIS_FILE
collision_monitor:
  ros__parameters:
    base_frame_id: base_footprint
    odom_frame_id: odom
    cmd_vel_in_topic: cmd_vel_smoothed
    cmd_vel_out_topic: cmd_vel
    # On Jazzy, the robot stops once the last cloud is this old. On Humble it drives on.
    source_timeout: 0.5
    polygons: [stop, slow]
    stop:
      type: circle
      radius: 0.8
      action_type: stop
    slow:
      type: circle
      radius: 2.0
      action_type: slowdown
      slowdown_ratio: 0.3
    observation_sources: [people]
    people:
      type: pointcloud
      topic: /camera/color/image_raw/points

"""ROS messages as CDR bytes, so that no message object is built for a frame. Needs no ROS."""

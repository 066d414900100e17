"""Frames that pass from a camera to its readers in shared memory. It needs no ROS."""

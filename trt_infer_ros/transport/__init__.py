"""How frames and results travel: as ROS messages, or as shared frames."""

"""What the trt-infer command does, apart from the nodes and the replay."""

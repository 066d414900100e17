"""`trt-infer top`: running nodes on one screen."""

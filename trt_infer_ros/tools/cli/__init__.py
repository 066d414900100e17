"""The trt-infer command: one file for each verb."""

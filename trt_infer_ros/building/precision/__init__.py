"""FP16 and INT8: calibration, the choice of layers, and graph conversion. No TensorRT."""

"""From an ONNX file to what a device runs."""

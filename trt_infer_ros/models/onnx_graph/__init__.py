"""Reading, editing and building ONNX graphs."""

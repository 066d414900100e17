"""Changes to an ONNX graph that keep it on the DLA and do not change its results."""

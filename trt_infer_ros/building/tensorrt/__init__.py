"""TensorRT's builder, and the plans that it makes."""

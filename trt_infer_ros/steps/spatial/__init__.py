"""Objects' places in 3D."""

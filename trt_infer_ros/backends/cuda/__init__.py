"""Thin owners of CUDA's context, streams, memory and graphs, and the kernels that they run."""

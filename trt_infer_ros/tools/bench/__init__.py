"""Sweeps that time a model or a copy, and say in words what the figures mean."""

"""Cameras, a lane for each model, and the devices that run the lanes."""

"""Ids that objects keep from frame to frame."""

"""Joins the 3D results of all cameras into one list of objects, each with a velocity."""

"""Running every frame of a recording."""

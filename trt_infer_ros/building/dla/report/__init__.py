"""A model's predicted placement before and after the rewrites, as data, text and a picture."""

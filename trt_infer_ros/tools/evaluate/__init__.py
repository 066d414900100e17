"""A model's accuracy on annotated pictures."""

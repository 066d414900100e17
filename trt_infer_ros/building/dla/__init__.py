"""What the DLA can run, and how to keep a model on it."""

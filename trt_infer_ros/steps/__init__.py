"""Work on a model's results: tracking, the second stage and 3D."""

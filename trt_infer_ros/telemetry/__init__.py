"""What the node tells of itself: times, counts, health and advice."""

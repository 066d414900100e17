"""What the cache holds, who uses it, and what may leave it."""

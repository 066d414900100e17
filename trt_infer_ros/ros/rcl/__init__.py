"""Taking and publishing images through rcl itself."""

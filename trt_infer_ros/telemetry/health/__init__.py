"""Whether a camera's empty result can be trusted."""

"""A bundle, and the verdict that it gives on a state."""

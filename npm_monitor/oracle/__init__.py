"""The search for the worst run from a state, which labels that state."""

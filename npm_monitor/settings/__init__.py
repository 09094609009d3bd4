"""The parameter file, and the timing budget."""

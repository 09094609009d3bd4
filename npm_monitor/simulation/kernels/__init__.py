"""The simulator's numba loops. They call a model's compiled functions on blocks of runs."""

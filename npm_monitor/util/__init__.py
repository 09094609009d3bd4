"""Array types, threads, progress, signals and temporary directories."""

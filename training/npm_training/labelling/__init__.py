"""Label sources: oracles, external simulators, CSV files and bags."""

"""The training methods, from labels to a calibrated bundle."""

"""From a fitted network to a bundle with bounds."""

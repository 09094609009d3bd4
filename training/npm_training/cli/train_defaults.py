"""Defaults and option groups of `train`."""

DEFAULT_MISSION_COUNT = 5000
DEFAULT_SIMULATOR_LABELS = 5000
PENALTY_OPTIONS = ("r_fn", "r_fp", "reject")
SIMULATOR_OPTIONS = ("workers", "scheduler", "batch", "timeout", "same_oracle")

"""The simulated plant's own topic: a JointState with its true state and these two entries."""

TRUTH = "truth"
TIME = "mission.time"  # simulated seconds
MARGIN = "mission.margin"  # the running minimum; at most 0 once the unsafe set has been entered

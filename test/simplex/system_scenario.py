"""The configuration of one simulated system, drawn from a seed."""

import random
from dataclasses import dataclass, replace

from npm_monitor.settings.settings import parse_settings

# Seconds of plant time. The first three are the bundle's and the default budget's.
LATENCY = 1.0
MAX_START_AGE = 0.5
ACTUATION_DELAY = 0.1
HEARTBEAT_TIMEOUT = 0.4
PHASE_TIMEOUT = 0.5
DECLARED_DELAY = 0.1
TOPICS = {"speed": "state", "front": "range", "wall": "/tf", "phase": "phase"}  # by sensor


@dataclass(frozen=True)
class Scenario:
    seed: int
    rate: float | None  # of simulation time; None for wall time
    front_timing: str  # stamped, unstamped or postdated
    wall_timing: str | None  # stamped or postdated; None without tf and without a derived variable
    has_phases: bool
    is_judged: bool
    monitor_count: int
    fallback: str  # baseline, safe_command or both
    has_latch: bool
    release_delay: float
    fault_interval: float | None  # mean plant seconds between two faults; None for no faults
    fault_names: tuple[str, ...] = ()  # methods of FaultInjector; empty for all
    fault_duration: float = 20.0  # plant seconds until the last fault ends

    @property
    def monitor_names(self):
        return ["first", "second"][: self.monitor_count]

    @property
    def timings(self):
        """How each sensor dates its readings."""
        timings = {"speed": "stamped", "front": self.front_timing, "wall": self.wall_timing}
        timings["phase"] = "unstamped" if self.has_phases else None
        return {name: timing for name, timing in timings.items() if timing}

    def create_settings(self):
        front = {"topic": "range", "value": "x", "valid": "ok"}
        is_unstamped = self.front_timing == "unstamped"
        front |= {"delay": DECLARED_DELAY} if is_unstamped else {"stamp": "time"}
        parameters = {
            "state": {"gap": front, "speed": {}},
            "monitors": self.monitor_names,
            "latch": self.has_latch,
            "release_delay": self.release_delay,
            "heartbeat_timeout": HEARTBEAT_TIMEOUT,
        }
        if self.wall_timing:
            wall = {"tf": ["base", "wall"], "value": "translation.x"}
            parameters["signals"] = {"front": front, "wall": wall}
            parameters["state"]["gap"] = {"value": "min(front, wall)"}
        if self.is_judged:
            parameters["state"]["cmd"] = {"topic": "advanced"}
        if self.has_phases:
            phase = {"topic": "phase", "value": "data", "timeout": PHASE_TIMEOUT}
            parameters["active_when"] = phase
        if self.fallback != "baseline":
            parameters["safe_command"] = {"name": ["cmd"], "position": [0.0]}
        return parse_settings(parameters)


def draw_scenario(seed, **overrides):
    """Any 16 consecutive seeds cover each clock, command kind and monitor count together."""
    rng = random.Random(f"scenario {seed}")
    scenario = Scenario(
        seed,
        rate=[None, 10.0, 1.0, 0.3][seed % 4],
        front_timing=rng.choice(["stamped", "unstamped", "postdated"]),
        wall_timing=rng.choice([None, "stamped", "postdated"]),
        has_phases=rng.random() < 0.35,
        is_judged=bool(seed // 4 % 2),
        monitor_count=1 + seed // 8 % 2,
        fallback=rng.choice(["baseline", "safe_command", "both"]),
        has_latch=rng.random() < 0.3,
        release_delay=rng.choice([0.0, 0.1, 0.1, 0.5]),
        fault_interval=rng.choice([0.5, 1.0, 2.0]),
    )
    return replace(scenario, **overrides)

"""Bindings, monitor and Simplex logic composed: the decision path of the node and of replay."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from npm_monitor.bindings.bindings import Bindings, Sample
from npm_monitor.monitor.manifest import Manifest
from npm_monitor.monitor.monitor import Monitor, Verdict
from npm_monitor.settings.settings import Settings
from npm_monitor.simplex.simplex import Simplex, step_simplex

INACTIVE = "protection is off: active_when is false"
LATCHED = "latched: waiting for a reset"
WAITING = "waiting for the release delay"
REACH_BUNDLE = (
    "a reach bundle without a mission bound does not show that the baseline can take over in "
    "time; train with a 'takeover' section, or set allow_reach_bundle"
)


class Decision(NamedTuple):
    # The first six fields are those of the Sample.
    time: float
    stamp: int
    state: list[float]
    fault: str
    active: bool
    valid_until: float
    verdict: Verdict  # a fault gives a rejection, with the fault as its reason
    advanced: bool  # the advanced controller has control
    latched: bool
    reason: str  # why that controller has control

    @property
    def controller(self) -> str:
        return "advanced" if self.advanced else "baseline"


def find_bundle_block(manifest: Manifest, settings: Settings) -> str:
    """Return why no verdict of this bundle may release the advanced controller, or ''."""
    is_supported = manifest.question == "takeover" or manifest.guarantee.mission_bound
    return "" if is_supported or settings.allow_reach_bundle else REACH_BUNDLE


def create_fault_verdict(fault: str) -> Verdict:
    """Return the rejection for a sample that has no complete, fresh state."""
    return Verdict(False, True, True, 0.0, 0.0, fault)


def select_controller_reason(
    is_active: bool,
    is_advanced: bool,
    is_latched: bool,
    is_safe: bool,
    verdict_reason: str,
    release_block: str,
) -> str:
    """Return why the selected controller has control."""
    if not is_active:
        return INACTIVE
    if is_advanced or not is_safe:
        return verdict_reason
    return release_block or (LATCHED if is_latched else WAITING)


class Supervisor:
    """Selects the controller, on ROS time.

    While protection is on, the advanced controller runs only on a fresh, accepted, safe verdict,
    and only until `bindings.next_deadline`, when `tick` must be called. With a `release_block`,
    states are checked, but the baseline keeps control for that reason.
    """

    def __init__(
        self,
        monitor: Monitor,
        settings: Settings,
        *,
        arrival_fallback: bool = False,
        is_latched: bool = False,
        release_block: str = "",
    ) -> None:
        self.monitor = monitor
        self.bindings = Bindings(settings, monitor.bundle, arrival_fallback=arrival_fallback)
        self.simplex = Simplex(latched=is_latched)
        self.release_block = release_block
        self._release_delay, self._latch = self.bindings.budget.release_delay, settings.latch
        self._previous = Sample(0.0, 0, [], "", True, math.inf)

    def receive(
        self, topic: str, message: Any, now: float, arrival: float | None = None
    ) -> Decision | None:
        """Process a message of one of `bindings.topics`, and decide if it has a new reading."""
        sample = self.bindings.receive(topic, message, now, arrival)
        return self.decide(sample) if sample else None

    def tick(self, now: float) -> Decision | None:
        """Advance to `now`, and decide if a reading timed out or the clock jumped back."""
        sample = self.bindings.tick(now)
        return self.decide(sample) if sample else None

    def interrupt(self, now: float, reason: str) -> Decision:
        """Discard the state, and switch to the baseline."""
        return self.decide(self.bindings.discard_readings(now, reason))

    def reset(self) -> None:
        """Clear the latch. Unless protection is off, the release delay then restarts."""
        self.bindings.reset()
        if self.simplex.latched:
            self.simplex = Simplex(advanced=self.simplex.advanced, safe=self.simplex.advanced)

    def decide(self, sample: Sample) -> Decision:
        if sample.fault:
            verdict = create_fault_verdict(sample.fault)
        else:
            verdict = self.monitor.check(sample.state)
        simplex = self.step(sample, verdict.safe)
        reason = select_controller_reason(
            sample.active,
            simplex.advanced,
            simplex.latched,
            verdict.safe,
            verdict.reason,
            self.release_block,
        )
        return Decision(*sample, verdict, simplex.advanced, simplex.latched, reason)

    def step(self, sample: Sample, is_safe: bool) -> Simplex:
        """Advance the Simplex logic, given the verdict on the next sample."""
        previous, self._previous = self._previous, sample
        simplex = self.simplex
        if not sample.active:
            # If the state is safe when protection is reactivated, there is no takeover.
            self.simplex = Simplex(advanced=True, safe=True, latched=simplex.latched)
            return self.simplex
        if previous.active and sample.time >= previous.valid_until:
            # A reading timed out before this sample, although `tick` was not called.
            simplex = step_simplex(simplex, False, 0.0, self._release_delay, self._latch)
        is_permitted = is_safe and not sample.fault and not self.release_block
        is_released = simplex.advanced and not simplex.latched
        is_baseline_steady = not (simplex.safe or simplex.advanced)
        if (is_permitted and is_released) or (not is_permitted and is_baseline_steady):
            self.simplex = simplex  # the controller is unchanged, and no release is pending
            return simplex
        elapsed = sample.time - previous.time
        self.simplex = step_simplex(
            simplex, is_permitted, elapsed, self._release_delay, self._latch
        )
        return self.simplex

"""Bundle and state to verdict."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from npm_monitor.errors import InputError
from npm_monitor.monitor.batch import BatchEvaluator, Verdicts
from npm_monitor.monitor.bundle import Bundle, read_bundle
from npm_monitor.monitor.conformal import Calibration, compute_margin_intervals
from npm_monitor.monitor.network import Network
from npm_monitor.monitor.verdict import SAFE, UNCERTAIN, UNSAFE, Verdict
from npm_monitor.util.arrays import Bools, Floats

__all__ = ["Monitor", "Verdict", "Verdicts"]


class Monitor:
    """Checks states with a bundle's network, calibration, rejection rule and domain.

    Outside the domain the network is not consulted: the state is rejected and predicted unsafe,
    with confidence and credibility 0.
    """

    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self.domain = bundle.domain
        self.variables = list(self.domain.names)
        self.network = Network(bundle.network, len(self.variables))
        self.calibration = Calibration(bundle.arrays["scores"])
        self._thresholds = bundle.manifest.thresholds
        self._batch = BatchEvaluator(self.domain, self.network, self.calibration, self._thresholds)

    @classmethod
    def load(cls, bundle: str | os.PathLike[str]) -> Monitor:
        """Load the bundle in this directory, or else the shipped one of this name."""
        return cls(read_bundle(bundle))

    def check(self, state: Sequence[float] | Mapping[str, float] | Floats) -> Verdict:
        """Check one state: a sequence in the order of `variables`, or a mapping by name.

        The steps are the domain test, the network's prediction, its confidence and credibility
        (Section 3.3), and the rejection rule (Equation 4). `conformal.py` cites the paper.
        """
        values: Any = state
        if isinstance(state, np.ndarray):
            values = state.tolist()
        elif hasattr(state, "keys"):
            values = self._order_by_variable(state)
        try:
            fault = self.domain.find_fault(values)
        except (TypeError, ValueError, OverflowError):
            raise InputError(f"a state is one number for each of {self.variables}") from None
        if fault:
            return Verdict(
                safe=False,
                predicted_unsafe=True,
                rejected=True,
                confidence=0.0,
                credibility=0.0,
                reason=fault,
            )
        logit = self.network.compute_logit(self.domain.normalize_state(values))
        confidence, credibility = self.calibration.compute_confidence_credibility(logit)
        predicted_unsafe = logit > 0 or math.isnan(logit)
        accepted = math.isfinite(logit) and self._thresholds.accept(logit, confidence, credibility)
        safe, rejected = accepted and not predicted_unsafe, not accepted
        reason = SAFE if safe else UNCERTAIN if rejected else UNSAFE
        return Verdict(safe, predicted_unsafe, rejected, confidence, credibility, reason)

    def check_many(self, states: ArrayLike | Mapping[str, ArrayLike]) -> Verdicts:
        """Check many states: an array with one per row, or a mapping from name to column."""
        return self._batch.check_states(self._convert_to_rows(states))

    def p_values(self, states: ArrayLike, theta: Floats | float = 1.0) -> Floats:
        """Return Equation 1 for each state: a column for the label safe, and one for unsafe.

        Pass one uniform `theta` for each state to smooth them. Outside the domain both are 1,
        since no label can be ruled out there.
        """
        logits, faults = self._batch.compute_logits_and_faults(self._convert_to_rows(states))
        result = np.column_stack([self.calibration.p_values(s, theta) for s in (logits, -logits)])
        for outside, _ in faults:
            result[outside] = 1
        return result

    def regions(self, states: ArrayLike, epsilon: float, theta: Floats | float = 1.0) -> Bools:
        """Return Equation 2: whether safe, and unsafe, is in each state's prediction region."""
        if not 0 < epsilon < 1:
            raise InputError(f"epsilon must be between 0 and 1, not {epsilon}")
        return self.p_values(states, theta) > epsilon

    def margin_intervals(self, states: ArrayLike, coverage: float = 0.95) -> Floats:
        """Return, for each state, the bounds of a conformal interval for its margin.

        For a model with a `property`, that is its robustness. Outside the domain it is unbounded.
        """
        scale, examples = self.bundle.manifest.margin_scale, self.bundle.arrays.get("margins")
        if scale is None or examples is None:
            raise InputError(
                "this bundle was not trained on margins, so it has no intervals for them"
            )
        if not 0 < coverage < 1:
            raise InputError(f"coverage must be between 0 and 1, not {coverage}")
        logits, faults = self._batch.compute_logits_and_faults(self._convert_to_rows(states))
        result = np.column_stack(compute_margin_intervals(logits, examples, scale, coverage))
        for outside, _ in faults:
            result[outside] = (-math.inf, math.inf)
        return result

    def _order_by_variable(self, state: Any) -> list[Any]:
        if missing := [name for name in self.variables if name not in state]:
            raise InputError(f"the state lacks {', '.join(missing)}")
        return [state[name] for name in self.variables]

    def _convert_to_rows(self, states: Any) -> Floats:
        columns = self._order_by_variable(states) if hasattr(states, "keys") else None
        variable_count = len(self.variables)
        try:
            rows = np.asarray(states if columns is None else np.column_stack(columns), dtype=float)
        except (TypeError, ValueError) as error:
            raise InputError(f"states must be rows of {variable_count} numbers: {error}") from None
        if rows.shape != (0,) and (rows.ndim != 2 or rows.shape[1] != variable_count):
            raise InputError(f"states must have the shape (n, {variable_count}), not {rows.shape}")
        return rows.reshape(-1, variable_count)

"""The worst run found so far from each state of a batch."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from npm_monitor.oracle.layout import Layout
from npm_monitor.oracle.scenario import Derivative, Outcome, Scenario, Settings
from npm_monitor.util.arrays import Bools, Floats, Ints

_RELATIVE_TOLERANCE = 4e-3  # of a positive value; a smaller change justifies no further search
_UNSAFE_RELATIVE_TOLERANCE = 1e-2  # of a negative one
_FAR_UNSAFE_SCALES, _DEEPLY_UNSAFE_SCALES = 2, 16  # of the margin scale
_SIGN_TOLERANCE = 1 / 8  # of a value near 0,
_MIN_TOLERANCE_FRACTION = 1 / 4  # down to this fraction of the absolute tolerance


@dataclass
class Effort:
    """How closely to search, in the margin's units, and what the search observed."""

    tolerance: float
    scale: float  # the magnitude of the margins that count as near the boundary
    max_magnitude: float = np.inf  # beyond it, only a margin's sign matters
    layout_error: float = 0.0  # how far a term may fall from the first layout to the second
    work: float = 0.0
    max_layout_change: float = 0.0  # how far a term near 0 did fall

    def compute_tolerances(self, values: Floats) -> Floats:
        magnitudes = np.abs(values)
        relative = np.where(values > 0, _RELATIVE_TOLERANCE, _UNSAFE_RELATIVE_TOLERANCE)
        upper = np.minimum(self.tolerance + relative * magnitudes, _SIGN_TOLERANCE * magnitudes)
        return np.asarray(np.maximum(upper, _MIN_TOLERANCE_FRACTION * self.tolerance))


@dataclass
class WorstRuns:
    """Every run that is simulated through this class can replace its state's worst run."""

    scenario: Scenario
    settings: Settings
    effort: Effort
    batch_indices: Ints  # of the states in the original batch
    states: Floats
    variables: Floats
    margin: Floats
    failure: Ints
    remainder: Floats  # an estimate of how much lower the true margin is

    @classmethod
    def create(
        cls, scenario: Scenario, settings: Settings, effort: Effort, states: Floats
    ) -> WorstRuns:
        count = len(states)
        variables = np.tile(settings.layout.nominal, (count, 1))
        results = np.full(count, np.inf), np.zeros(count, np.int8), np.zeros(count)
        return cls(scenario, settings, effort, np.arange(count), states, variables, *results)

    @property
    def layout(self) -> Layout:
        return self.settings.layout

    @property
    def is_open(self) -> Bools:
        """The states whose margin is worth lowering."""
        return self.margin > -self.effort.max_magnitude

    @property
    def is_far_unsafe(self) -> Bools:
        """The states whose margin needs only to be roughly right."""
        return self.margin < -_FAR_UNSAFE_SCALES * self.effort.scale

    @property
    def is_deeply_unsafe(self) -> Bools:
        """The states that need no further survey or refinement."""
        return self.margin < -_DEEPLY_UNSAFE_SCALES * self.effort.scale

    def take(self, rows: Bools) -> WorstRuns:
        arrays = ("batch_indices", "states", "variables", "margin", "failure", "remainder")
        return replace(self, **{name: getattr(self, name)[rows] for name in arrays})

    def refine(self, layout: Layout) -> WorstRuns:
        """Return the same runs in a finer `layout`, without any margin that depends on the layout."""
        is_approximate = self.scenario.loop.taps or self.scenario.property
        return replace(
            self,
            settings=self.settings._replace(layout=layout),
            variables=layout.convert(self.variables, self.layout),
            margin=np.full_like(self.margin, np.inf) if is_approximate else self.margin.copy(),
        )

    def simulate(
        self, indices: Ints, variables: Floats, has_minima: bool = False, is_exact: bool = False
    ) -> Outcome:
        """Simulate a run for each of the states' `indices`, which may repeat."""
        states = self.states[indices]
        outcome = self.scenario.simulate(self.settings, states, variables, has_minima, is_exact)
        self._keep_worst(indices, variables, outcome, pass_count=1)
        return outcome

    def differentiate(self, indices: Ints, variables: Floats, targets: Ints) -> Derivative:
        result = self.scenario.differentiate(
            self.settings, self.states[indices], variables, targets
        )
        self._keep_worst(indices, variables, result.outcome, pass_count=2)
        return result

    def _keep_worst(
        self, indices: Ints, variables: Floats, outcome: Outcome, pass_count: int
    ) -> None:
        step_count = float(np.nansum(outcome.step_counts, dtype=float))
        self.effort.work += pass_count * step_count * self.scenario.simulator.work_per_step
        previous_margins = self.margin[indices]
        np.minimum.at(self.margin, indices, outcome.margin)
        (rows,) = np.nonzero(
            (outcome.margin < previous_margins) & (outcome.margin == self.margin[indices])
        )
        self.variables[indices[rows]] = variables[rows]
        self.failure[indices[rows]] = outcome.failure[rows]

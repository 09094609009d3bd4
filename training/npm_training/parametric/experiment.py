"""A model, a formula and the parameters to vary: the input of every parametric method."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from npm_monitor.errors import InputError, suggest_name
from npm_monitor.io.documents import read_yaml
from npm_monitor.io.files import find_model
from npm_monitor.model.file import load_model
from npm_monitor.model.spec import Interval
from npm_monitor.stl import Results, parse_formula
from npm_monitor.util.arrays import Floats
from npm_training.parametric.gillespie import GillespieSimulator
from npm_training.parametric.plants import PlantSimulator
from npm_training.parametric.population import parse_population

MAX_RUNS = 100_000_000
MAX_FREE_PARAMETERS = 20


class Experiment:
    """Runs of a population model, or missions of a plant, each checked against a formula.

    `fixed` sets parameters to constants, and `ranges` replaces their ranges. `duration` is the length
    of a run: by default the formula's horizon, or the mission duration.
    `bundle` monitors a plant in closed loop.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        formula: str,
        *,
        fixed: Mapping[str, float] | None = None,
        ranges: Mapping[str, Interval] | None = None,
        duration: float | None = None,
        bundle: str | os.PathLike[str] | None = None,
    ) -> None:
        document = read_yaml(find_model(model))
        self._simulator: GillespieSimulator | PlantSimulator
        if document["reactions"] or document["species"]:
            population = parse_population(document)
            if bundle:
                document.fail("a bundle monitors a plant, and this is a population model")
            self.formula = parse_formula(formula, population.scope)
            if duration is None and not self.formula.bounded:
                remedy = "give --duration, or a window as in F[0,100]"
                raise InputError(f"the formula has an unbounded temporal operator; {remedy}")
            self._simulator = GillespieSimulator(
                population, self.formula, duration or self.formula.horizon
            )
        else:
            plant = load_model(model)
            self.formula = parse_formula(formula, plant.scope)
            self._simulator = PlantSimulator(plant, self.formula, duration, bundle)
        self.model, self.bundle = self._simulator.model, bundle
        self.fixed, ranges, declared = dict(fixed or {}), dict(ranges or {}), self.model.parameters
        for name in sorted({*self.fixed, *ranges} - declared.keys()):
            document.fail(f"there is no parameter '{name}'; {suggest_name(name, declared)}")
        for name, value in self.fixed.items():
            if not math.isfinite(value) or name in ranges:
                raise InputError(f"parameter '{name}' needs either one finite value or a range")
        for name, (low, high) in ranges.items():
            if not 0 < high - low < math.inf:
                raise InputError(f"the range of '{name}' needs a finite low below a finite high")
        self.ranges: dict[str, Interval] = {
            name: ranges.get(name, (parameter.low, parameter.high))
            for name, parameter in declared.items()
            if name not in self.fixed
        }

    @property
    def is_plant(self) -> bool:
        return isinstance(self._simulator, PlantSimulator)

    @property
    def defaults(self) -> Floats:
        """The default point. A point has a value for each of `ranges`, in that order."""
        return np.array([self.model.parameters[name].default for name in self.ranges])

    def get_free_parameters(self) -> list[str]:
        """Return the parameters to vary, or raise if there are none or too many."""
        if not 1 <= len(self.ranges) <= MAX_FREE_PARAMETERS:
            raise InputError(
                f"{self.model.source}: parameters: {len(self.ranges)} are free, expected 1 to "
                f"{MAX_FREE_PARAMETERS}; declare them in the file, "
                "fix the others with --set, or use estimate"
            )
        return list(self.ranges)

    def from_unit_cube(self, points: Floats) -> Floats:
        low, high = np.transpose(list(self.ranges.values()))
        return np.asarray(np.clip(low + points * (high - low), low, high))

    def to_unit_cube(self, points: ArrayLike) -> Floats:
        """Return `points`, one per row, with each range scaled to [0, 1]; raise if one is outside."""
        values = np.atleast_2d(np.asarray(points, dtype=float))
        if values.shape[1:] != (len(self.ranges),):
            raise InputError(f"give each point as a row of {', '.join(self.ranges)}")
        low, high = np.transpose(list(self.ranges.values()))
        scaled = (values - low) / (high - low)
        for row, column in np.argwhere(~(np.abs(scaled - 0.5) <= 0.5001))[:1]:  # allow for rounding
            raise InputError(
                f"point {row + 1}: {list(self.ranges)[column]} = {values[row, column]:g} is outside "
                f"[{low[column]:g}, {high[column]:g}]; drop the point, or widen that with --range"
            )
        return np.asarray(scaled.clip(0, 1))

    def run(
        self, points: Floats, rng: np.random.Generator, on_progress: Callable[[int], object] = int
    ) -> Results:
        """Simulate one run per point. `on_progress` receives the count of newly finished runs."""
        return Results(
            self._simulator.compute_margins(self._expand_points(points), rng, on_progress)
        )

    def trace(self, point: Floats, rng: np.random.Generator) -> tuple[Floats, dict[str, Floats]]:
        """Return the times and the signals of one run."""
        return self._simulator.trace(self._expand_points(point[None])[0], rng)

    def _expand_points(self, points: Floats) -> Floats:
        columns = {**self.fixed, **dict(zip(self.ranges, points.T, strict=True))}
        values = np.empty((len(points), len(self.model.parameters)))
        for index, name in enumerate(self.model.parameters):
            values[:, index] = columns[name]
        return values


def validate_run_budget(runs: int, min_runs: int, confidence: float) -> None:
    if not 0 < confidence < 1:
        raise InputError(f"confidence must be between 0 and 1, not {confidence:g}")
    if not min_runs <= runs <= MAX_RUNS:
        raise InputError(f"runs must be between {min_runs:,} and {MAX_RUNS:,}, not {runs:,}")

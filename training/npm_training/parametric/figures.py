"""Figures of runs, fitted surfaces and regions. Parameters that are not on an axis are fixed."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from npm_monitor.io.page import escape_mathtext
from npm_monitor.util.arrays import Floats
from npm_training.parametric.experiment import Experiment

if TYPE_CHECKING:
    from npm_training.parametric.smoothing import Surface
    from npm_training.parametric.synthesis import Regions

_COLOURS = {"below": "#6f9fd8", "uncertain": "#f5d547", "above": "#e0685c"}
_LINE_COLOUR = "#2f6db5"
_GRID_SIZE = 120  # grid points along an axis
_MAX_RUNS, _MAX_SIGNALS, _MAX_STEPS = 5, 8, 4000  # per figure


def plot_trajectories(experiment: Experiment, point: Floats) -> Figure:
    """Draw one run at a point, with a few others behind it. The formula's signals come first."""
    figure, rng = Figure((10, 3.8), layout="constrained"), np.random.default_rng(0)
    axes, formula_names = figure.subplots(), experiment.formula.names
    for run in range(_MAX_RUNS):
        times, signals = experiment.trace(point, rng)
        indices = np.unique(np.linspace(0, len(times) - 1, _MAX_STEPS).astype(int))
        for index, name in enumerate(
            sorted(signals, key=lambda key: key not in formula_names)[:_MAX_SIGNALS]
        ):
            style: Any = (
                {"alpha": 0.25, "lw": 0.8} if run else {"label": f" {escape_mathtext(name)}"}
            )
            axes.step(times[indices], signals[name][indices], f"C{index}", where="post", **style)
    axes.set(xlabel="time", ylabel="value" if experiment.is_plant else "count")
    figure.legend(loc="outside right upper")
    return figure


def plot_surface(surface: Surface, centre: Floats) -> Figure:
    """Draw the surface over the first two parameters, and the width of its band."""
    figure = Figure((10, 4.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    grid, x, y = _create_plane_grid(surface.experiment, centre)
    value, low, high = (part.reshape(x.shape) for part in surface.predict_normalized(grid))
    levels = 12 if surface.is_robustness else np.linspace(0, 1, 11)
    figure.colorbar(left.contourf(x, y, value, levels, cmap="viridis"))
    figure.colorbar(right.contourf(x, y, high - low, 10, cmap="Oranges"))
    left.set_title(_get_quantity_name(surface).capitalize())
    right.set_title(f"Width of the {100 * surface.confidence:g}% band, and the sampled points")
    _plot_sampled_points(right, surface)
    for axes in (left, right):
        axes.plot(
            *surface.experiment.from_unit_cube(centre)[:2], "w*", ms=14, mec="k", clip_on=False
        )
        _label_axes(axes, surface.experiment)
    return figure


def plot_slices(surface: Surface, centre: Floats, regions: Regions | None = None) -> Figure:
    """Draw the surface and its band along each parameter."""
    names = list(surface.experiment.ranges)
    columns = min(len(names), 3)
    rows = -(-len(names) // columns)
    figure = Figure((10, 3.2 * rows), layout="constrained")
    for index, name in enumerate(names):
        axes = figure.add_subplot(rows, columns, index + 1)
        line = np.tile(centre, (4 * _GRID_SIZE, 1))
        line[:, index] = np.linspace(0, 1, len(line))
        x, band = (
            surface.experiment.from_unit_cube(line)[:, index],
            surface.predict_normalized(line),
        )
        if regions:
            region_names, transform = regions.predict_normalized(line), axes.get_xaxis_transform()
            for region, colour in _COLOURS.items():
                style: Any = {"color": colour, "alpha": 0.45, "lw": 0, "transform": transform}
                axes.fill_between(x, 0, 1, where=region_names == region, **style)
            axes.axhline(regions.threshold, color="k", ls="--", lw=1)
        axes.fill_between(x, band.low, band.high, color=_LINE_COLOUR, alpha=0.3, lw=0)
        axes.plot(x, band.value, color=_LINE_COLOUR)
        if len(names) == 1:
            samples = surface.samples
            observed = samples.means if surface.is_robustness else samples.successes / samples.runs
            axes.plot(surface.points[:, 0], observed, "k.", ms=3)
        axes.set(
            xlabel=escape_mathtext(name), ylabel=_get_quantity_name(surface), xlim=(x[0], x[-1])
        )
    return figure


def plot_regions(regions: Regions, centre: Floats) -> Figure:
    """Draw the three regions over the first two parameters."""
    figure = Figure((8, 5.5), layout="constrained")
    axes, experiment = figure.subplots(), regions.surface.experiment
    grid, x, y = _create_plane_grid(experiment, centre)
    codes = np.array([list(_COLOURS).index(region) for region in regions.predict_normalized(grid)])
    colours = ListedColormap(list(_COLOURS.values()))
    axes.pcolormesh(x, y, codes.reshape(x.shape), cmap=colours, vmin=0, vmax=2)
    _plot_sampled_points(axes, regions.surface)
    _label_axes(axes, experiment)
    patches = [Patch(color=colour, label=region) for region, colour in _COLOURS.items()]
    figure.legend(handles=patches, loc="outside right upper")
    return figure


def _create_plane_grid(experiment: Experiment, centre: Floats) -> tuple[Floats, Floats, Floats]:
    grid = np.tile(centre, (_GRID_SIZE**2, 1))
    grid[:, :2] = np.indices((_GRID_SIZE, _GRID_SIZE)).reshape(2, -1).T / (_GRID_SIZE - 1)
    x, y = experiment.from_unit_cube(grid).T[:2].reshape(2, _GRID_SIZE, _GRID_SIZE)
    return grid, x, y


def _plot_sampled_points(axes: Any, surface: Surface) -> None:
    axes.plot(*surface.points.T[:2], "k.", ms=2.5)


def _label_axes(axes: Any, experiment: Experiment) -> None:
    (x, x_range), (y, y_range) = list(experiment.ranges.items())[:2]
    axes.set(xlabel=escape_mathtext(x), ylabel=escape_mathtext(y), xlim=x_range, ylim=y_range)


def _get_quantity_name(surface: Surface) -> str:
    return "mean robustness" if surface.is_robustness else "probability"

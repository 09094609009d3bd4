"""A bundle's `report.html`."""

from __future__ import annotations

from dataclasses import replace
from itertools import combinations, islice
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from npm_monitor.io.page import escape_mathtext, render_page
from npm_monitor.monitor import conformal, summary
from npm_monitor.monitor.bundle import Bundle
from npm_monitor.monitor.monitor import Monitor
from npm_monitor.util.arrays import Bools, Floats
from npm_training.calibration.calibration import CalibrationSet
from npm_training.calibration.model_tables import create_model_tables

_COLOURS = {
    "unsafe": "#d9655b",
    "safe": "#8fcf9b",
    "rejected": "#f5d03b",
    "outside the domain": "#d0d0d0",
}
_GRID_SIZE = 160


def attach_report(bundle: Bundle, calibration_set: CalibrationSet) -> Bundle:
    monitor, manifest, samples = Monitor(bundle), bundle.manifest, calibration_set.samples
    misclassified = (calibration_set.logits > 0) != samples.unsafe
    accepted_errors = int((misclassified & ~monitor.check_many(samples.states).rejected).sum())
    anchor = _select_anchor_state(calibration_set)
    rounds = manifest.training.get("rounds", [])
    page = render_page(
        "npm_training.calibration",
        "report.html",
        title=f"{manifest.name}: a {manifest.question} monitor",
        manifest=manifest,
        question=summary.describe_question(manifest),
        guarantee=[*summary.describe_guarantee(manifest), *summary.describe_verdicts(manifest)],
        warnings=[*summary.list_warnings(manifest), *manifest.training.get("notes", [])],
        model_tables=create_model_tables(manifest.model or {}),
        samples=samples.size,
        errors=int(misclassified.sum()),
        accepted_errors=accepted_errors,
        rejection=_plot_rejection(
            calibration_set.logits, misclassified, manifest.rejection_share, accepted_errors
        ),
        coverage=_plot_coverage(conformal.compute_scores(calibration_set.logits, samples.unsafe)),
        slices=_plot_slices(monitor, anchor, samples.states),
        anchor=anchor,
        rounds=_plot_rounds(rounds, samples.size) if len(rounds) > 1 else None,
    )
    return replace(bundle, report=page)


def _create_axes(xlabel: str, ylabel: str) -> tuple[Figure, Any]:
    figure = Figure(figsize=(7, 3))
    axes = figure.add_axes((0.12, 0.18, 0.85, 0.78), xlabel=xlabel, ylabel=ylabel)
    axes.grid(alpha=0.3)
    return figure, axes


def _plot_rejection(
    logits: Floats, misclassified: Bools, rejection_rate: float, accepted_errors: int
) -> Figure:
    figure, axes = _create_axes("states rejected (%), by increasing confidence", "errors accepted")
    remaining_errors = misclassified.sum() - np.append(
        0, np.cumsum(misclassified[np.argsort(np.abs(logits))])
    )
    axes.plot(np.linspace(0, 100, len(remaining_errors)), remaining_errors, drawstyle="steps-post")
    axes.plot(100 * rejection_rate, accepted_errors, "o", color="tab:red", label="this monitor")
    x_limit = min(100, 300 * max(rejection_rate, misclassified.mean(), 1e-3))
    axes.set(
        xlim=(-0.02 * x_limit, x_limit),
        ylim=(-0.05 * max(remaining_errors[0], 1), 1.1 * max(remaining_errors[0], 1)),
    )
    axes.locator_params(axis="y", integer=True)
    axes.legend()
    return figure


def _plot_coverage(scores: Floats) -> Figure:
    figure, axes = _create_axes("ε", "regions without the true label")
    p_values = np.sort(conformal.Calibration(scores[::2]).p_values(scores[1::2]))
    levels = np.linspace(0, 0.2, 201)
    axes.plot(levels, levels, "--", color="grey", label="promised")
    axes.plot(
        levels, np.searchsorted(p_values, levels, "right") / max(len(p_values), 1), label="measured"
    )
    axes.legend()
    return figure


def _select_anchor_state(calibration_set: CalibrationSet) -> Floats:
    """Return the most central of the samples that are nearest the boundary."""
    states = calibration_set.samples.states
    near = states[np.argsort(np.abs(calibration_set.logits))[: 1 + len(states) // 50]]
    offsets = (near - states.mean(axis=0)) / (states.std(axis=0) + 1e-30)
    return np.asarray(near[np.square(offsets).sum(axis=1).argmin()])


def _plot_slices(monitor: Monitor, anchor: Floats, states: Floats) -> Figure:
    variables, sample = monitor.domain.variables, states[:2000]
    predictions = monitor.network.compute_logits(sample) > 0

    def compute_importance(index: int) -> float:
        permuted = sample.copy()
        permuted[:, index] = np.roll(sample[:, index], 1)
        changed = ((monitor.network.compute_logits(permuted) > 0) != predictions).mean()
        return float(changed - bool(variables[index].values))  # discrete variables last

    order = sorted(range(len(variables)), key=compute_importance, reverse=True)
    pairs = list(islice(combinations(order[:3], 2), 3)) or [(0, 0)]
    figure = Figure(figsize=(1.5 + 3.2 * len(pairs), 6.4), layout="constrained")
    panels = figure.subplots(2, len(pairs), squeeze=False)
    for (x_index, y_index), (top, bottom) in zip(pairs, panels.T, strict=True):
        grid = np.tile(anchor, (_GRID_SIZE, _GRID_SIZE, 1))
        for index, shape in ((y_index, (-1, 1)), (x_index, (1, -1))):
            variable = variables[index]
            ticks = np.linspace(*variable.span, _GRID_SIZE)
            if variable.values:
                ticks = np.take(
                    variable.values, np.abs(ticks[:, None] - variable.values).argmin(axis=1)
                )
            grid[:, :, index] = ticks.reshape(shape)
        verdicts = monitor.check_many(grid.reshape(-1, len(anchor)))
        categories = verdicts.safe + 2 * verdicts.rejected + (verdicts.credibility == 0)
        image_options = {
            "extent": (*variables[x_index].span, *variables[y_index].span),
            "origin": "lower",
            "aspect": "auto",
        }
        colours = ListedColormap(list(_COLOURS.values()))
        top.imshow(
            categories.reshape(_GRID_SIZE, -1),
            cmap=colours,
            vmin=0,
            vmax=3,
            interpolation="nearest",
            **image_options,
        )
        image = bottom.imshow(
            verdicts.credibility.reshape(_GRID_SIZE, -1),
            vmin=0,
            vmax=1,
            interpolation="nearest",
            **image_options,
        )
        for axes in (top, bottom):
            axes.set(
                xlabel=escape_mathtext(variables[x_index].name),
                ylabel=escape_mathtext(variables[y_index].name),
            )
            axes.yaxis.set_visible(y_index != x_index)
    handles = [Patch(color=colour, label=label) for label, colour in _COLOURS.items()]
    figure.legend(handles=handles, loc="outside upper center", ncols=2 if len(pairs) == 1 else 4)
    figure.colorbar(image, ax=panels[1], label="credibility")
    return figure


def _plot_rounds(rounds: list[dict[str, int]], samples: int) -> Figure:
    figure, axes = _create_axes("labels used", "errors per 10,000 states")
    errors = [1e4 * step["errors"] / samples for step in rounds]
    axes.plot([step["labels"] for step in rounds], errors, "o-")
    axes.set_ylim(bottom=0)
    return figure

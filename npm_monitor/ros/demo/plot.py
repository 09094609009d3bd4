"""The demo's plot: state, unsafe set, confidence and active controller, for each run."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from npm_monitor.expressions import expressions
from npm_monitor.expressions.evaluation import create_array_evaluator
from npm_monitor.io.files import atomic_write
from npm_monitor.model.spec import Model
from npm_monitor.ros.demo.trace import Trace
from npm_monitor.ros.truth import TIME
from npm_monitor.util.arrays import Bools, Floats

_MAX_VARIABLE_COUNT = 4
_LEVEL_COUNT = 1000  # the vertical resolution of the unsafe set
_UNSAFE_COLOUR, _BASELINE_COLOUR, _ADVANCED_COLOUR = "#f4c7c3", "#e69f00", "#0072b2"
_LINE_COLOURS = ("#222222", "#009e73", "#56b4e9", "#cc79a7")


def select_plotted_variables(model: Model) -> list[str]:
    """Return the state variables in the unsafe expression, or all if it has none."""
    used = expressions.find_names(model.unsafe) if model.unsafe else set()
    return ([name for name in model.state if name in used] or model.state)[:_MAX_VARIABLE_COUNT]


def save_plot(model: Model, traces: Sequence[Trace], path: Path) -> None:
    panels = _group_panels(model)
    figure = Figure(figsize=(10, 2 + 2.6 * len(panels)), layout="constrained")
    heights = [*[5] * len(panels), 1.6, 0.9]
    axes = figure.subplots(
        len(heights), len(traces), sharex="col", sharey="row", height_ratios=heights
    )
    for trace, (*state_axes, confidence_axes, controller_axes) in zip(traces, axes.T, strict=True):
        time, advanced = trace.get_column(TIME), np.array(trace.advanced)
        outcome = "safe" if trace.violation is None else f"unsafe after {trace.violation:.1f} s"
        state_axes[0].set_title(f"{trace.title}: {outcome}")
        for names, panel_axes in zip(panels, state_axes, strict=True):
            _draw_state(panel_axes, model, trace, names, traces)
        confidence_axes.plot(time, trace.confidence, color=_LINE_COLOURS[0], linewidth=0.8)
        confidence_axes.ticklabel_format(axis="y", useOffset=False)
        for level, is_active, colour in (
            (1, advanced, _ADVANCED_COLOUR),
            (0, ~advanced, _BASELINE_COLOUR),
        ):
            controller_axes.fill_between(
                time, level, level + is_active, step="pre", color=colour, linewidth=0
            )
        controller_axes.set(xlabel="time (s)", xlim=(0, time[-1]), ylim=(0, 2))
        controller_axes.set_yticks([0.5, 1.5], ["baseline", "advanced"])
    for names, panel_axes in zip(panels, axes[:, 0], strict=False):
        panel_axes.set_ylabel(_get_unit(model, names[0]).replace("$", r"\$"))
        panel_axes.legend(loc="upper left", ncols=len(names) + 1, framealpha=0.9)
    axes[-2, 0].set_ylabel("confidence")
    with atomic_write(path) as temporary_path:
        figure.savefig(temporary_path, dpi=110)


def _group_panels(model: Model) -> list[list[str]]:
    """Variables share a panel if they have the same range and unit."""
    panels: dict[object, list[str]] = {}
    for name in select_plotted_variables(model):
        variable = model.read.get(name)
        key = (variable.low, variable.high, variable.unit) if variable else name
        panels.setdefault(key, []).append(name)
    return list(panels.values())


def _get_unit(model: Model, name: str) -> str:
    return model.read[name].unit if name in model.read else ""


def _draw_state(
    axes: Any, model: Model, trace: Trace, names: list[str], traces: Sequence[Trace]
) -> None:
    for name, colour in zip(names, _LINE_COLOURS, strict=False):
        axes.plot(trace.get_column(TIME), trace.get_column(name), color=colour, label=name)
    low, high = _compute_axis_limits(model, names, traces)
    axes.set_ylim(low, high)
    if model.unsafe:
        levels = np.linspace(low, high, _LEVEL_COUNT)
        is_unsafe = _compute_unsafe_mask(model, trace, names, levels)
        axes.fill_betweenx(
            levels, 0, trace.time, where=is_unsafe, color=_UNSAFE_COLOUR, label="unsafe"
        )


def _compute_axis_limits(
    model: Model, names: list[str], traces: Sequence[Trace]
) -> tuple[float, float]:
    """Cover the values up to each violation, and the nearest unsafe levels within the range.

    After a violation the plant may diverge, which would dominate the scale.
    """
    values = np.concatenate(
        [
            trace.get_column(name)[trace.get_column(TIME) <= (trace.violation or trace.time)]
            for trace in traces
            for name in names
        ]
    )
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    if variable := model.read.get(names[0]):
        levels = np.linspace(variable.low, variable.high, _LEVEL_COUNT)
        unsafe_levels = levels[_compute_unsafe_mask(model, traces[0], names, levels)]
        start = traces[0].rows[0][names[0]]
        low = min(low, max(unsafe_levels[unsafe_levels < start], default=low))
        high = max(high, min(unsafe_levels[unsafe_levels > start], default=high))
    padding = 0.25 * (high - low) or 1.0
    return low - padding, high + padding


def _compute_unsafe_mask(model: Model, trace: Trace, names: list[str], levels: Floats) -> Bools:
    """Return the levels that are unsafe for each of `names`, with the others as at the start."""
    is_unsafe = np.full(len(levels), bool(model.unsafe))
    if model.unsafe:
        start, evaluate = {**model.defaults, **trace.rows[0]}, create_array_evaluator(model.unsafe)
        for name in names:
            is_unsafe &= evaluate({**start, name: levels}) == 1
    return is_unsafe

"""A run from above, and its speed and clearance over time, coloured by the active controller."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, Rectangle

from arena import RADIUS, TICK, Arena
from drive import RunResult
from npm_monitor.io.files import atomic_write

_COLOURS = {"advanced drives": "#0072b2", "baseline brakes": "#e69f00"}
_OBSTACLE_COLOUR = "#444444"


def save_plot(run: RunResult, path: Path) -> None:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    axes = figure.subplot_mosaic([["map", "speed"], ["map", "gap"]], width_ratios=[1.15, 1])
    arena, map_axes = Arena(), axes["map"]
    for x, y, length, width in arena.boxes:
        map_axes.add_patch(
            Rectangle((x - length, y - width), 2 * length, 2 * width, color=_OBSTACLE_COLOUR)
        )
    for x, y, radius in arena.posts:
        map_axes.add_patch(Circle((x, y), radius, color=_OBSTACLE_COLOUR))
    positions = np.array([reading.pose[:2] for reading in run.readings])
    for label, position in (("start", positions[0]), ("end", positions[-1])):
        map_axes.add_patch(Circle(position, RADIUS, fill=False, color=_OBSTACLE_COLOUR))
        map_axes.annotate(label, (position[0], position[1] + 1.3 * RADIUS), ha="center")
    map_axes.set(aspect="equal", xlabel="x (m)", ylabel="y (m)")

    times = np.arange(len(positions)) * TICK
    speeds = [reading.velocity[0] for reading in run.readings]
    advanced, baseline = _COLOURS.values()
    colours = [advanced if is_advanced else baseline for is_advanced in run.advanced[1:]]
    curves = {"map": positions, "speed": np.c_[times, speeds], "gap": np.c_[times, run.clearances]}
    for name, points in curves.items():
        segments = np.stack([points[:-1], points[1:]], axis=1)
        axes[name].add_collection(LineCollection(segments, colors=colours, lw=2, capstyle="round"))
        axes[name].autoscale()
        if name != "map" and run.fault_tick is not None:
            axes[name].axvline(times[run.fault_tick], color=_OBSTACLE_COLOUR, linestyle=":")
    axes["speed"].set(ylabel="speed (m/s)")
    axes["gap"].set(xlabel="time (s)", ylabel="clearance (m)", ylim=(0, None))
    lines = [Line2D([], [], color=colour, lw=2) for colour in _COLOURS.values()]
    figure.legend(lines, list(_COLOURS), loc="outside upper center", ncols=2, frameon=False)
    with atomic_write(path) as temporary_path:
        figure.savefig(temporary_path, dpi=100)

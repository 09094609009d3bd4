"""Plot the worst-case trajectory from a state."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure

from npm_monitor.errors import InputError
from npm_monitor.io.files import atomic_write
from npm_monitor.io.page import escape_mathtext
from npm_monitor.model.spec import Model
from npm_monitor.util.arrays import Floats

_MAX_PANELS = 8  # of state variables


def save_plot(model: Model, run: Mapping[str, Floats], path: Path) -> None:
    states = [[name] for name in model.state] if len(model.state) <= _MAX_PANELS else [model.state]
    signals = [list(names) for names in (model.inputs, model.disturbances) if names]
    panels = [*([["margin"]] if "margin" in run else []), *states, *signals]
    figure = Figure(figsize=(8, 1 + 1.3 * len(panels)), layout="constrained")
    axes = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    for axis, names in zip(axes, panels, strict=True):
        for name in names:
            style = "steps-post" if names in signals else "default"
            axis.plot(run["time"], run[name], label=name, drawstyle=style)
        if len(names) == 1 or len(names) > _MAX_PANELS:
            axis.set_ylabel(names[0] if len(names) == 1 else f"{names[0]} to {names[-1]}")
        else:
            axis.legend(ncols=len(names), fontsize="small")
    if "margin" in run:
        axes[0].axhline(0, color="tab:red", linestyle="--")
    axes[0].set_title(escape_mathtext(f"{model.name}: the worst run found"))
    axes[-1].set_xlabel("time")
    if path.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
        raise InputError(f"{path}: give the plot a name that ends in .png, .svg or .pdf")
    with atomic_write(path) as temporary_path:
        figure.savefig(temporary_path)

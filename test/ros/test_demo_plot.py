"""The demo's plot, from constructed traces."""

import pytest
from matplotlib.figure import Figure

from npm_monitor.model.file import load_model
from npm_monitor.ros.demo.plot import save_plot
from npm_monitor.ros.demo.trace import Trace
from npm_monitor.ros.truth import MARGIN, TIME


def create_trace(model, altitudes):
    trace = Trace("Run")
    for time, altitude in enumerate(altitudes, 1):
        values = dict.fromkeys(model.state, 0.0) | {"z": altitude, TIME: time, MARGIN: altitude}
        trace.append_row(values, 1.0, True)
    return trace


def test_the_axes_show_the_unsafe_boundaries_and_omit_a_divergence(tmp_path, monkeypatch):
    figures = []

    def record_figure(figure, path, **_):
        figures.append(figure)
        path.touch()

    monkeypatch.setattr(Figure, "savefig", record_figure)
    model = load_model("quadrotor")
    traces = [create_trace(model, [1, 0, -100]), create_trace(model, [1, 1.5, 2])]
    save_plot(model, traces, tmp_path / "plot.png")
    limits = {
        tuple(line.get_label() for line in axes.lines): axes.get_ylim()
        for axes in figures[0].axes[:-4]
    }
    assert limits == {("x", "y"): pytest.approx((-3, 3)), ("z",): pytest.approx((-0.75, 3.75))}

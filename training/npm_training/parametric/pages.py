"""A self-contained HTML page for each method's result."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from npm_monitor.io.files import atomic_write
from npm_monitor.io.page import render_page
from npm_monitor.util.arrays import Floats
from npm_training.parametric import figures
from npm_training.parametric.estimation import Estimate
from npm_training.parametric.experiment import Experiment

if TYPE_CHECKING:
    from npm_training.parametric.optimization import Optimum
    from npm_training.parametric.smoothing import Surface
    from npm_training.parametric.synthesis import Regions

_Section = tuple[str, Any, str]  # a heading, a figure, and a note


def write_estimate(path: Path, experiment: Experiment, estimate: Estimate) -> None:
    sections = [_build_runs_section(experiment, experiment.defaults, "Runs")]
    _write_page(path, "Estimate", experiment, estimate.summary, sections)


def write_surface(path: Path, surface: Surface) -> None:
    sections = _build_surface_sections(surface, _get_default_point(surface.experiment))
    _write_page(path, "Smoothed model checking", surface.experiment, surface.summary, sections)


def write_optimum(path: Path, optimum: Optimum) -> None:
    experiment = optimum.surface.experiment
    sections = [
        _build_runs_section(experiment, optimum.point, "Runs at the optimum"),
        *_build_surface_sections(optimum.surface, experiment.to_unit_cube(optimum.point)[0]),
    ]
    _write_page(path, "Robustness optimisation", experiment, optimum.summary, sections)


def write_regions(path: Path, regions: Regions) -> None:
    experiment, sections = regions.surface.experiment, []
    centre = _get_default_point(experiment)
    if len(centre) > 1:
        note = f"Black dots are the sampled points. {_describe_fixed_parameters(experiment, centre, 2)}"
        sections.append(("Regions", figures.plot_regions(regions, centre), note))
    sections.append(_build_slices_section(regions.surface, centre, regions))
    _write_page(path, "Parameter synthesis", experiment, regions.summary, sections)


def _build_runs_section(experiment: Experiment, point: Floats, heading: str) -> _Section:
    return (
        heading,
        figures.plot_trajectories(experiment, point),
        "One run, and a few more behind it.",
    )


def _build_surface_sections(surface: Surface, centre: Floats) -> list[_Section]:
    if len(centre) == 1:
        return [_build_slices_section(surface, centre)]
    fixed_values = _describe_fixed_parameters(surface.experiment, centre, 2)
    note = f"The slices below pass through the star. {fixed_values}"
    return [
        ("Surface", figures.plot_surface(surface, centre), note),
        _build_slices_section(surface, centre),
    ]


def _build_slices_section(
    surface: Surface, centre: Floats, regions: Regions | None = None
) -> _Section:
    detail = (
        _describe_fixed_parameters(surface.experiment, centre, 0)
        if len(centre) > 1
        else "Dots are observations."
    )
    note = f"The posterior mean, and its {100 * surface.confidence:g}% band. {detail}"
    return "Along each parameter", figures.plot_slices(surface, centre, regions), note


def _get_default_point(experiment: Experiment) -> Floats:
    low, high = np.transpose(list(experiment.ranges.values()))
    return experiment.to_unit_cube(experiment.defaults.clip(low, high))[0]  # type: ignore[no-any-return]


def _describe_fixed_parameters(experiment: Experiment, centre: Floats, start_index: int) -> str:
    pairs = list(zip(experiment.ranges, experiment.from_unit_cube(centre), strict=True))[
        start_index:
    ]
    values = ", ".join(f"{name} = {value:.4g}" for name, value in pairs)
    return f"Where not on an axis, {values}." if pairs else ""


def _write_page(
    path: Path, method: str, experiment: Experiment, summary: str, sections: list[_Section]
) -> None:
    page = render_page(
        "npm_training.parametric",
        "result.html",
        title=f"{method}: {experiment.model.name}",
        experiment=experiment,
        summary=summary.splitlines(),
        sections=sections,
    )
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")

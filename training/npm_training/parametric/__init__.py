"""Verification across parameters: make an `Experiment`, and pass it to one of the four methods."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from npm_training.parametric.estimation import estimate
from npm_training.parametric.experiment import Experiment

if TYPE_CHECKING:
    from npm_training.parametric.optimization import optimize
    from npm_training.parametric.smoothing import smooth
    from npm_training.parametric.synthesis import synthesize

__all__ = ["Experiment", "estimate", "optimize", "smooth", "synthesize"]
_MODULES = {"optimize": "optimization", "smooth": "smoothing", "synthesize": "synthesis"}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `estimate` does not load torch.
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

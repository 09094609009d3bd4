"""Predictive safety monitoring for ROS 2."""

from __future__ import annotations

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from npm_monitor.errors import InputError

if TYPE_CHECKING:
    from npm_monitor.monitor.monitor import Monitor, Verdict, Verdicts

__all__ = ["InputError", "Monitor", "Verdict", "Verdicts"]
__version__ = "0.1.0"

# onnxruntime reads this on import; otherwise it writes a device id and queues events for upload.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
if _onnxruntime := sys.modules.get("onnxruntime"):
    _onnxruntime.disable_telemetry_events()  # too late for the device id and the start-up event


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` does not wait for onnxruntime.
    if name in __all__:
        return getattr(import_module("npm_monitor.monitor.monitor"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""The workstation side of npm_monitor: labelling, learning and parametric verification."""

import npm_monitor  # noqa: F401  (disables telemetry before a submodule imports onnxruntime)

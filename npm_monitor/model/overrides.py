"""Fix parameters and override constants in a model's document."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

from npm_monitor.errors import suggest_name
from npm_monitor.io.documents import Entry
from npm_monitor.model.names import check_names


def apply_overrides(document: Entry, overrides: Mapping[str, float]) -> Entry:
    """Return a copy of `document` in which each name in `overrides` is a constant of that value."""
    check_names(document["constants"], document["parameters"])
    constants, parameters = (
        {name: entry.value for name, entry in document[key].items()}
        for key in ("constants", "parameters")
    )
    known_names = [*parameters, *constants]
    for name, value in overrides.items():
        if name not in known_names:
            document.fail(
                f"there is no parameter or constant '{name}'; {suggest_name(name, known_names)}"
            )
        if isinstance(constants.get(name), list):
            document["constants"][name].fail(f"a list cannot be set to the number {value:g}")
        if not math.isfinite(value):
            document.fail(f"'{name}' needs a finite value, not {value}")
        parameters.pop(name, None)
        constants[name] = float(value)
    content = {**document.value, "constants": constants, "parameters": parameters}
    if not parameters:
        del content["parameters"]
    return replace(document, value=content)

"""User-facing errors."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message names the file, the location and the remedy; commands exit with 2."""


class Failure(RuntimeError):
    """Valid input on which the job cannot succeed. The message says why; commands exit with 1."""


def suggest_name(name: object, known: Iterable[str]) -> str:
    """Return the suffix of an unknown-name message: the closest match, or all known names."""
    by_lowercase = {option.lower(): option for option in known}
    if matches := get_close_matches(str(name).lower()[:100], by_lowercase, n=1, cutoff=0.7):
        return f"did you mean '{by_lowercase[matches[0]]}'?"
    return f"choose from: {', '.join(by_lowercase.values())}" if by_lowercase else "there are none"

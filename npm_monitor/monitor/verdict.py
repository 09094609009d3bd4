"""The monitor's result for one state."""

from __future__ import annotations

from typing import NamedTuple

SAFE = "predicted safe"
UNSAFE = "predicted unsafe"
UNCERTAIN = "uncertain prediction"


class Verdict(NamedTuple):
    """The result for one state. Only `safe` may let the advanced controller drive."""

    safe: bool  # predicted safe, not rejected, and inside the domain
    predicted_unsafe: bool
    rejected: bool
    confidence: float
    credibility: float
    reason: str

    def __bool__(self) -> bool:
        # A tuple is always true, which would make `if monitor.check(state):` always pass.
        return self.safe

    @property
    def label(self) -> str:
        return "safe" if self.safe else "unknown" if self.rejected else "unsafe"

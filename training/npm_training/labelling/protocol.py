"""The replies of a simulator process.

They are not defined in `child`, which runs as `__main__`: pickle would record that module name.
"""

from __future__ import annotations

from enum import Enum
from typing import Any, NamedTuple


class ReplyKind(Enum):
    """The values of LABELS and MARGINS are also written to label stores."""

    SOURCE_DIGEST = "source_digest"  # SHA-256 of the oracle's file, for a request without states
    LABELS = "labels"  # an array: -1 where unsafe, 1 where safe
    MARGINS = "margins"  # an array
    TRANSIENT_ERROR = "transient_error"  # a message; a retry may succeed
    PERMANENT_ERROR = "permanent_error"  # a message; a retry cannot succeed


class Reply(NamedTuple):
    kind: ReplyKind
    value: Any

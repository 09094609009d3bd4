"""The interface of a bag's storage files, whatever their format."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from npm_monitor.errors import InputError
from npm_monitor.util.arrays import Ints

RawMessage = tuple[
    int, int, Any
]  # the receive time in nanoseconds, a key of `channels`, the payload
# Receive times are clipped to this range, so that their differences fit in 64 bits.
MIN_TIME, MAX_TIME = -(2**61), 2**62


class Channel(NamedTuple):
    topic: str
    type: str
    encoding: str  # of the payloads: cdr or ros1
    definition: str  # of the type, as .msg or IDL text; empty if the file has none
    idl: bool
    message_count: int


class BlockIndex(NamedTuple):
    """Consecutive messages that are read together, in recorded order."""

    address: int  # the argument of `read_block`
    times: Ints  # nanoseconds
    channel_keys: Ints


class Storage(Protocol):
    channels: dict[int, Channel]  # complete once `scan_blocks` is exhausted
    loss: str  # what could not be read; empty if the file is intact

    def scan_blocks(self) -> Iterator[BlockIndex]:
        """Yield the index of each block that has messages, in recorded order."""

    def read_block(self, address: int, channel_keys: Collection[int]) -> Sequence[RawMessage]:
        """Return all of a block's messages, or none if it is corrupt or has none of these channels.

        The payloads of other channels may be omitted.
        """


@contextmanager
def report_damage(path: Path, name: Path, repair_command: str) -> Iterator[None]:
    """Convert a failure to read `path` into an InputError about the user's file, `name`."""
    try:
        yield
    except (InputError, PermissionError):
        raise
    except Exception as error:  # on a damaged file, rosbags lets errors of any kind through
        cause = str(error).replace(str(path), name.name)[:200] or repr(error)
        raise InputError(
            f"{name}: the file is damaged or cut short ({cause}); repair it with {repair_command}"
        ) from None

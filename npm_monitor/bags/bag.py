"""A bag, whatever its format: its topics, its runs, and the decoded messages of some topics."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any

import zstandard
from rosbags.serde import SerdeError

from npm_monitor.bags.bag_files import describe_missing_files, open_files
from npm_monitor.bags.decoding import Decoder, create_decoder, normalize_type_name
from npm_monitor.bags.storage import Channel, Storage
from npm_monitor.bags.time_index import Extent, build_time_index
from npm_monitor.errors import InputError, suggest_name

Message = tuple[float, str, Any]  # the receive time in seconds, the topic, the message
# The receive time in nanoseconds, the sequence number, the topic with its decoder, the payload.
_Record = tuple[int, int, tuple[str, Decoder], bytes]
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"  # no CDR payload starts so
_MAX_MESSAGE_SIZE = 1 << 28  # bytes, uncompressed
_MAX_LATCHED = 1000  # distinct messages that are carried into later runs


@contextmanager
def open_bag(path: Path, types: Sequence[Path] = ()) -> Iterator[Bag]:
    """Open a bag's directory or one of its files. `types` are directories with .msg files."""
    with ExitStack() as stack:
        yield Bag(path, types, open_files(path, stack))


@dataclass(frozen=True, eq=False)
class Run:
    """The part of a bag between two resets of its clock. Most bags are one run."""

    bag: Bag
    number: int  # from 1
    start: float  # seconds
    end: float
    extents: list[Extent]  # by start time

    @property
    def name(self) -> str:
        return str(self.bag.path) + f" (run {self.number})" * (len(self.bag.runs) > 1)


class Bag:
    """Everything comes from the storage files, since `metadata.yaml` may be absent or wrong."""

    def __init__(self, path: Path, types: Sequence[Path], files: Mapping[Path, Storage]) -> None:
        self.path, self._types, self._files = path, tuple(types), files
        self._missing_files = describe_missing_files(path, list(files))
        self._undecoded_counts = Counter[str]()
        self._latched: dict[tuple[str, bytes], Any] = {}  # by topic and payload, the newest last
        self._get_decoder = cache(self._create_decoder)
        index = build_time_index(files.values())
        if not index.runs:
            raise InputError("; ".join([f"{path}: the bag has no messages", *self.losses]))
        self.corrections = index.corrections
        self.runs: list[Run] = []
        for number, extents in enumerate(index.runs, 1):
            extents.sort(key=attrgetter("start_time"))
            start, end = extents[0].start_time, max(extent.end_time for extent in extents)
            self.runs.append(Run(self, number, start * 1e-9, end * 1e-9, extents))
        self.topics: dict[str, Channel] = {}  # by name, with a leading slash
        for channel in (c for file in files.values() for c in file.channels.values()):
            previous = self.topics.get(
                name := _add_leading_slash(channel.topic), channel._replace(message_count=0)
            )
            self.topics[name] = previous._replace(
                message_count=previous.message_count + channel.message_count
            )

    @property
    def losses(self) -> list[str]:
        """A description of each part that could not be read so far."""
        return [
            *self._missing_files,
            *(f"{name.name} {file.loss}" for name, file in self._files.items() if file.loss),
            *(
                f"{count:,} messages of {topic} could not be decoded, and are left out"
                for topic, count in self._undecoded_counts.items()
            ),
        ]

    def require_topic(self, topic: str, expected_type: str | None) -> None:
        """Raise InputError if `topic` is not in the bag, or its type is not `expected_type`."""
        topic_lines = (
            f"  {t} ({c.type}, {c.message_count:,})" for t, c in sorted(self.topics.items())
        )
        if all(
            c.type == "std_msgs/msg/String" or not c.message_count for c in self.topics.values()
        ):
            problem = f"{self.path}: the bag has nothing numeric to bind, only text:"
            raise InputError("\n".join([problem, *topic_lines]))
        if topic not in self.topics:
            suggestion = suggest_name(topic, self.topics)
            hint = f"; {suggestion}" if suggestion.endswith("?") else "."
            problem = f"{self.path}: the bag has no topic {topic}{hint} Its topics are:"
            raise InputError("\n".join([problem, *topic_lines]))
        actual_type = self.topics[topic].type
        with suppress(ValueError):
            actual_type, expected_type = (
                normalize_type_name(actual_type),
                expected_type and normalize_type_name(expected_type),
            )
        if expected_type and expected_type != actual_type:
            raise InputError(
                f"{self.path}: {topic} carries {actual_type}, but its binding reads {expected_type}; "
                "correct the binding's 'topic', 'value' or 'type'"
            )

    def read_messages(self, topics: Mapping[str, str]) -> Iterator[Message]:
        """Yield the messages of these topics, one run after another."""
        return chain.from_iterable(self.read_run(run, topics) for run in self.runs)

    def read_run(
        self, run: Run, topics: Mapping[str, str], latched: Collection[str] = ()
    ) -> Iterator[Message]:
        """Yield a run's messages by time and then recorded order, each under its mapped name.

        A run begins with the messages of `latched` topics from the runs that were read before it.
        """
        yield from [(run.start, name, message) for (name, _), message in self._latched.items()]
        for records in self._sort_records(run, topics):
            for time, _, (name, decode), data in records:
                try:
                    message = decode(_decompress(data) if data[:4] == _ZSTD_MAGIC else data)
                except (SerdeError, zstandard.ZstdError, TypeError):
                    self._undecoded_counts[name] += (
                        1  # a live node would not have received it either
                    )
                    continue
                if name in latched and run is not self.runs[-1]:
                    self._latched.pop((name, data), None)
                    self._latched[name, data] = message
                    if len(self._latched) > _MAX_LATCHED:
                        del self._latched[next(iter(self._latched))]
                yield time * 1e-9, name, message

    def _sort_records(self, run: Run, topics: Mapping[str, str]) -> Iterator[list[_Record]]:
        """Extents may overlap in time, so a record is buffered until none can hold an earlier one."""
        decoders = {
            file: {
                key: (name, self._get_decoder(name, channel._replace(message_count=0)))
                for key, channel in file.channels.items()
                if (name := topics.get(_add_leading_slash(channel.topic)))
            }
            for file in self._files.values()
        }
        corrections = self.corrections
        limits = [*(extent.start_time for extent in run.extents[1:]), math.inf]
        pending: list[_Record] = []
        for (_, _, sequence_numbers, block), limit in zip(run.extents, limits, strict=True):
            selected = decoders[block.file]
            raw_messages = block.file.read_block(block.address, selected) if selected else ()
            pending += [
                (
                    corrections.get(number, time) if corrections else time,
                    number,
                    selected[key],
                    data,
                )
                for number, (time, key, data) in zip(
                    sequence_numbers,
                    raw_messages[sequence_numbers.start - block.first_number :],
                    strict=False,
                )
                if key in selected
            ]
            pending.sort()
            ready_count = bisect_left(pending, (limit,))
            yield pending[:ready_count]
            del pending[:ready_count]

    def _create_decoder(self, name: str, channel: Channel) -> Decoder:
        try:
            return create_decoder(channel, self._types)
        except ValueError as error:
            raise InputError(f"{self.path}: cannot decode {name}: {error}") from None


def _decompress(data: bytes) -> bytes:
    if zstandard.frame_content_size(data) > _MAX_MESSAGE_SIZE:
        raise zstandard.ZstdError("too large")
    return zstandard.decompress(data, _MAX_MESSAGE_SIZE)


def _add_leading_slash(topic: str) -> str:
    return "/" + topic.lstrip("/")

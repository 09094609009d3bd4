"""One pass over a bag's receive times: its runs, and the order in which to read each run."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from npm_monitor.bags.outliers import correct_outliers
from npm_monitor.bags.resets import find_resets
from npm_monitor.bags.storage import Storage
from npm_monitor.util.arrays import Ints

_BATCH_SIZE = 16_384  # messages; each batch is analysed together with its two neighbours
_EMPTY: Ints = np.empty((2, 0), np.int64)


class Block(NamedTuple):
    file: Storage
    address: int
    first_number: (
        int  # the sequence number of its first message, counted over the bag in recorded order
    )


class Extent(NamedTuple):
    """Consecutive messages of one block and one run."""

    start_time: int  # the minimum, in nanoseconds
    end_time: int
    sequence_numbers: range  # sequence numbers
    block: Block


@dataclass
class TimeIndex:
    runs: list[list[Extent]] = field(default_factory=list)
    corrections: dict[int, int] = field(default_factory=dict)  # outliers' times, by sequence number


def build_time_index(files: Iterable[Storage]) -> TimeIndex:
    index, first_number = TimeIndex(), 0
    blocks: deque[list[Block]] = deque()  # of the batches that were scanned ahead
    for window, batch_slice in _add_context(_correct_batches(_scan_batches(files, blocks), index)):
        times = window[0, batch_slice]
        resets = {
            i - batch_slice.start
            for i in find_resets(*window)
            if batch_slice.start <= i < batch_slice.stop
        }
        starts = {block.first_number - first_number: block for block in blocks.popleft()}
        block = starts[0]
        for start, stop in pairwise(sorted({*starts, *resets, len(times)})):
            if start in resets or not index.runs:
                index.runs.append([])
            block, part = starts.get(start) or block, times[start:stop]
            sequence_numbers = range(first_number + start, first_number + stop)
            index.runs[-1].append(Extent(int(part.min()), int(part.max()), sequence_numbers, block))
        first_number += len(times)
    return index


def _scan_batches(files: Iterable[Storage], blocks: deque[list[Block]]) -> Iterator[Ints]:
    """Yield rows of times and topic ids for whole blocks, and append each batch's to `blocks`."""
    channel_ids: dict[object, int] = {}
    parts: list[Ints] = []
    count = batch_start = 0
    for file in files:
        for address, times, keys in file.scan_blocks():
            if not parts:
                blocks.append([])
            blocks[-1].append(Block(file, address, count))
            unique = sorted(set(keys.tolist()))
            # Keys differ between files, and in ROS 1 between the publishers of one topic.
            topics = [file.channels[k].topic if k in file.channels else k for k in unique]
            ids = np.array([channel_ids.setdefault(topic, len(channel_ids)) for topic in topics])
            parts.append(np.array([times, ids[np.searchsorted(unique, keys)]]))
            count += len(times)
            if count - batch_start >= _BATCH_SIZE:
                yield np.hstack(parts)
                parts, batch_start = [], count
    if parts:
        yield np.hstack(parts)


def _correct_batches(batches: Iterator[Ints], index: TimeIndex) -> Iterator[Ints]:
    first_number = 0
    for window, batch_slice in _add_context(batches):
        times = correct_outliers(*window)[batch_slice]
        changed = np.flatnonzero(times != window[0, batch_slice])
        index.corrections.update(
            zip((first_number + changed).tolist(), times[changed].tolist(), strict=True)
        )
        first_number += len(times)
        yield np.array([times, window[1, batch_slice]])


def _add_context(batches: Iterator[Ints]) -> Iterator[tuple[Ints, slice]]:
    """Yield each batch joined to its neighbours, and its own columns among them."""
    previous, current = _EMPTY, next(batches, _EMPTY)
    for following in chain(batches, [_EMPTY]):
        if current.size:
            start = previous.shape[1]
            yield np.hstack([previous, current, following]), slice(start, start + current.shape[1])
        previous, current = current, following

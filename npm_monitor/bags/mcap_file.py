"""An mcap file: read by its index where it has one, and up to the truncation where it is truncated."""

from __future__ import annotations

import io
import struct
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import lz4.frame
import numpy as np
import zstandard
from mcap import records
from mcap.data_stream import ReadDataStream
from mcap.exceptions import EndOfFile, McapError
from mcap.opcode import Opcode
from mcap.reader import SeekingReader
from mcap.stream_reader import StreamReader, breakup_chunk, get_chunk_data_stream

from npm_monitor.bags.storage import MAX_TIME, BlockIndex, Channel, RawMessage
from npm_monitor.errors import InputError

_MAGIC = b"\x89MCAP0\r\n"
_INDEX_HEADER = struct.Struct("<BQHI")  # opcode, record length, channel id, size of the entries
_RECORD_PREFIX_SIZE = 9  # bytes: opcode and length
_GROUP_SIZE = 1 << 20  # bytes of records outside any chunk that form one block
_MAX_CHUNK_SIZE = 1 << 30  # bytes, uncompressed; recorders write about a million
# lz4 raises RuntimeError.
_CORRUPTION_ERRORS = (
    McapError,
    struct.error,
    ValueError,
    OverflowError,
    RuntimeError,
    zstandard.ZstdError,
)


class McapFile:
    def __init__(self, path: Path, name: Path) -> None:
        self._path, self._name, self.loss = path, name, ""
        self._size = path.stat().st_size
        self._chunks: dict[int, records.ChunkIndex] = {}  # by offset; empty without a summary
        self._indexed_counts: dict[int, int] = {}  # messages in each chunk, by its offset
        self._damaged_chunks: set[int] = set()
        self.channels: dict[int, Channel] = {}
        summary: Any = None
        with path.open("rb") as file:
            if not _MAGIC.startswith(file.read(len(_MAGIC))):
                raise InputError(f"{name}: this is not an mcap file")
            file.seek(0)
            with suppress(
                *_CORRUPTION_ERRORS, OSError
            ):  # a truncated file has no summary to seek to
                summary = SeekingReader(file, record_size_limit=self._size).get_summary()
        statistics = summary and summary.statistics
        if statistics and statistics.channel_message_counts and summary.chunk_indexes:
            self._register_channels(
                summary.schemas, summary.channels, statistics.channel_message_counts
            )
        if self.channels:
            self._chunks = {index.chunk_start_offset: index for index in summary.chunk_indexes}

    def scan_blocks(self) -> Iterator[BlockIndex]:
        blocks = self._scan_indexes() if self._chunks else self._scan_records()
        return (block for block in blocks if len(block.times))

    def read_block(self, address: int, channel_keys: Collection[int]) -> list[RawMessage]:
        if not self._chunks:
            return _select_messages(next(self._read_groups(address))[1])
        index_offsets = self._chunks[address].message_index_offsets
        return (
            []
            if index_offsets and index_offsets.keys().isdisjoint(channel_keys)
            else self._read_chunk(address)
        )

    def _scan_indexes(self) -> Iterator[BlockIndex]:
        with self._path.open("rb") as file:
            for address, chunk in sorted(self._chunks.items()):
                try:
                    block = _read_message_indexes(file, chunk)
                    self._indexed_counts[address] = len(block.times)
                    yield block
                except (
                    *_CORRUPTION_ERRORS,
                    OSError,
                ):  # message indexes are optional, and have no checksum
                    yield _index_messages(address, self._read_chunk(address))

    def _scan_records(self) -> Iterator[BlockIndex]:
        schemas: dict[int, records.Schema] = {}
        channels: dict[int, records.Channel] = {}
        counts = Counter[int]()
        for address, group in self._read_groups(len(_MAGIC)):
            schemas |= {record.id: record for record in group if type(record) is records.Schema}
            channels |= {record.id: record for record in group if type(record) is records.Channel}
            block = _index_messages(address, _select_messages(group))
            counts.update(block.channel_keys.tolist())
            self._register_channels(schemas, channels, counts)
            yield block

    def _register_channels(self, schemas: Any, channels: Any, counts: Any) -> None:
        for key, channel in channels.items():
            schema = schemas.get(channel.schema_id) or records.Schema(0, b"", "", "")
            self.channels[key] = Channel(
                channel.topic,
                schema.name,
                channel.message_encoding,
                schema.data.decode(errors="replace"),
                schema.encoding.endswith("idl"),
                counts.get(key, 0),
            )

    def _read_chunk(self, address: int) -> list[RawMessage]:
        with self._path.open("rb") as file, suppress(*_CORRUPTION_ERRORS):
            file.seek(address)
            chunk = _validate_chunk(next(_read_records(file)))
            messages = _select_messages(breakup_chunk(chunk, validate_crc=True))
            if len(messages) != self._indexed_counts.get(address):
                _validate_record_lengths(chunk)
            return messages
        self._damaged_chunks.add(address)
        self.loss = (
            f"has damage in {len(self._damaged_chunks)} of its {len(self._chunks)} chunks, "
            "which are left out"
        )
        return []

    def _read_groups(self, address: int) -> Iterator[tuple[int, list[Any]]]:
        """Yield the records from this offset on, a block at a time, each with its offset."""
        group: list[Any] = []
        with self._path.open("rb") as file:
            valid_end = group_start = file.seek(address)
            try:
                for record in _read_records(file):
                    is_chunk = type(record) is records.Chunk
                    group += breakup_chunk(_validate_chunk(record), True) if is_chunk else [record]
                    valid_end = file.tell()
                    if is_chunk or valid_end - group_start > _GROUP_SIZE:
                        yield group_start, group
                        group, group_start = [], valid_end
            except _CORRUPTION_ERRORS:
                self.loss = (
                    f"is cut short or damaged after byte {valid_end:,} of {self._size:,}; "
                    "it is read as far as it goes"
                )
                file.seek(valid_end)
                if file.read(_RECORD_PREFIX_SIZE)[:1] == bytes([Opcode.CHUNK]):
                    with suppress(*_CORRUPTION_ERRORS):
                        for record in _salvage_records(file.read(min(self._size, _MAX_CHUNK_SIZE))):
                            group.append(record)
        yield group_start, group


class _ExactReader:
    """A stream that raises at its end. The mcap library would accept a partial record."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def read(self, size: int) -> bytes:
        if size > _MAX_CHUNK_SIZE or len(data := self._stream.read(size)) < size:
            raise EndOfFile
        return data  # type: ignore[no-any-return]


def _read_records(file: Any) -> Iterator[Any]:
    exact_reader: Any = _ExactReader(file)
    return StreamReader(exact_reader, skip_magic=True, emit_chunks=True).records


def _read_message_indexes(file: Any, chunk: records.ChunkIndex) -> BlockIndex:
    """Read the index records after a chunk as arrays, in recorded order.

    The mcap library creates a tuple per entry, which adds 5 to 10% to a replay's CPU time.
    """
    file.seek(chunk.chunk_start_offset + chunk.chunk_length)
    stream, parts = _ExactReader(file), []
    for _ in chunk.message_index_offsets:
        opcode, _, key, size = _INDEX_HEADER.unpack(stream.read(_INDEX_HEADER.size))
        if opcode != Opcode.MESSAGE_INDEX or key not in chunk.message_index_offsets:
            raise ValueError("not a message index")
        entries = np.frombuffer(stream.read(size), "<u8").reshape(-1, 2)
        parts.append(np.column_stack([entries, np.full(len(entries), key, np.uint64)]))
    entries = np.concatenate(parts)
    if int(entries[:, 0].max()) != chunk.message_end_time:
        raise ValueError("the message indexes do not match the chunk index")
    times, _, keys = np.minimum(entries[np.argsort(entries[:, 1])], MAX_TIME).astype(np.int64).T
    return BlockIndex(chunk.chunk_start_offset, times, keys)


def _index_messages(address: int, messages: list[RawMessage]) -> BlockIndex:
    rows = [(min(time, MAX_TIME), key) for time, key, _ in messages]
    times, keys = np.array(rows, np.int64).reshape(-1, 2).T
    return BlockIndex(address, times, keys)


def _select_messages(group: list[Any]) -> list[RawMessage]:
    return [
        (record.log_time, record.channel_id, record.data)
        for record in group
        if type(record) is records.Message
    ]


def _validate_chunk(record: Any) -> records.Chunk:
    if type(record) is not records.Chunk or record.uncompressed_size > _MAX_CHUNK_SIZE:
        raise ValueError("not a chunk")
    return record


def _validate_record_lengths(chunk: records.Chunk) -> None:
    """Raise EndOfFile if a record overruns its chunk. The mcap library would drop those after it."""
    stream, size = get_chunk_data_stream(chunk)
    while stream.count < size:
        stream.read1()  # the opcode
        if (length := stream.read8()) > size - stream.count:
            raise EndOfFile
        stream.read(length)


def _salvage_records(remainder: bytes) -> Iterable[Any]:
    """Return the complete records at the start of a truncated chunk."""
    chunk = records.Chunk.read(ReadDataStream(stream := io.BytesIO(remainder)))
    if stream.tell() < len(remainder):
        return ()  # corrupt rather than truncated, so no record is reliable
    data, size = chunk.data, min(chunk.uncompressed_size, _MAX_CHUNK_SIZE)
    if chunk.compression == "zstd":
        data = zstandard.ZstdDecompressor().stream_reader(data).read(size)
    elif chunk.compression == "lz4":
        data = lz4.frame.LZ4FrameDecompressor().decompress(data, size)
    return _read_records(io.BytesIO(data))

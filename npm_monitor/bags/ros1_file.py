"""A ROS 1 bag, read chunk by chunk. rosbags' reader sorts by time and holds the whole index."""

from __future__ import annotations

import io
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from rosbags.rosbag1.reader import Header, Reader, RecordType, read_bytes, read_uint32

from npm_monitor.bags.storage import BlockIndex, Channel, RawMessage, report_damage
from npm_monitor.errors import InputError
from npm_monitor.util.arrays import Ints

_MAGIC, _VERSION = b"#ROSBAG V", b"2.0\n"
_OLD_MAGIC = b"#ROSRECORD V"  # formats 1.1 to 1.3
_ENTRY_SIZE = 12  # bytes of an index entry: seconds, nanoseconds, offset in the chunk
_REPAIR_COMMAND = "'rosbag reindex'"


class _ChunkReader(Reader):
    def read_index_data(self, pos: int, indexes: Any) -> None:
        """Skip a chunk's index, which `Ros1File.scan_blocks` reads."""


class Ros1File:
    def __init__(self, path: Path, name: Path) -> None:
        self._path, self._name, self.loss = path, name, ""
        with path.open("rb") as file:
            line = file.readline(32)
        if line.startswith((_MAGIC, _OLD_MAGIC)) and line[-1:] == b"\n" and line[-4:] != _VERSION:
            raise InputError(
                f"{name}: the bag has the old format {line[-4:-1].decode(errors='replace')}, and "
                "only 2.0 is supported; convert it with 'rosbag fix OLD.bag NEW.bag'"
            )
        with report_damage(self._path, self._name, _REPAIR_COMMAND), _ChunkReader(path) as reader:
            self._chunks = dict(reader.chunks)
            self._counts = {info.pos: info.connection_counts for info in reader.chunk_infos}
            totals = sum(map(Counter, self._counts.values()), Counter[int]())
            self.channels = {
                c.id: Channel(c.topic, c.msgtype, "ros1", c.msgdef.data, False, totals[c.id])
                for c in reader.connections
            }

    def scan_blocks(self) -> Iterator[BlockIndex]:
        with report_damage(self._path, self._name, _REPAIR_COMMAND), self._path.open("rb") as file:
            for address, chunk in sorted(self._chunks.items()):
                file.seek(chunk.datapos + chunk.datasize)
                indexes = [self._read_index(file) for _ in self._counts[address]]
                if any(map(len, indexes)):
                    entries = np.concatenate(indexes)
                    seconds, nanoseconds, _, keys = entries[np.argsort(entries[:, 2])].T
                    yield BlockIndex(address, seconds * 10**9 + nanoseconds, keys)

    def read_block(self, address: int, channel_keys: Collection[int]) -> list[RawMessage]:
        chunk, counts = self._chunks[address], self._counts[address]
        if counts.keys().isdisjoint(channel_keys):
            return []
        messages = []
        with report_damage(self._path, self._name, _REPAIR_COMMAND), self._path.open("rb") as file:
            file.seek(chunk.datapos)
            stream = io.BytesIO(content := chunk.decompressor(read_bytes(file, chunk.datasize)))
            while stream.tell() < len(content):
                header, data = Header.read(stream), read_bytes(stream, read_uint32(stream))
                if header.get_uint8("op") == RecordType.MSGDATA:
                    messages.append((header.get_time("time"), header.get_uint32("conn"), data))
            if Counter(key for _, key, _ in messages) != Counter(counts):
                raise ValueError(f"the chunk at byte {address:,} does not match its index")
        return messages

    def _read_index(self, file: BinaryIO) -> Ints:
        """Return one connection's rows of seconds, nanoseconds, offset and connection id."""
        header, size = Header.read(file, RecordType.IDXDATA), read_uint32(file)
        version, count = header.get_uint32("ver"), header.get_uint32("count")
        if version != 1:
            cause = f"its version is {version}, not 1"
        elif "conn" not in header:
            cause = "it is keyed by topic, not by connection"
        elif size != count * _ENTRY_SIZE:
            cause = f"it declares {size} bytes for {count} entries of {_ENTRY_SIZE} bytes"
        else:
            entries = np.frombuffer(read_bytes(file, size), "<u4").reshape(-1, 3).astype(np.int64)
            return np.column_stack([entries, np.full(count, header.get_uint32("conn"))])
        raise InputError(
            f"{self._name}: the bag's index has an old or unsupported format ({cause}); "
            "rebuild it with 'rosbag reindex'"
        )

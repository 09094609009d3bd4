"""A sqlite3 storage file. Row ids give the recorded order, which rosbags' reader discards."""

from __future__ import annotations

import shutil
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
from rosbags import rosbag2

from npm_monitor.bags.storage import (
    MAX_TIME,
    MIN_TIME,
    BlockIndex,
    Channel,
    RawMessage,
    report_damage,
)
from npm_monitor.errors import InputError

_REPAIR_COMMAND = "\"sqlite3 FILE.db3 .recover | sqlite3 NEW.db3\", then 'ros2 bag reindex'"
_BLOCK_ROWS = 256
_BLOCK_CLAUSE = f"FROM messages WHERE id >= ? ORDER BY id LIMIT {_BLOCK_ROWS}"
# Fetching a column as one string takes under half the time of fetching a tuple for each row.
_SCAN_QUERY = (
    "SELECT count(*), max(id), group_concat(timestamp), group_concat(topic_id) "
    f"FROM (SELECT id, timestamp, topic_id {_BLOCK_CLAUSE})"
)


class SqliteFile:
    def __init__(self, path: Path, name: Path, temporary_directory: Path, stack: ExitStack) -> None:
        self._name, self.loss = name, ""
        path.open("rb").close()  # sqlite's own error does not identify a denied permission
        self._path = _prepare_database(path, temporary_directory)
        with report_damage(self._path, self._name, _REPAIR_COMMAND):
            with rosbag2.Reader(self._path) as reader:
                self.channels = {
                    c.id: Channel(
                        c.topic,
                        c.msgtype,
                        getattr(c.ext, "serialization_format", ""),
                        c.msgdef.data,
                        c.msgdef.format.name == "IDL",
                        c.msgcount,
                    )
                    for c in reader.connections
                }
            database = sqlite3.connect(f"{self._path.as_uri()}?immutable=1", uri=True)
            self._database = stack.enter_context(closing(database))

    def scan_blocks(self) -> Iterator[BlockIndex]:
        with report_damage(self._path, self._name, _REPAIR_COMMAND):
            address = -(2**63)
            while (row := self._database.execute(_SCAN_QUERY, (address,)).fetchone())[0]:
                count, last_id, *columns = row
                times, keys = (np.fromstring(text, np.int64, sep=",") for text in columns)
                if not len(times) == len(keys) == count or last_id < address:
                    raise ValueError(f"the rows up to id {last_id} are invalid")
                yield BlockIndex(address, times.clip(MIN_TIME, MAX_TIME), keys)
                address = last_id + 1

    def read_block(self, address: int, channel_keys: Collection[int]) -> list[RawMessage]:
        payload = f"CASE WHEN topic_id IN ({','.join('?' * len(channel_keys))}) THEN data END"
        with report_damage(self._path, self._name, _REPAIR_COMMAND):
            query = f"SELECT timestamp, topic_id, {payload} {_BLOCK_CLAUSE}"
            return self._database.execute(query, (*channel_keys, address)).fetchall()


def _prepare_database(path: Path, temporary_directory: Path) -> Path:
    """Return the database as rosbags can read it: with no '?', '#' or '%', and no pending log."""
    database_path, log_path = temporary_directory.resolve() / "plain.db3", Path(f"{path}-wal")
    if not (log_path.is_file() and log_path.stat().st_size):
        database_path.symlink_to(path.resolve())
        return database_path
    # A recorder that lost power leaves its newest messages in the write-ahead log.
    shutil.copyfile(path, database_path)
    shutil.copyfile(log_path, f"{database_path}-wal")
    with closing(sqlite3.connect(database_path)) as database:
        try:
            database.execute("PRAGMA journal_mode = DELETE")
        except sqlite3.Error as error:
            raise InputError(
                f"{log_path}: cannot merge this log into its database: {error}"
            ) from None
    return database_path

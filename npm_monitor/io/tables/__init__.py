"""Read and write CSV files, as people, spreadsheets and ROS tools save them."""

import signal
from contextlib import suppress

from npm_monitor.io.tables.reading import read_chunks, read_table
from npm_monitor.io.tables.table import Table
from npm_monitor.io.tables.writing import format_csv, merge_columns, write_chunks, write_table

__all__ = [
    "Table",
    "format_csv",
    "merge_columns",
    "read_chunks",
    "read_table",
    "write_chunks",
    "write_table",
]

# polars adds a handler that makes one Ctrl-C two, and the second breaks a command's clean-up.
with suppress(ValueError, TypeError):  # not the main thread, or not Python's handler
    signal.signal(signal.SIGINT, signal.getsignal(signal.SIGINT))

"""The storage files of a bag: which they are, their recorded order, and which are missing."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
import zstandard

from npm_monitor.bags.storage import Storage
from npm_monitor.errors import InputError
from npm_monitor.io.documents import read_yaml

_STORAGE_FILE = re.compile(r"[^.].*\.(mcap|db3|bag)(\.zstd)?")
_SPLIT_FILE = re.compile(r"(.*)_(\d+)\.(mcap|db3|bag)(\.zstd)?")  # as both recorders name them


def open_files(path: Path, stack: ExitStack) -> dict[Path, Storage]:
    """Open a bag's files, in recorded order: by split number, or else by their first times."""
    if not path.exists():
        raise InputError(f"{path}: no such bag")
    directory = path.parent if path.name == "metadata.yaml" else path
    candidates = directory.iterdir() if directory.is_dir() else [path]
    names = {
        p.with_name(p.name.removesuffix(".zstd"))
        for p in candidates
        if _STORAGE_FILE.fullmatch(p.name) and p.is_file()
    }
    if not names:
        raise InputError(
            f"{path}: not a bag; give a .mcap, .db3 or .bag file, or the directory that holds them"
        )
    files = dict(_open_file(name, stack) for name in sorted(names))
    order: Mapping[Path, float] = _get_split_numbers(list(files))
    if len(files) > 1 and len({*order.values()}) < len(files):
        order = {name: _read_start_time(file) for name, file in files.items()}
    return dict(sorted(files.items(), key=lambda item: order.get(item[0], 0)))


def describe_missing_files(path: Path, names: Sequence[Path]) -> list[str]:
    """Describe each file that `metadata.yaml` or the split numbers show is missing."""
    listed = []
    with suppress(InputError):
        metadata = read_yaml(path if path.name == "metadata.yaml" else path / "metadata.yaml")
        entries = metadata["rosbag2_bagfile_information"]["relative_file_paths"].as_elements()
        listed = [Path(entry.as_text()).name for entry in entries]
    present = {name.name.removesuffix(".zstd") for name in names}
    if missing := [name for name in listed if name.removesuffix(".zstd") not in present]:
        return [f"{name} is listed in metadata.yaml, but missing" for name in missing]
    matches = [match for name in names if (match := _SPLIT_FILE.fullmatch(name.name))]
    if listed or not matches or int(matches[0][2]) != 0:
        return []
    return [
        f"the split file between {first[0]} and {second[0]} is missing"
        for first, second in pairwise(matches)
        if first[1] == second[1] and int(second[2]) > int(first[2]) + 1
    ]


def _get_split_numbers(names: Sequence[Path]) -> dict[Path, int]:
    return {name: int(match[2]) for name in names if (match := _SPLIT_FILE.fullmatch(name.name))}


def _read_start_time(file: Storage) -> float:
    block = next(file.scan_blocks(), None)
    return float(np.median(block.times[:9])) if block else 0.0  # the median ignores outliers


def _open_file(name: Path, stack: ExitStack) -> tuple[Path, Storage]:
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="npm_monitor.")))
    name, path = _select_copy(name, directory)
    # Each format's library is imported only for a bag in that format, to shorten start-up.
    if path.suffix == ".mcap":
        from npm_monitor.bags.mcap_file import McapFile

        return name, McapFile(path, name)
    if path.suffix == ".bag":
        from npm_monitor.bags.ros1_file import Ros1File

        return name, Ros1File(path, name)
    from npm_monitor.bags.sqlite_file import SqliteFile

    return name, SqliteFile(path, name, directory, stack)


def _select_copy(plain_path: Path, temporary_directory: Path) -> tuple[Path, Path]:
    """Return the name and the uncompressed path of the more complete of a file and its `.zstd`.

    An interrupted recorder leaves a partial archive, and an interrupted player a partial file.
    """
    archive, unpacked = Path(f"{plain_path}.zstd"), temporary_directory / plain_path.name
    if not archive.is_file():
        return plain_path, plain_path
    with archive.open("rb") as source, unpacked.open("wb") as copy:
        try:
            zstandard.ZstdDecompressor().copy_stream(source, copy)
        except zstandard.ZstdError as error:
            if plain_path.is_file():
                return plain_path, plain_path
            raise InputError(f"{archive}: cannot decompress the file: {error}") from None
    if plain_path.is_file() and plain_path.stat().st_size >= unpacked.stat().st_size:
        unpacked.unlink()
        return plain_path, plain_path
    return archive, unpacked

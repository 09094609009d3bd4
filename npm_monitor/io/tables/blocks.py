"""Decode a CSV file into blocks of whole records, in bounded memory."""

from __future__ import annotations

import codecs
import io
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from npm_monitor.errors import InputError

BLOCK_BYTES = 1 << 21
_MAX_RECORD_LENGTH = 1 << 23  # characters
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_blocks(path: Path) -> Iterator[str]:
    """Yield the file's text with LF line ends. No block ends inside a line or a quoted cell."""
    try:
        with path.open("rb") as file:
            yield from _align_blocks(path, _decode_blocks(path, file))
    except OSError as error:
        raise InputError(f"{path}: cannot read the file: {error.strerror}") from None


def _decode_blocks(path: Path, file: BinaryIO) -> Iterator[str]:
    content = file.read(BLOCK_BYTES)
    for _ in range(256):  # extend the sample to a character boundary, in UTF-8 and UTF-16
        if not content[-1:].isascii():
            content += file.read(2)
    # Escapes keep cells distinct where bytes after the sample do not fit its encoding.
    decoder = io.IncrementalNewlineDecoder(
        codecs.getincrementaldecoder(_detect_encoding(path, content))("backslashreplace"),
        translate=True,
    )
    while content:
        yield decoder.decode(content)
        content = file.read(BLOCK_BYTES)
    yield decoder.decode(b"", final=True)


def _detect_encoding(path: Path, sample: bytes) -> str:
    if sample.isascii():  # the import takes 3% of a short command's time
        return "utf_8"
    from charset_normalizer import from_bytes

    matches = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=1)
    if not matches:
        raise InputError(f"{path}: this is not a text file; save it as UTF-8")
    is_utf_8 = any("utf_8" in match.could_be_from_charset for match in matches)
    return "utf_8_sig" if is_utf_8 else matches[0].encoding


def _align_blocks(path: Path, blocks: Iterator[str]) -> Iterator[str]:
    text = next(blocks)
    for block in filter(None, blocks):
        end = _find_record_end(text)
        if not end and len(text) > _MAX_RECORD_LENGTH:
            end = text.rfind("\n") + 1  # an unpaired quote, which the CSV parser reports
            if not end:
                raise InputError(f"{path}: a line has over {_MAX_RECORD_LENGTH:,} characters")
        if end:
            yield text[:end]
        text = text[end:] + block
    yield text


def _find_record_end(text: str) -> int:
    """Return the index after the last line end outside quotes, or 0 if there is none."""
    end = text.rfind("\n") + 1
    quote_count = text.count('"', 0, end)
    while quote_count % 2:
        line_start = text.rfind("\n", 0, text.rfind('"', 0, end)) + 1
        quote_count -= text.count('"', line_start, end)
        end = line_start
    return end

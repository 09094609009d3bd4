"""Create a payload decoder from a channel's type definition."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_idl, get_types_from_msg, get_typestore
from rosbags.typesys.msg import normalize_msgtype
from rosbags.typesys.store import Typestore

from npm_monitor.bags.layouts import create_cdr_decoder
from npm_monitor.bags.storage import Channel
from npm_monitor.errors import InputError
from npm_monitor.io.files import read_text

Decoder = Callable[[bytes], Any]
_MAX_DEFINITION_LENGTH = 1_000_000  # characters
# rosbags writes a type's name into Python code, so the name must be validated.
_TYPE_NAME = re.compile(r"[A-Za-z]\w*(/[A-Za-z]\w*){1,2}", re.ASCII)


def create_decoder(channel: Channel, directories: Sequence[Path] = ()) -> Decoder:
    """Return the decoder, or raise ValueError. `directories` hold .msg files that the bag may lack."""
    if channel.encoding not in ("cdr", "ros1"):
        raise ValueError(f"its messages are encoded as '{channel.encoding}', not as ROS does")
    name = normalize_type_name(channel.type)
    store = _create_typestore(
        name, channel.definition, channel.idl, tuple(directories), channel.encoding
    )
    if channel.encoding == "cdr":
        return create_cdr_decoder(store, name)
    return partial(store.deserialize_ros1, typename=name)


def normalize_type_name(name: str) -> str:
    """Return `package/msg/Type`, also for `package/Type`."""
    if not _TYPE_NAME.fullmatch(name):
        raise ValueError(f"'{name[:100]}' is not the name of a message type")
    return normalize_msgtype(name)


@cache
def _create_typestore(
    name: str, definition: str, idl: bool, directories: tuple[Path, ...], encoding: str
) -> Typestore:
    if len(definition) > _MAX_DEFINITION_LENGTH:
        raise ValueError(
            f"the definition of {name} is longer than {_MAX_DEFINITION_LENGTH:,} characters"
        )
    try:
        types = (
            _parse_definition(name, definition, idl)
            if definition.strip()
            else _find_types(name, directories)
        )
        store = get_typestore(Stores.EMPTY)
        store.register(_make_bytes_unsigned(types) if encoding == "cdr" else types)
        store.get_msgdef(name)
    except InputError:
        raise
    except KeyError as error:
        raise ValueError(
            f"the bag has no definition of {error.args[0]}; "
            "give the directory of its package's .msg files with --types"
        ) from None
    except Exception as error:  # from rosbags' parser or from the code that it generates
        raise ValueError(f"the definition of {name} is not valid: {str(error)[:200]}") from None
    return store


def _parse_definition(name: str, definition: str, idl: bool) -> Any:
    if not idl:
        return get_types_from_msg(definition, name)
    # A bag holds the text of each included file too, and rosbags has no preprocessor.
    definition = re.sub(r"(?m)^[ \t]*#.*$", "", definition)
    parts = filter(str.strip, re.split(r"(?m)^(?:={80}\r?\n)?IDL: .*\n", definition))
    return {key: fields for part in parts for key, fields in get_types_from_idl(part).items()}


def _make_bytes_unsigned(types: Any) -> Any:
    """A `byte` is an unsigned octet in ROS 2, but rosbags decodes it as ROS 1's int8."""

    def convert_type(kind: Nodetype, detail: Any) -> Any:
        if kind in (Nodetype.ARRAY, Nodetype.SEQUENCE):
            return kind, (convert_type(*detail[0]), detail[1])
        return kind, ("uint8", 0) if kind == Nodetype.BASE and detail[0] == "byte" else detail

    return {
        name: (constants, [(key, convert_type(*field)) for key, field in fields])
        for name, (constants, fields) in types.items()
    }


def _find_types(name: str, directories: Sequence[Path]) -> Any:
    """Return the definitions of a type and its fields' types: standard, or from .msg files."""
    # Recorders embed their definitions since Iron, so a bag without them is from Humble or before.
    standard_types = get_typestore(Stores.ROS2_HUMBLE).fielddefs
    files = {
        f"{path.parent.parent.name}/msg/{path.stem}": path
        for directory in directories
        for path in sorted(directory.resolve().rglob("*.msg"))
    }
    pending = [name]
    definitions: dict[str, Any] = {}
    while pending:
        if (key := pending.pop()) in definitions:
            continue
        if key in standard_types:
            definitions[key] = standard_types[key]
        else:
            definitions |= get_types_from_msg(
                read_text(files[key], _MAX_DEFINITION_LENGTH), normalize_type_name(key)
            )
        pending += re.findall(r"\w+/msg/\w+", str(definitions[key][1]))
    return definitions

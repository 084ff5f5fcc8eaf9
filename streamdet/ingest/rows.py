"""Converts a record, which is a decoded JSON or MessagePack object, to a row."""

import math
import re
import struct
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from streamdet.ingest.excerpts import format_excerpt
from streamdet.records import FieldNames, RejectedInputError, Row
from streamdet.timestamps.epoch import parse_timestamp

Record = dict[str, Any]

BAD_QUALITY = math.inf  # a missing value that, unlike NaN, also ends forward filling
BOOLEAN_WORDS = {"on": 1.0, "off": 0.0, "true": 1.0, "false": 0.0}
MAX_NESTING_DEPTH = 16
MAX_PREFIX_LENGTH = 1024  # of a nested key; every leaf below it holds a copy
# A hexadecimal serial number that float() would accept, such as 0119385E0421.
_is_serial_number = re.compile(r"(?=\w{8})(?:0\d+|\d+[eE]\d+)").fullmatch


class NestingTooDeepError(RejectedInputError):
    def __init__(self) -> None:
        super().__init__("too_deep", f"the message is nested more than {MAX_NESTING_DEPTH} levels deep")


@lru_cache(maxsize=2048)
def get_row_packer(field_count: int) -> Callable[..., bytes]:
    return struct.Struct(f"{field_count}d").pack


def convert_record(record: Record, default_stream: str) -> Row:
    """Return the row in `record`. Removes the keys `stream`, `time` and `seq` from it."""
    stream = record.pop("stream", default_stream)
    if type(stream) is not str:
        if stream is not None and type(stream) is not int:
            raise RejectedInputError("bad_name", f"stream must be a string, not {format_excerpt(stream)}")
        stream = default_stream if stream is None else str(stream)
    time = parse_timestamp(record.pop("time", None))
    seq = record.pop("seq", None)
    if seq is not None and (type(seq) is not int or not 0 <= seq < 2**63):
        raise RejectedInputError(
            "malformed", f"seq must be a non-negative integer, not {format_excerpt(seq)}"
        )

    values = record.get("values", record)
    try:
        if type(values) is dict and values:
            return stream, tuple(values), get_row_packer(len(values))(*values.values()), time, seq
        if type(values) is list and values:
            return stream, None, get_row_packer(len(values))(*values), time, seq
    except struct.error, OverflowError:
        pass  # Nulls, strings and nested values need the slow path.
    names, numbers = _extract_numbers(values if type(values) in (dict, list) else record)
    return stream, names, get_row_packer(len(numbers))(*numbers), time, seq


def _extract_numbers(values: Record | list[Any]) -> tuple[FieldNames | None, list[Any]]:
    if isinstance(values, list) and values:
        numbers = list(map(_convert_number, values))
        if None in numbers:
            raise RejectedInputError(
                "malformed", f"values must hold only numbers or null: {format_excerpt(values)}"
            )
        return None, numbers
    fields: dict[str, float] = {}
    _flatten_into(fields, values, prefix="", depth=1)
    if not fields:
        raise RejectedInputError("no_fields", f"the row holds no number: {format_excerpt(values)}")
    return tuple(fields), list(fields.values())


def _flatten_into(fields: dict[str, float], node: Record | list[Any], prefix: str, depth: int) -> None:
    if depth > MAX_NESTING_DEPTH:
        raise NestingTooDeepError
    if len(prefix) > MAX_PREFIX_LENGTH:
        raise RejectedInputError("bad_name", f"the field name {prefix!r:.60}… is too long")
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        if type(value) is float:
            fields[f"{prefix}{key}"] = value
        elif isinstance(value, dict | list):
            _flatten_into(fields, value, f"{prefix}{key}.", depth + 1)
        elif (number := _convert_number(value)) is not None:
            fields[f"{prefix}{key}"] = number


def _convert_number(value: Any) -> float | None:
    """Return None for a non-numeric string, which is a label and not a field."""
    if type(value) is str and _is_serial_number(value):
        return None
    try:
        return math.nan if value is None else float(value)
    except OverflowError:
        return math.nan
    except TypeError, ValueError:
        return BOOLEAN_WORDS.get(value.lower()) if type(value) is str else None

"""The fast path for many JSON or MessagePack records that all have the keys of the first.

Given a Struct type, msgspec builds no dictionaries and is about three times as fast. The layout is taken
from `convert_record`'s result for the first record, so both paths give the same rows.
"""

import struct
from collections.abc import Callable, Iterable, Sequence, Set
from functools import lru_cache, partial
from itertools import starmap
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamdet.ingest.conventions import MIN_PLAUSIBLE_TIME, extract_metadata, find_time_keys
from streamdet.ingest.rows import convert_record, get_row_packer
from streamdet.numerics.array_types import Float64Array
from streamdet.records import FieldNames, RejectedInputError, RowBatch
from streamdet.timestamps.epoch import infer_epoch_unit, parse_timestamp

MIN_BATCH_ROWS = 16  # below this, decoding rows one by one is faster
CHUNK_ROWS = 64  # decoded at once, so that their Python objects stay in the cache
MAX_ROW_BYTES = 1 << 16
_METADATA_TYPES = {"stream": str, "time": Any, "seq": int}
_Number = float | bool | None
_ValueGetter = Callable[[list[Any]], Iterable[Sequence[float | None]]]
_MISMATCH_ERRORS = (RejectedInputError, ValueError, TypeError, OverflowError, RecursionError, struct.error)


class Codec(NamedTuple):
    """A serialisation that msgspec decodes."""

    parse: Callable[[bytes], Any]
    create_decoder: Callable[[Any], Any]
    split_list: Callable[[bytes], list[msgspec.Raw]]
    list_prefixes: frozenset[bytes]  # the possible first bytes of a list
    has_non_string_keys: bool


def decode_row_batch(
    payloads: Sequence[Any], topics: list[str], reserved_keys: Set[str], codec: Codec
) -> RowBatch | None:
    """Return None if the records are few, differ in layout, or have keys that need interpretation."""
    if len(payloads) < MIN_BATCH_ROWS or len(payloads[0]) > MAX_ROW_BYTES:
        return None
    try:
        return _decode_uniform_records(payloads, topics, reserved_keys, codec)
    except (*_MISMATCH_ERRORS, msgspec.DecodeError):
        return None


def _decode_uniform_records(
    payloads: Sequence[Any], topics: list[str], reserved_keys: Set[str], codec: Codec
) -> RowBatch | None:
    first = codec.parse(bytes(payloads[0]))
    if type(first) is not dict or not reserved_keys.isdisjoint(first):
        return None
    time_key = "time" if "time" in first else next(iter(find_time_keys(first)), "time")
    keys = tuple("time" if key == time_key else key for key in first)
    extract_metadata(first)
    if set(first) != set(keys):
        return None
    _, names, first_values, _, _ = convert_record(first, "")
    if not reserved_keys.isdisjoint(names or ()):
        return None

    decode_record, get_values = _create_record_decoder(keys, time_key, names, codec)
    rows = np.empty((len(payloads), len(first_values) // 8))
    metadata: dict[str, list[Any]] = {key: [] for key in _METADATA_TYPES if key in keys}
    for start in range(0, len(payloads), CHUNK_ROWS):
        records = list(map(decode_record, payloads[start : start + CHUNK_ROWS]))
        rows[start : start + CHUNK_ROWS] = _pack_rows(records, get_values, width=rows.shape[1])
        for key, column in metadata.items():
            column += map(attrgetter(key), records)
    streams, timestamps, seqs = map(metadata.get, _METADATA_TYPES)
    times = _parse_timestamps(timestamps) if timestamps else np.full(len(rows), np.nan)
    if seqs and not 0 <= min(seqs) <= max(seqs) < 2**63:
        return None
    if time_key != "time" and not times.min() >= MIN_PLAUSIBLE_TIME:
        return None
    return RowBatch(streams or topics, names, rows, times, seqs)


def _pack_rows(records: list[Any], get_values: _ValueGetter, width: int) -> Float64Array:
    try:
        values = np.frombuffer(b"".join(starmap(get_row_packer(width), get_values(records))))
    except struct.error:  # Some value is null, which numpy converts to NaN.
        values = np.array(list(get_values(records)), np.float64)
    if values.size != len(records) * width:
        raise ValueError("the lists of values differ in length from the first")
    return values.reshape(len(records), width)


def _parse_timestamps(timestamps: list[Any]) -> Float64Array:
    """Return the results of `parse_timestamp`, in one step if all are epoch numbers in one unit."""
    if set(map(type, timestamps)) <= {int, float}:
        numbers = np.array(timestamps, np.float64)
        earliest = numbers.min()
        if earliest >= 0 and (unit := infer_epoch_unit(earliest)) == infer_epoch_unit(numbers.max()):
            return numbers / unit
    return np.fromiter(map(parse_timestamp, timestamps), np.float64)


@lru_cache(maxsize=64)
def _create_record_decoder(
    keys: FieldNames, time_key: str, names: FieldNames | None, codec: Codec
) -> tuple[Callable[[Any], Any], _ValueGetter]:
    """Return a function from a payload to a Struct, and one from such Structs to the values of each."""
    types: dict[str, Any] = {key: _METADATA_TYPES[key] for key in keys if key in _METADATA_TYPES}
    encoded_names = {f"f{index}": name for index, name in enumerate(names or ())}
    field_types = dict.fromkeys(encoded_names, _Number)
    if names is None:
        types["values"] = list[_Number]
        paths = ["values"]
    elif "values" in keys:
        types["values"] = _define_struct(field_types, encoded_names)
        paths = []
    else:
        types |= field_types
        paths = list(field_types)
    decode = codec.create_decoder(_define_struct(types, encoded_names | {"time": time_key})).decode
    if not paths:
        return decode, lambda records: map(msgspec.structs.astuple, map(attrgetter("values"), records))
    get_values = partial(map, attrgetter(*paths))
    if len(field_types) == 1:  # An attrgetter of one path returns no tuple.
        return decode, lambda records: zip(get_values(records), strict=True)
    return decode, get_values


def _define_struct(types: dict[str, Any], encoded_names: dict[str, str]) -> Any:
    return msgspec.defstruct("Row", types.items(), rename=encoded_names, forbid_unknown_fields=True, gc=False)

"""Splits records of several layouts into groups for the fast path of `batch_decoder`.

A stream's records usually keep one layout, so they are grouped by the fields that their stream already has.
All records of a stream are in one group, which keeps their order.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

import msgspec

from streamdet.ingest.formats.batch_decoder import MIN_BATCH_ROWS, Codec, decode_row_batch
from streamdet.ingest.formats.protocol import DecodeContext
from streamdet.records import FieldNames, RowBatch


class _Absent:
    """A type that msgspec cannot decode."""


class _StreamKey(msgspec.Struct, gc=False):
    stream: str | None = None
    # A record with one of these keys may name its stream in another way, so any value fails to decode.
    name: _Absent | msgspec.UnsetType = msgspec.UNSET
    metrics: _Absent | msgspec.UnsetType = msgspec.UNSET


@cache
def _create_stream_decoder(codec: Codec) -> Any:
    return codec.create_decoder(_StreamKey)


def add_row_batches(
    payloads: Sequence[Any], topics: list[str], context: DecodeContext, codec: Codec
) -> list[int] | None:
    """Pass records to the sink in batches. Return the indices of the others, or None if none was tried."""
    if batch := _try_decode_batch(payloads, topics, context, codec):
        return context.sink.add_row_batch(batch)
    groups = _group_by_fields(payloads, topics, context, codec)
    if len(groups) < 2:
        return None
    remaining_indices = []
    for indices in groups:
        group_payloads = [payloads[index] for index in indices]
        group_topics = [topics[index] for index in indices]
        if batch := _try_decode_batch(group_payloads, group_topics, context, codec):
            remaining_indices += [indices[position] for position in context.sink.add_row_batch(batch)]
        else:
            remaining_indices += indices
    return sorted(remaining_indices)


def _try_decode_batch(
    payloads: Sequence[Any], topics: list[str], context: DecodeContext, codec: Codec
) -> RowBatch | None:
    try:
        return decode_row_batch(payloads, topics, context.mapper.reserved_keys, codec)
    except context.isolated_errors:
        return None


def _group_by_fields(
    payloads: Sequence[Any], topics: list[str], context: DecodeContext, codec: Codec
) -> list[list[int]]:
    """Return the indices of each group; no group if the stream of some record is not known before mapping."""
    mapper = context.mapper
    get_fields = context.get_stream_fields
    if (
        get_fields is None
        or mapper.reroutes_fields
        or mapper.reserved_keys
        or len(payloads) <= MIN_BATCH_ROWS
    ):
        return []
    try:
        keys = list(map(_create_stream_decoder(codec).decode, payloads))
    except msgspec.DecodeError, ValueError, RecursionError:
        return []
    groups: defaultdict[FieldNames | None, list[int]] = defaultdict(list)
    groups_by_stream: dict[str, list[int]] = {}
    for index, key in enumerate(keys):
        stream = topics[index] if key.stream is None else key.stream
        if stream not in groups_by_stream:
            groups_by_stream[stream] = groups[get_fields(stream)]
        groups_by_stream[stream].append(index)
    return list(groups.values())

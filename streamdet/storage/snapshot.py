"""A stream to bytes and back."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from functools import lru_cache
from typing import Any, NamedTuple

import msgpack
import msgspec

from streamdet.engine.aggregator import create_aggregator
from streamdet.engine.stream import Stream, get_scorer_class
from streamdet.logs import LogState
from streamdet.records import Block, FieldNames
from streamdet.storage import format_1
from streamdet.storage.envelope import DamagedSnapshotError, unwrap_body, wrap_body
from streamdet.storage.format_2 import FORMAT_NUMBER, SavedBlock, Snapshot
from streamdet.storage.migration import migrate_format_1

_DECODER = msgspec.msgpack.Decoder(Snapshot[msgspec.Raw])


class _NameOnly(msgspec.Struct):
    name: str


class StreamCapture(NamedTuple):
    snapshot: Snapshot[Any]  # without the backlog
    backlog: list[Block]  # a block is never modified, so its rows are not copied


def capture_snapshot(stream: Stream) -> StreamCapture:
    """Copy the stream, after `Engine.flush`. Any thread may encode the copy."""
    snapshot = Snapshot(
        name=stream.name,
        fields=stream.fields,
        settings=stream.settings,
        counters=copy(stream.counters),
        incidents=copy(stream.incidents),
        aggregator=stream.aggregator.export_state() if stream.aggregator else None,
        scorer=stream.scorer.export_state(),
        width_mismatch_count=stream.width_mismatch_count,
    )
    return StreamCapture(snapshot, stream.list_backlog_blocks())


def encode_snapshot(capture: StreamCapture) -> bytes:
    encode = msgspec.msgpack.encode
    if not capture.backlog:
        return wrap_body(FORMAT_NUMBER, encode(capture.snapshot))
    # One block at a time, since the encoder holds the GIL and a backlog can be large.
    packer = msgpack.Packer()
    values = msgspec.structs.asdict(capture.snapshot)
    parts = [packer.pack_map_header(len(values))]
    del values["backlog"]
    for key, value in values.items():
        parts += encode(key), encode(value)
    parts += encode("backlog"), packer.pack_array_header(len(capture.backlog))
    parts += (encode(SavedBlock.from_block(block)) for block in capture.backlog)
    return wrap_body(FORMAT_NUMBER, *parts)


def decode_snapshot(data: bytes) -> Stream:
    """Raises DamagedSnapshotError or NewerSnapshotError."""
    format_number, body = unwrap_body(data, FORMAT_NUMBER)
    with _report_invalid_content():
        if format_number == format_1.FORMAT_NUMBER:
            # Encoding the result gives it the same validation as a current snapshot.
            return _decode_body(msgspec.msgpack.encode(migrate_format_1(format_1.decode_body(body))))
        return _decode_body(body)


def decode_stream_name(data: bytes) -> str:
    _, body = unwrap_body(data, FORMAT_NUMBER)
    with _report_invalid_content():
        return msgspec.msgpack.decode(body, type=_NameOnly).name


@lru_cache(maxsize=1024)
def _intern_fields(fields: FieldNames) -> FieldNames:
    """Return the one tuple that all streams with these fields share."""
    if len(set(fields)) < len(fields):
        raise ValueError("`fields` has a duplicate")
    return fields


def _decode_body(body: bytes | memoryview) -> Stream:
    snapshot = _DECODER.decode(body)
    scorer_class = get_scorer_class(
        snapshot.settings.method, is_log=isinstance(snapshot.aggregator, LogState)
    )
    state = msgspec.msgpack.decode(snapshot.scorer, type=scorer_class.state_type)
    stream = Stream(
        snapshot.name,
        scorer_class(_intern_fields(snapshot.fields), snapshot.settings, state),
        create_aggregator(snapshot.name, snapshot.settings, snapshot.aggregator),
    )
    stream.counters = snapshot.counters
    stream.incidents = snapshot.incidents
    stream.backlog = [block.to_block(stream.name) for block in snapshot.backlog]
    stream.has_deferred_field_change = not all(
        stream.has_fields(block.fields, block.rows.shape[1]) for block in stream.list_backlog_blocks()
    )
    stream.width_mismatch_count = snapshot.width_mismatch_count
    stream.checked_arrival_count = stream.arrival_count
    stream.mark_saved()
    return stream


@contextmanager
def _report_invalid_content() -> Iterator[None]:
    try:
        yield
    except (
        msgspec.DecodeError,
        ArithmeticError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise DamagedSnapshotError(f"its content is invalid: {error}") from None

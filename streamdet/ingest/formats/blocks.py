"""The two messages that consist of a JSON header and a buffer: a block of rows and a batch of messages."""

import math
import re
from typing import Annotated, Literal

import msgspec
import numpy as np

from streamdet.config.samples import parse_dtype
from streamdet.numerics.array_types import Float64Array
from streamdet.records import Block, FormatName, RejectedInputError
from streamdet.timestamps.epoch import MAX_EPOCH_SECONDS, parse_timestamp
from streamdet.timestamps.zones import validate_timezone

Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class BlockHeader(msgspec.Struct, omit_defaults=True):
    dtype: str
    shape: Annotated[tuple[Count, ...], msgspec.Meta(min_length=1, max_length=2)]
    fields: tuple[str, ...] | None = None
    stream: str | None = None
    order: Literal["C", "F"] = "C"
    seq: Count | None = None
    time: float | str | None = None
    rate: Annotated[float, msgspec.Meta(ge=1e-9)] | None = None
    times: list[float | str | None] | None = None


class BatchHeader(msgspec.Struct, omit_defaults=True):
    format: FormatName
    stream: str | None = None
    timezone: str | None = None
    date_order: str | None = None

    def __post_init__(self) -> None:
        validate_timezone(self.timezone)
        if self.date_order not in (None, "dmy", "mdy", "ymd"):
            raise ValueError(f"date_order must be dmy, mdy or ymd, not {self.date_order!r:.60}")


_decode_block_header = msgspec.json.Decoder(BlockHeader).decode
_decode_batch_header = msgspec.json.Decoder(BatchHeader).decode
_has_shape_key = re.compile(rb'"shape"\s*:').search


def unpack_rows(buffer: bytes, dtype: np.dtype, width: int, order: Literal["C", "F"]) -> Float64Array:
    rows = np.frombuffer(buffer, dtype).reshape((-1, width), order=order)
    if dtype == np.float64:
        return np.ascontiguousarray(rows)
    with np.errstate(invalid="ignore"):  # A signalling NaN is an ordinary missing value.
        return np.ascontiguousarray(rows, np.float64)


def encode_block(block: Block) -> list[bytes]:
    times = None if block.times is None else block.times.tolist()
    header = BlockHeader("<f8", block.rows.shape, block.fields, block.stream, seq=block.seq, times=times)
    return [msgspec.json.encode(header), block.rows.astype("<f8", copy=False).tobytes()]


def is_block_header(frame: bytes) -> bool:
    return frame.startswith(b"{") and bool(_has_shape_key(frame))


def parse_batch_header(frame: bytes) -> BatchHeader | None:
    """Return None if `frame` is the header of a block."""
    try:
        return _decode_batch_header(frame) if b'"format"' in frame and not _has_shape_key(frame) else None
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise RejectedInputError("malformed", f"batch header: {error}") from None


def decode_block(header_frame: bytes, buffer: bytes, default_stream: str) -> Block:
    try:
        header = _decode_block_header(header_frame)
        dtype = parse_dtype(header.dtype)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise RejectedInputError("malformed", f"block header: {error}") from None
    row_count, width = header.shape if len(header.shape) == 2 else (1, *header.shape)
    if width == 0:
        raise RejectedInputError("no_fields", "the block has no fields")
    expected_bytes = row_count * width * dtype.itemsize
    if expected_bytes != len(buffer) or width > 2**31:
        raise RejectedInputError(
            "malformed",
            f"shape {list(header.shape)}: expected {expected_bytes} bytes, received {len(buffer)}",
        )
    if header.fields is not None and not len(header.fields) == len(set(header.fields)) == width:
        raise RejectedInputError("malformed", f"fields must be {width} distinct names", row_count)
    rows = unpack_rows(buffer, dtype, width, header.order)
    times = _compute_times(header, row_count)
    return Block(header.stream or default_stream, header.fields, rows, times, header.seq)


def _compute_times(header: BlockHeader, row_count: int) -> Float64Array | None:
    if header.times is not None:
        if len(header.times) != row_count:
            detail = f"expected {row_count} times for the block, received {len(header.times)}"
            raise RejectedInputError("bad_time", detail, row_count)
        return np.fromiter(map(parse_timestamp, header.times), np.float64, row_count)
    if header.time is None:
        return None
    first_time = parse_timestamp(header.time)
    period = 1 / (header.rate or math.inf)
    if first_time + row_count * period > MAX_EPOCH_SECONDS:
        raise RejectedInputError("bad_time", f"rate = {header.rate} Hz gives times out of range", row_count)
    return first_time + np.arange(row_count) * period

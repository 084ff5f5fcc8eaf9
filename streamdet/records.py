"""The data types that pass from the readers and decoders to the engine."""

from functools import lru_cache
from typing import Annotated, Literal, NamedTuple, Protocol

from msgspec import Meta

from streamdet.numerics.array_types import Float64Array, UInt8Array

DEFAULT_STREAM = "default"
FieldNames = tuple[str, ...]
Count = Annotated[int, Meta(ge=0, le=2**62)]  # checked when a snapshot is decoded

# Each name is a module of streamdet.ingest.formats that defines FORMAT.
FormatName = Literal["json", "msgpack", "influx", "log", "samples"]

# (stream, field names or None for unnamed values, values as float64 bytes, time or NaN, seq).
# A plain tuple, because constructing a NamedTuple takes longer than scoring the row.
Row = tuple[str, FieldNames | None, bytes, float, int | None]


class Block(NamedTuple):
    """Consecutive rows of one stream. `seq` is the sequence number of the first row."""

    stream: str
    fields: FieldNames | None
    rows: Float64Array
    times: Float64Array | None = None
    seq: int | None = None
    is_forward_filled: UInt8Array | None = None  # nonzero for a value that was copied from an earlier row

    def slice_rows(self, row_slice: slice) -> Block:
        times = None if self.times is None else self.times[row_slice]
        mask = None if self.is_forward_filled is None else self.is_forward_filled[row_slice]
        seq = None if self.seq is None else self.seq + int(row_slice.start or 0)
        return Block(self.stream, self.fields, self.rows[row_slice], times, seq, mask)


class RowBatch(NamedTuple):
    """Rows with identical fields. Row `i` belongs to `streams[i]`."""

    streams: list[str]
    fields: FieldNames | None
    rows: Float64Array
    times: Float64Array
    seqs: list[int] | None


class LogLines(NamedTuple):
    """Lines of one log, with the options for parsing their timestamps."""

    stream: str
    lines: list[str]
    timezone: str | None = None
    date_order: str | None = None


# The values of the `reason` label of streamdet_rejected_total.
REJECTION_REASONS = (
    "malformed",
    "too_large",
    "too_deep",
    "no_fields",
    "bad_time",
    "bad_name",
    "too_many_fields",
    "wrong_width",
    "wrong_kind",
    "wrong_shard",
    "too_many_streams",
    "memory",
)


class RejectedInputError(Exception):
    """A message or row is invalid or exceeds a limit. `reason` is one of REJECTION_REASONS."""

    def __init__(self, reason: str, detail: str, row_count: int = 1) -> None:
        super().__init__(detail)
        self.reason = reason
        self.row_count = row_count
        self.backlog_stream: str | None = None  # set if the rows were rejected only as they left its backlog


class RowSink(Protocol):
    """The receiver of decoded input."""

    def add_row(self, row: Row, /) -> None: ...

    def add_block(self, block: Block, /) -> None: ...

    def add_lines(self, lines: LogLines, /) -> None: ...

    def add_row_batch(self, batch: RowBatch, /) -> list[int]:
        """Return the indices of the rows that were not added; the caller passes those to `add_row`."""

    def reject_input(self, rejection: RejectedInputError, /) -> None: ...


@lru_cache(maxsize=16)
def create_default_field_names(field_count: int) -> FieldNames:
    return tuple(f"f{number}" for number in range(1, field_count + 1))

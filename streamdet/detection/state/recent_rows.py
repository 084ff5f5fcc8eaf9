"""A ring buffer of a stream's latest raw rows, learnt or not."""

import numpy as np

from streamdet.detection.state.layout import Record
from streamdet.detection.state.stream_state import NO_ROW, StreamState
from streamdet.detection.state.views import get_recent_rows, get_recent_values
from streamdet.numerics.array_types import Float64Array, Int64Array
from streamdet.numerics.jit import jit
from streamdet.numerics.simd import LANES, load, store_partial

# Rows that are always kept, for the plot of an incident and of what preceded it.
NARROW_RECENT_ROW_COUNT = 144
WIDE_RECENT_ROW_COUNT = 72


def get_min_recent_row_count(field_count: int) -> int:
    return NARROW_RECENT_ROW_COUNT if field_count <= LANES else WIDE_RECENT_ROW_COUNT


@jit(allocates=False, inline=True)
def append_recent_row(stream: Record, work: Record) -> None:
    values = get_recent_values(stream)
    rows = get_recent_rows(stream)
    slot = stream.next_recent_slot
    stream.next_recent_slot = slot + 1 if slot + 1 < len(rows) else 0
    rows[slot] = stream.row_count
    for first_field in range(0, stream.config.field_count, LANES):
        store_partial(values, (slot, first_field), load(work.value, (first_field,)))


def read_recent_rows(state: StreamState, first_row: int = 0) -> tuple[Float64Array, Int64Array]:
    """Return a copy of the latest raw rows from `first_row` on, and their row numbers, in row order."""
    slots = state.recent_rows.argsort(kind="stable")
    rows = state.recent_rows[slots]
    start = rows.searchsorted(max(first_row, 0))
    return state.recent_values.take(slots[start:], axis=0), rows[start:]


def find_recent_rows(state: StreamState, row_numbers: Int64Array) -> Float64Array:
    """Return the raw rows with these numbers, and NaN for those that the ring does not hold."""
    order = state.recent_rows.argsort(kind="stable")
    slots = order.take(state.recent_rows.searchsorted(row_numbers, sorter=order), mode="clip")
    values = state.recent_values.take(slots, axis=0)
    values[(state.recent_rows[slots] != row_numbers) | (row_numbers < 0)] = np.nan
    return values


def write_recent_rows(state: StreamState, values: Float64Array, rows: Int64Array, size: int) -> None:
    """Replace the ring with one of `size` slots, which holds the last of `values` and their `rows`."""
    kept_count = min(size, len(rows))
    recent_values = np.zeros((size, state.field_count))
    recent_rows = np.full(size, NO_ROW)
    recent_values[:kept_count] = values[-size:]
    recent_rows[:kept_count] = rows[-size:]
    state.set_arrays(recent_values=recent_values, recent_rows=recent_rows)
    state.stream.next_recent_slot = kept_count % size


def resize_recent_rows(state: StreamState, size: int) -> None:
    if size != len(state.recent_rows):
        write_recent_rows(state, *read_recent_rows(state), size)

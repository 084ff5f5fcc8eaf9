"""Stores the window's slots in half the memory, with an error that is far below what a model resolves.

A value is rounded to its field's origin plus a float32 offset, unless that would change it by more than
MAX_RELATIVE_ERROR of the field's scale. While every value has that form, `window_offsets` holds the window.
Otherwise `window_values` holds it in float64: during warm-up, which has no scale yet, and while the window
has a value that is extremely far from its origin. Equal values stay equal.

Row numbers are int32 offsets from `window_base_row`.
"""

import numpy as np

from streamdet.detection.state.layout import Record
from streamdet.detection.state.stream_state import NO_ROW, NO_SLOT, StreamState
from streamdet.detection.state.views import (
    get_model_fields,
    get_spilled_features,
    get_tile_count,
    get_window_offsets,
    get_window_origin,
    get_window_rows,
    get_window_values,
)
from streamdet.numerics.array_types import BoolArray, Float64Array, Int64Array
from streamdet.numerics.jit import jit
from streamdet.numerics.simd import LANES, is_any, load, load_partial, narrow, store_partial, where

MAX_RELATIVE_ERROR = 2.0**-14
MAX_ROW_OFFSET = 2**31 - 1
MAX_ROW_AGE = 2**30  # Older rows all get the number of the row of this age.


@jit(allocates=False, python_callable=False)
def write_slot(stream: Record, work: Record, slot: int) -> None:
    """Store `work.feature`. If the arrays cannot hold it, pause the stream for `store_spilled_row`."""
    origin = get_window_origin(stream)
    offsets = get_window_offsets(stream)
    values = get_window_values(stream)
    row_offset = stream.row_count - stream.window_base_row
    is_stored = slot < len(offsets) + len(values) and row_offset <= MAX_ROW_OFFSET
    for tile_index in range(get_tile_count(stream) if is_stored else 0):
        first_field = tile_index * LANES
        feature = load(work.feature, (first_field,))
        field_origin = load_partial(origin, (first_field,))
        offset = narrow(feature - field_origin)
        rounded = field_origin + offset
        inverse_scale = load(get_model_fields(stream)[tile_index].inverse_scale, (0,))
        is_close = abs(rounded - feature) <= where(inverse_scale, MAX_RELATIVE_ERROR / inverse_scale, 0.0)
        if len(values):
            store_partial(values, (slot, first_field), where(is_close, rounded, feature))
        else:
            store_partial(offsets, (slot, first_field), offset)
            is_stored &= not is_any((feature == feature) & ~is_close)
    if is_stored:
        get_window_rows(stream)[slot] = row_offset
        return
    for field in range(len(origin)):
        get_spilled_features(stream)[field] = work.feature[field]
    stream.spilled_slot = slot
    stream.stop_row = 0


def read_slot_rows(state: StreamState) -> Int64Array:
    """Return each slot's row number, or NO_ROW."""
    row_offsets = state.window_rows
    return np.where(row_offsets == NO_ROW, NO_ROW, row_offsets + np.int64(state.stream.window_base_row))


def read_slot_values(state: StreamState, slots: Int64Array) -> Float64Array:
    """Return the features in `slots`, none of which is empty."""
    if len(state.window_values):
        return state.window_values.take(slots, axis=0)
    return state.window_offsets.take(slots, axis=0) + state.window_origin


def read_slots(state: StreamState) -> tuple[Float64Array, Int64Array]:
    """Return a copy of every slot's features and row number. An empty slot has NaN and NO_ROW."""
    rows = read_slot_rows(state)
    filled_slots = np.flatnonzero(rows != NO_ROW)
    values = np.full((len(rows), state.field_count), np.nan)
    values[filled_slots] = read_slot_values(state, filled_slots)
    return values, rows


def round_to_offsets(values: Float64Array, origin: Float64Array) -> Float64Array:
    with np.errstate(over="ignore"):
        return origin + (values - origin).astype(np.float32)


def _round_values(
    state: StreamState, values: Float64Array, origin: Float64Array
) -> tuple[Float64Array, BoolArray]:
    """Round as `write_slot` does. Also return, by field, whether float32 offsets hold all of the result."""
    inverse_scale = state.get_member(state.model_fields, "inverse_scale")
    rounded = round_to_offsets(values, origin)
    is_close = abs(rounded - values) <= MAX_RELATIVE_ERROR / np.where(inverse_scale, inverse_scale, np.inf)
    return np.where(is_close, rounded, values), np.asarray((is_close | np.isnan(values)).all(axis=0))


def write_slots(state: StreamState, values: Float64Array, rows: Int64Array) -> None:
    """Replace the window with arrays like those of `read_slots`, in the smallest form that holds them."""
    origin = state.window_origin
    filled_slots = np.flatnonzero(rows != NO_ROW)
    rounded, is_narrow = _round_values(state, values[filled_slots], origin)
    if is_narrow.all():
        slots = np.full(values.shape, np.nan, np.float32)
        slots[filled_slots] = rounded - origin
    else:
        half_size = len(rows) // 2
        slot_count = len(rows) if filled_slots.max(initial=-1) >= half_size else half_size
        slots = np.full((slot_count, state.field_count), np.nan)
        slots[filled_slots] = rounded
    state.set_window(slots)
    base_row = max(state.row_count - MAX_ROW_AGE, 0)
    row_offsets = np.where(rows == NO_ROW, NO_ROW, (rows - base_row).clip(min=0))
    state.set_arrays(window_rows=row_offsets.astype(np.int32))
    state.stream.window_base_row = base_row


def store_spilled_row(state: StreamState) -> None:
    """Complete the `write_slot` of the latest row, if that paused the stream."""
    if (slot := state.stream.spilled_slot) != NO_SLOT:
        state.stream.spilled_slot = NO_SLOT
        values, rows = read_slots(state)
        values[slot] = state.spilled_features
        rows[slot] = state.row_count - 1
        write_slots(state, values, rows)


def compact_window(state: StreamState) -> None:
    """Convert a float64 window to float32 offsets, if the scales of a new model allow it."""
    if not len(state.window_values):
        return
    values, rows = read_slots(state)
    filled_values = values[rows != NO_ROW]
    # An origin moves only if it must, since a value that was rounded from two origins is no longer one value.
    _, fits_origin = _round_values(state, filled_values, state.window_origin)
    is_modelled = state.get_member(state.model_fields, "inverse_scale") > 0
    center = np.where(is_modelled, state.get_member(state.model_fields, "center"), np.nan)
    _, fits_center = _round_values(state, filled_values, center)
    np.copyto(state.window_origin, center, where=fits_center & ~fits_origin)
    write_slots(state, values, rows)

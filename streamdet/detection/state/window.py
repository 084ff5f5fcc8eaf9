"""The sample of a stream's history that it is fitted on.

The adaptive window is a reservoir sample (Vitter, 1985). It is uniform over the first HORIZON_WINDOWS windows
of rows, and from then on forgets old rows exponentially. The classic window holds the latest rows.
"""

import numpy as np

from streamdet.detection.state.features import MAX_INCREMENT, detect_counters
from streamdet.detection.state.layout import Record
from streamdet.detection.state.recent_rows import read_recent_rows
from streamdet.detection.state.stream_state import NO_ROW, StreamState
from streamdet.detection.state.tiles import set_member
from streamdet.detection.state.views import get_window_rows
from streamdet.detection.state.window_storage import (
    read_slot_rows,
    read_slot_values,
    read_slots,
    round_to_offsets,
    write_slot,
    write_slots,
)
from streamdet.numerics.array_types import BoolArray, Float64Array, Int64Array
from streamdet.numerics.jit import jit

HORIZON_WINDOWS = 40
RESTART_WINDOWS = 2  # After a change, the whole past counts as this many windows of rows.


@jit(allocates=False, inline=True)
def _draw_uniform(seed: int, row: int) -> float:
    """Hash `seed` and `row` to [0, 1) with SplitMix64's finalizer, so that sampling needs no state."""
    bits = np.uint64(seed * 1_000_003 + row + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@jit(allocates=False, inline=True)
def offer_to_window(stream: Record, work: Record) -> None:
    size = len(get_window_rows(stream))
    slot = stream.offered_count
    if stream.config.is_classic:
        slot %= size
    elif slot >= size:
        population = min(slot + 1, HORIZON_WINDOWS * size)
        slot = int(_draw_uniform(stream.config.seed, stream.row_count) * population)
    stream.offered_count += 1
    if slot < size:
        write_slot(stream, work, slot)


def read_window(state: StreamState) -> tuple[Float64Array, Int64Array]:
    """Return a copy of the window's features and their row numbers, in row order."""
    row_offsets = state.window_rows
    slots = row_offsets.argsort(kind="stable")[np.count_nonzero(row_offsets == NO_ROW) :]
    features = read_slot_values(state, slots)
    if len(features):
        _restore_constant_fields(state, features)
    return features, row_offsets[slots] + np.int64(state.stream.window_base_row)


def _restore_constant_fields(state: StreamState, features: Float64Array) -> None:
    """Undo the rounding of a field that rests away from its origin, since a constant has no tolerance."""
    origin = state.window_origin
    may_be_rounded = ~(abs(features[0] - features[-1]) > 0) & (features[0] != origin) & (origin == origin)
    if not np.count_nonzero(may_be_rounded):
        return
    fields = np.flatnonzero(may_be_rounded)
    low = np.fmin.reduce(features[:, fields])
    is_rounded_constant = (low == np.fmax.reduce(features[:, fields])) & (low != origin[fields])
    for field, constant in zip(fields[is_rounded_constant], low[is_rounded_constant], strict=True):
        is_counter = state.get_member(state.features, "is_counter")
        exact_values = compute_features(*read_recent_rows(state), is_counter)[:, field]
        matches = exact_values[round_to_offsets(exact_values, origin[field]) == constant]
        if len(matches):
            features[features[:, field] == constant, field] = matches[-1]


def write_window(state: StreamState, features: Float64Array, rows: Int64Array, size: int) -> None:
    """Replace the window with one of `size` slots, the first of which hold `features` and their `rows`."""
    slot_values = np.full((size, state.field_count), np.nan)
    slot_rows = np.full(size, NO_ROW)
    slot_values[: len(rows)] = features
    slot_rows[: len(rows)] = rows
    write_slots(state, slot_values, slot_rows)
    state.stream.offered_count = len(rows)


def compute_features(values: Float64Array, rows: Int64Array, is_counter: BoolArray) -> Float64Array:
    """Replace each counter with its increments, which are NaN after a reset or a skipped row."""
    increments = (
        np.diff(values, axis=0, prepend=np.nan).clip(-MAX_INCREMENT, MAX_INCREMENT).astype(np.float32)
    )
    increments[np.diff(rows, prepend=NO_ROW) != 1] = np.nan
    return np.where(is_counter, np.where(increments >= 0, increments, np.nan), values)


def remove_rows(state: StreamState, first_row: int, last_row: int) -> None:
    rows = read_slot_rows(state)
    state.window_rows[(rows >= first_row) & (rows <= last_row)] = NO_ROW


def restart_sampling(state: StreamState) -> None:
    """Make new rows enter the window as quickly as those of a young stream."""
    if not state.stream.config.is_classic:
        offered_count = state.stream.offered_count
        state.stream.offered_count = min(offered_count, RESTART_WINDOWS * state.window_size)


def insert_recent_rows(state: StreamState, first_row: int, last_row: int) -> None:
    """Add the recent rows in this range to the window, where they replace at most half of its rows."""
    remove_rows(state, first_row, last_row)
    values, rows = read_recent_rows(state, first_row)
    features = compute_features(values, rows, state.get_member(state.features, "is_counter") > 0)
    slot_values, slot_rows = read_slots(state)
    size = state.window_size
    selected = np.flatnonzero(rows <= last_row)[-(size // 2) :]
    is_filled = slot_rows != NO_ROW
    shuffled = np.random.default_rng(state.row_count).permutation(size)
    slots = np.concatenate([np.flatnonzero(~is_filled), shuffled[is_filled[shuffled]]])[: len(selected)]
    slot_values[slots] = features[selected]
    slot_rows[slots] = rows[selected]
    write_slots(state, slot_values, slot_rows)
    state.stream.offered_count = max(state.stream.offered_count, int(slots.max(initial=-1)) + 1)


def resize_window(state: StreamState, size: int) -> None:
    """A smaller window keeps the newest rows of a classic stream, and a sample of an adaptive one's."""
    values, rows = read_window(state)
    kept_count = min(size, len(rows))
    if state.stream.config.is_classic:
        kept = np.arange(len(rows) - kept_count, len(rows))
    else:
        kept = np.linspace(0, len(rows) - 1, kept_count).astype(np.int64)
    write_window(state, values[kept], rows[kept], size)


def update_counters(state: StreamState) -> BoolArray:
    """Decide anew which fields are counters, and convert their history. Return the fields that changed."""
    is_counter = detect_counters(state) & (not state.stream.config.is_classic)
    has_changed = is_counter != state.get_member(state.features, "is_counter")
    if not has_changed.any():
        return np.asarray(has_changed)
    set_member(state.features, "is_counter", is_counter)
    slot_values, slot_rows = read_slots(state)
    order = np.argsort(slot_rows, kind="stable")
    rows = slot_rows[order]
    converted = np.where(is_counter, compute_features(slot_values[order], rows, is_counter), np.nan)
    # The window holds few consecutive rows, and no raw values of a former counter; the recent rows do.
    recent_values, recent_rows = read_recent_rows(state)
    _, window_indices, recent_indices = np.intersect1d(rows, recent_rows, return_indices=True)
    converted[window_indices] = compute_features(recent_values, recent_rows, is_counter)[recent_indices]
    slot_values[np.ix_(order, has_changed)] = converted[:, has_changed]
    state.window_origin[has_changed] = np.nan  # until a model has the scale of the new feature
    write_slots(state, slot_values, slot_rows)
    restart_sampling(state)
    return np.asarray(has_changed)

"""Turns a row's raw values into features: missing values, counters, angles and standardization."""

import math

import numpy as np

from streamdet.config.detector import MAX_MISSING_CODES
from streamdet.detection.state.layout import Record
from streamdet.detection.state.stream_state import MAX_VALUE, StreamState
from streamdet.detection.state.views import get_features, get_model_fields, get_rules, get_tile_count
from streamdet.numerics.array_types import BoolArray, Float64Array
from streamdet.numerics.jit import jit
from streamdet.numerics.simd import (
    LANE_INDICES,
    LANES,
    Mask,
    Vector,
    is_any,
    load,
    load_partial,
    maximum,
    minimum,
    narrow,
    splat,
    store,
    where,
)

MAX_STANDARDIZED = 1e15
MAX_INCREMENT = 1e38
# A field has gone missing after this many rows without a value, and this many times its usual absence.
MIN_MISSING_ROWS = 30
MISSING_ABSENCE_FACTOR = 3.0
ABSENCE_DECAY = 0.999  # for each value
RESET_FRACTION = 0.05  # A fall to under this fraction of the previous value is a counter's reset or wrap.
MIN_COUNTER_RISES = 16
RISES_PER_RESET = 20
RISES_PER_FALL = 1000  # A counter may have one other fall, plus one for this many rises.


@jit(allocates=False, inline=True)
def clip(values: Vector, bound: Vector | float) -> Vector:
    """Limit `values` to ±`bound`. NaN stays NaN."""
    return minimum(maximum(values, -bound), bound)


@jit(allocates=False, inline=True)
def fill_missing(values: Vector, fallback: Vector | float) -> Vector:
    return where(values == values, values, fallback)


@jit(allocates=False, inline=True)
def mask_first_lanes(count: int) -> Mask:
    return load(LANE_INDICES, (0,)) < count


@jit(allocates=False, inline=True)
def wrap_angle(difference: float, period: float) -> float:
    """Return the equivalent of `difference` that lies within half a period of 0."""
    return float(difference - period * np.floor(difference / period + 0.5))


@jit(allocates=False, inline=True)
def read_values(stream: Record, work: Record, values: Float64Array) -> None:
    """Write a row to `work.value`, with NaN for each missing or invalid value and in the unused lanes."""
    tile_count = get_tile_count(stream)
    for tile_index in range(tile_count):
        offset = tile_index * LANES
        value = load_partial(values, (offset,))
        is_valid = (abs(value) < np.inf) & mask_first_lanes(len(values) - offset)
        value = where(is_valid, clip(value, MAX_VALUE), np.nan)
        if stream.config.has_value_rules:
            rule = get_rules(stream)[tile_index]
            is_invalid = (value < load(rule.valid_min, (0,))) | (value > load(rule.valid_max, (0,)))
            for code_index in range(MAX_MISSING_CODES):
                is_invalid |= value == load(rule.missing_codes, (code_index, 0))
            value = where(is_invalid, np.nan, value)
        store(work.value, (offset,), value)


@jit(allocates=False, python_callable=False)
def forget_previous_row(stream: Record) -> None:
    for tile in get_features(stream):
        store(tile.previous_value, (0,), np.nan)


@jit(allocates=False, inline=True)
def _update_absence(tile: Record, is_field: Mask, is_present: Mask) -> bool:
    """Write `tile.is_missing`, and return whether any is. A field that has never had a value is not."""
    absent_count = load(tile.absent_row_count, (0,))
    usual = load(tile.usual_absence, (0,))
    if not is_any(where(is_present, abs(usual - 1) + absent_count, is_field) > 0):
        return False  # No field has been absent, so nothing would change.
    # One outage at most doubles the usual absence, so the next one is still reported.
    learnt = maximum(minimum(absent_count, 2 * usual + MIN_MISSING_ROWS), ABSENCE_DECAY * usual)
    usual = where(is_present, maximum(learnt, 1.0), usual)
    absent_count = where(is_present, 0.0, absent_count + 1)
    is_missing = (usual > 0) & (absent_count > maximum(MISSING_ABSENCE_FACTOR * usual, MIN_MISSING_ROWS))
    store(tile.absent_row_count, (0,), absent_count)
    store(tile.usual_absence, (0,), usual)
    store(tile.is_missing, (0,), is_missing)
    return is_any(is_missing)


@jit(allocates=False, inline=True)
def update_features(stream: Record, work: Record) -> bool:
    """Write `work.feature` and `work.standardized` from `work.value`. Return whether any value is present."""
    has_values = False
    stream.has_missing_field = False
    for tile_index in range(get_tile_count(stream)):
        tile = get_features(stream)[tile_index]
        offset = tile_index * LANES
        value = load(work.value, (offset,))
        previous = load(tile.previous_value, (0,))
        is_present = value == value
        has_values |= is_any(is_present)
        has_fallen = value < previous
        fall_count = where(has_fallen, splat(1.0), 0.0)
        reset_count = where(abs(value) < RESET_FRACTION * previous, fall_count, 0.0)
        store(tile.rise_count, (0,), load(tile.rise_count, (0,)) + (value > previous))
        store(tile.reset_count, (0,), load(tile.reset_count, (0,)) + reset_count)
        store(tile.fall_count, (0,), load(tile.fall_count, (0,)) + (fall_count - reset_count))
        is_field = mask_first_lanes(stream.config.field_count - offset)
        stream.has_missing_field |= _update_absence(tile, is_field, is_present)
        store(tile.previous_value, (0,), value)
        store(work.previous_value, (offset,), previous)
        # Single precision removes the rounding errors of a large total from its increments.
        increment = where(has_fallen, np.nan, narrow(minimum(value - previous, MAX_INCREMENT)))
        store(work.feature, (offset,), where(load(tile.is_counter, (0,)), increment, value))

    if stream.config.has_value_rules:
        for field in range(stream.config.field_count):
            period = get_rules(stream)[field // LANES].angle_period[field % LANES]
            if period > 0 and not math.isnan(work.feature[field]):
                center = get_model_fields(stream)[field // LANES].center[field % LANES]
                work.feature[field] = center + wrap_angle(work.feature[field] - center, period)

    for tile_index in range(get_tile_count(stream)):
        model = get_model_fields(stream)[tile_index]
        offset = tile_index * LANES
        inverse_scale = load(model.inverse_scale, (0,))
        standardized = (load(work.feature, (offset,)) - load(model.center, (0,))) * inverse_scale
        standardized = clip(standardized, MAX_STANDARDIZED)
        store(work.standardized, (offset,), where(inverse_scale, standardized, np.nan))
    return has_values


def detect_counters(state: StreamState) -> BoolArray:
    """Return, per field, whether it has only risen, apart from resets. A sawtooth is not a counter."""
    rise_count = state.get_member(state.features, "rise_count")
    return np.asarray(
        (rise_count >= MIN_COUNTER_RISES)
        & (RISES_PER_RESET * state.get_member(state.features, "reset_count") <= rise_count)
        & (state.get_member(state.features, "fall_count") <= 1 + rise_count / RISES_PER_FALL)
        & (state.get_member(state.rules, "angle_period") == 0)
    )

"""Measures how much of a field's variance is a trend. The kernels take standardized rows of LANES fields."""

from streamdet.detection.state.features import clip, fill_missing
from streamdet.numerics.array_types import Float64Array
from streamdet.numerics.jit import jit
from streamdet.numerics.simd import Vector, load, maximum, minimum, splat, where

PART_COUNT = 6
MAX_STEADY_SHARE = 0.5  # A field with a larger trend share has a trend.
MAX_DEVIATION = 4.0
MIN_VARIANCE = 0.25
MAX_GRADUAL_STEP_SHARE = 0.4  # of a field's range


@jit(allocates=False, inline=True)
def _load_row(rows: Float64Array, row: int) -> Vector:
    return fill_missing(load(rows, (row, 0)), 0.0)


@jit(allocates=False, python_callable=False)
def compute_trend_share(rows: Float64Array) -> Vector:
    """Return the share of each column's variance that lies between consecutive parts of the rows.

    It is near 0 for a stationary field, and near 1 for one whose history does not yet show its range.
    """
    part_length = len(rows) // PART_COUNT
    mean = mean_square = mean_part_square = splat(0.0)
    for part in range(PART_COUNT if part_length else 0):
        total = square_total = splat(0.0)
        for row in range(part * part_length, (part + 1) * part_length):
            values = clip(_load_row(rows, row), MAX_DEVIATION)
            total += values
            square_total += values * values
        part_mean = total / part_length
        mean += part_mean / PART_COUNT
        mean_part_square += part_mean * part_mean / PART_COUNT
        mean_square += square_total / (part_length * PART_COUNT)
    return maximum(mean_part_square - mean * mean, 0.0) / maximum(mean_square - mean * mean, MIN_VARIANCE)


@jit(allocates=False, python_callable=False)
def compute_gradual_trend_share(rows: Float64Array) -> Vector:
    """Return each column's trend share, or 0 if it jumps, as it does between modes."""
    low = high = previous = _load_row(rows, 0)
    max_step = splat(0.0)
    for row in range(1, len(rows)):
        values = _load_row(rows, row)
        max_step = maximum(max_step, abs(values - previous))
        low = minimum(low, values)
        high = maximum(high, values)
        previous = values
    return where(max_step < MAX_GRADUAL_STEP_SHARE * (high - low), compute_trend_share(rows), 0.0)

"""Medians over a stream's calibration periods, which no minority of periods can move."""

import math

import numpy as np

from streamdet.detection.state.features import mask_first_lanes
from streamdet.detection.state.layout import MEAN_MAGNITUDE, Record
from streamdet.detection.state.views import get_periods
from streamdet.numerics.jit import jit
from streamdet.numerics.lane_sort import insert_sorted
from streamdet.numerics.simd import (
    LANES,
    Vector,
    load,
    load_partial,
    narrow,
    store,
    where,
    widen,
)

NORMAL_MEAN_MAGNITUDE = math.sqrt(2 / math.pi)


@jit(allocates=False, python_callable=False)
def compute_routine_peak(
    stream: Record, work: Record, tile_index: int, channel: int, direction: int
) -> Vector:
    """Return the median of each field's peaks in `direction`; NaN without a period."""
    period_count = stream.calibration.period_count
    periods = get_periods(stream)
    offset = tile_index * LANES
    is_field = mask_first_lanes(stream.config.field_count - offset)
    count = narrow(0.0)
    for period_index in range(period_count):
        magnitude = load_partial(periods, (period_index, channel, MEAN_MAGNITUDE, offset))
        is_present = is_field & (magnitude == magnitude)
        count += is_present
        value = load_partial(periods, (period_index, channel, direction, offset))
        largest = insert_sorted(work.period_values, period_index, where(is_present, value, np.inf))
        store(work.period_values, (period_index * LANES,), largest)
    median = narrow(0.0)
    for rank in range(period_count):
        weight = 1 - abs((count - 1) / 2 - rank)
        median += where(weight > 0, weight * load(work.period_values, (rank * LANES,)), 0.0)
    return where(count > 0, widen(median), np.nan)


@jit(allocates=False, inline=True)
def compute_typical_scale(stream: Record, work: Record, tile_index: int, channel: int) -> Vector:
    """Return the standard deviation of a normal variable with each field's median mean magnitude."""
    return compute_routine_peak(stream, work, tile_index, channel, MEAN_MAGNITUDE) / NORMAL_MEAN_MAGNITUDE


@jit(allocates=False, inline=True)
def compute_normal_peak(stream: Record) -> float:
    """Return the routine peak of a standard normal variable, to within 0.1."""
    return math.sqrt(2 * math.log(min(max(stream.calibration.period_length, 12), 4096)) - 3.3)

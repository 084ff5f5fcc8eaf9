"""Kernels that accumulate the values of the open interval, and emit its row when a later value closes it."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdet.numerics.array_types import Float64Array, Int64Array, UInt8Array
from streamdet.numerics.jit import jit

STATISTIC_NAMES = ("mean", "last", "rms", "peak", "kurtosis")
MEAN, LAST, RMS, PEAK, KURTOSIS = range(5)

# One record per input field. The power sums are of deviations from `origin`, the interval's first value.
ACCUMULATOR_DTYPE = np.dtype(
    [
        (name, "<f8")
        for name in (
            *("count", "origin", "sum", "sum_of_squares", "sum_of_cubes", "sum_of_fourth_powers"),
            *("minimum", "maximum", "last_value", "last_time"),
        )
    ]
)
CLOCK_DTYPE = np.dtype(
    [
        ("interval_number", "<f8"),  # of the open interval, counted from the epoch; NaN before the first row
        ("max_time", "<f8"),
        ("row_count", "<f8"),  # in the open interval
        ("consecutive_late_count", "<f8"),
        ("late_row_count", "<f8"),
        ("previous_row_counts", "<f8", 3),
    ]
)
PARAMETER_DTYPE = np.dtype(
    [
        ("interval_seconds", "f8"),
        ("max_age_seconds", "f8"),
        ("is_waveform", "?"),
        ("active_field_index", "i8"),  # of `active_when`, or -1
        ("active_above", "f8"),
        ("active_below", "f8"),
    ]
)
RecordArray = NDArray[np.void]
Record = Any  # one record of the dtypes above, whose fields numba exposes as attributes

TIME_TOLERANCE_SECONDS = 1e-6  # above the rounding error of an epoch time as float64
MAX_FORWARD_FILL_INTERVALS = 100_000  # A longer gap gives no rows.
CLOCK_RESET_ROW_COUNT = 100  # This many consecutive late rows set the clock back.
# With fewer samples than usual, waveform statistics are noisier than those learnt.
MIN_SAMPLE_FRACTION = 0.95


def create_clock() -> RecordArray:
    clock = np.zeros(1, CLOCK_DTYPE)
    clock["interval_number"] = np.nan
    clock["max_time"] = -np.inf
    return clock


def create_accumulators(field_count: int) -> RecordArray:
    accumulators = np.zeros(field_count, ACCUMULATOR_DTYPE)
    accumulators["last_value"] = np.nan
    accumulators["last_time"] = -np.inf
    return accumulators


@jit(nogil=False)
def accumulate_rows(
    clocks: Any,
    accumulators: Any,
    parameter_records: Any,
    statistics: Int64Array,
    field_indices: Int64Array,
    rows: Float64Array,
    times: Float64Array,
    closed_rows: Float64Array,
    is_forward_filled: UInt8Array,
) -> tuple[int, int]:
    """Consume rows until `closed_rows` is full. Return the counts of consumed rows and of closed intervals.

    `clocks` and `parameter_records` hold one record each. `field_indices` maps each column of `rows` to its
    accumulator; if it is empty, the rows only advance the clock.
    """
    clock = clocks[0]
    parameters = parameter_records[0]
    closed_count = 0
    for row_index, time in enumerate(times):
        interval_number = np.floor((time + TIME_TOLERANCE_SECONDS) / parameters.interval_seconds)
        while clock.interval_number < interval_number:
            has_values = _close_interval(
                clock,
                accumulators,
                parameters,
                statistics,
                closed_rows[closed_count],
                is_forward_filled[closed_count],
            )
            can_fill = has_values and interval_number - clock.interval_number <= MAX_FORWARD_FILL_INTERVALS
            clock.interval_number = clock.interval_number + 1 if can_fill else interval_number
            closed_count += has_values
            if closed_count == len(closed_rows):
                return row_index, closed_count
        if len(field_indices):
            _update_clock(clock, accumulators, time, interval_number)
            clock.row_count += 1
        for column, field_index in enumerate(field_indices):
            _add_value(accumulators[field_index], rows[row_index, column], time)
    return len(times), closed_count


@jit(allocates=False, python_callable=False)
def _update_clock(clock: Record, accumulators: Any, time: float, interval_number: float) -> None:
    """A late row counts in the open interval, unless it resets the clock."""
    if interval_number < clock.interval_number and time < clock.max_time:
        clock.late_row_count += 1
        is_very_late = interval_number < clock.interval_number - 1
        clock.consecutive_late_count = clock.consecutive_late_count + 1 if is_very_late else 0
        if clock.consecutive_late_count < CLOCK_RESET_ROW_COUNT:
            return
        clock.max_time = time
        clock.row_count = 0
        for accumulator in accumulators:
            accumulator.count = 0
            accumulator.last_value = np.nan
            accumulator.last_time = -np.inf
    clock.interval_number = interval_number
    clock.max_time = max(clock.max_time, time)
    clock.consecutive_late_count = 0


@jit(allocates=False, inline=True)
def _add_value(accumulator: Record, value: float, time: float) -> None:
    """NaN is no reading. An infinity is a reading of bad quality, which ends forward filling."""
    if not math.isnan(value) and time >= accumulator.last_time:
        accumulator.last_value = value if math.isfinite(value) else np.nan
        accumulator.last_time = time
    if not math.isfinite(value):
        return
    if accumulator.count == 0:
        accumulator.origin = accumulator.minimum = accumulator.maximum = value
        accumulator.sum = accumulator.sum_of_squares = 0.0
        accumulator.sum_of_cubes = accumulator.sum_of_fourth_powers = 0.0
    deviation = value - accumulator.origin
    square = deviation * deviation
    accumulator.count += 1
    accumulator.sum += deviation
    accumulator.sum_of_squares += square
    accumulator.sum_of_cubes += square * deviation
    accumulator.sum_of_fourth_powers += square * square
    accumulator.minimum = min(accumulator.minimum, value)
    accumulator.maximum = max(accumulator.maximum, value)


@jit(allocates=False, python_callable=False)
def _close_interval(
    clock: Record,
    accumulators: Any,
    parameters: Record,
    statistics: Int64Array,
    row: Float64Array,
    is_forward_filled: UInt8Array,
) -> bool:
    """Return whether the interval has any value. `row[-1]` is its start time, or NaN if it is incomplete."""
    start_time = clock.interval_number * parameters.interval_seconds
    has_values = clock.row_count > 0
    is_complete = _record_row_count(clock) or not parameters.is_waveform
    row[-1] = start_time if is_complete else np.nan
    for field_index, accumulator in enumerate(accumulators):
        is_recent = start_time - accumulator.last_time <= parameters.max_age_seconds
        can_fill = accumulator.count == 0 and is_recent and not math.isnan(accumulator.last_value)
        for offset, statistic in enumerate(statistics):
            column = field_index * len(statistics) + offset
            is_filled = can_fill and statistic in (MEAN, LAST)
            is_forward_filled[column] = is_filled
            has_values |= is_filled
            if accumulator.count == 0:
                row[column] = accumulator.last_value if is_filled else np.nan
                continue
            row[column] = _compute_statistic(accumulator, statistic)
            # A machine that was inactive for part of the interval is inactive for all of it.
            if field_index == parameters.active_field_index and statistic == MEAN:
                if accumulator.maximum >= parameters.active_below:
                    row[column] = accumulator.maximum
                elif accumulator.minimum <= parameters.active_above:
                    row[column] = accumulator.minimum
        accumulator.count = 0
    clock.row_count = 0
    return bool(has_values)


@jit(allocates=False, python_callable=False)
def _record_row_count(clock: Record) -> bool:
    """Return whether the open interval has about as many rows as the median of the previous three."""
    counts = clock.previous_row_counts
    median = max(min(counts[0], counts[1]), min(max(counts[0], counts[1]), counts[2]))
    if clock.row_count:
        counts[0] = counts[1]
        counts[1] = counts[2]
        counts[2] = clock.row_count
    return bool(clock.row_count >= min(MIN_SAMPLE_FRACTION * median, median - 4 * math.sqrt(median)))


@jit(allocates=False, python_callable=False)
def _compute_statistic(accumulator: Record, statistic: int) -> float:
    count = accumulator.count
    shift = accumulator.sum / count
    second_moment = accumulator.sum_of_squares / count
    mean = accumulator.origin + shift
    variance = max(second_moment - shift * shift, 0.0)
    if statistic == MEAN:
        return float(mean)
    if statistic == LAST:
        return float(accumulator.last_value)
    if statistic == RMS:
        return math.sqrt(mean * mean + variance)
    if statistic == PEAK:
        return float(max(abs(accumulator.minimum), abs(accumulator.maximum)))
    higher_terms = (accumulator.sum_of_fourth_powers - 4 * shift * accumulator.sum_of_cubes) / count
    fourth_central_moment = higher_terms + 6 * shift**2 * second_moment - 3 * shift**4
    return float(fourth_central_moment / variance**2) if variance > 0 else np.nan

"""Summarizes the statistics of learnt rows by period: their mean magnitudes and their peaks.

Rows are scored before they are learnt, so these summaries are out of sample. Periods start short, and double
in length until they span a day.
"""

import numpy as np
from numpy.typing import NDArray

from streamdet.detection.adaptive.thresholds import update_thresholds
from streamdet.detection.cause_columns import CHANNEL_COUNT, STUCK
from streamdet.detection.state.features import fill_missing
from streamdet.detection.state.layout import DOWN, MEAN_MAGNITUDE, PERIOD_COUNT, UP, Record
from streamdet.detection.state.views import get_channels, get_periods, get_tile_count
from streamdet.numerics.jit import jit
from streamdet.numerics.simd import (
    LANES,
    load,
    load_partial,
    maximum,
    minimum,
    narrow,
    store,
    store_partial,
    where,
)
from streamdet.timestamps.durations import SECONDS_PER_DAY

MIN_PERIOD_ROWS = 144  # of a full period, however slow the stream
UNTIMED_PERIOD_ROWS = 4096
MIN_PERIOD_SAMPLES = 4
MAX_PERIOD_SAMPLES = 16_384  # More would lose precision in the float32 sums.
GOLDEN_RATIO = (1 + 5**0.5) / 2  # Its multiples sample rows evenly, in step with no cycle.


@jit(allocates=False, inline=True)
def _merge_periods(periods: NDArray[np.float32], first: int, second: int, merged: int) -> None:
    for channel in range(CHANNEL_COUNT):
        for offset in range(0, periods.shape[-1], LANES):
            for summary in (UP, DOWN, MEAN_MAGNITUDE):
                left = load_partial(periods, (first, channel, summary, offset))
                right = load_partial(periods, (second, channel, summary, offset))
                mean = (fill_missing(left, right) + fill_missing(right, left)) / 2
                value = mean if summary == MEAN_MAGNITUDE else maximum(left, right)
                store_partial(periods, (merged, channel, summary, offset), value)


@jit(allocates=False, python_callable=False)
def _free_period(stream: Record) -> None:
    """Merge neighbouring periods while they are shorter than a day; after that, drop the oldest."""
    calibration = stream.calibration
    clock = stream.clock
    full_length = UNTIMED_PERIOD_ROWS
    if clock.elapsed_seconds > 0:
        rows_per_day = min(SECONDS_PER_DAY * clock.row_count / clock.elapsed_seconds, 1e15)
        full_length = max(int(rows_per_day + 0.5), MIN_PERIOD_ROWS)
    is_growing = 2**0.5 * calibration.period_length < full_length
    calibration.period_count = PERIOD_COUNT // 2 if is_growing else PERIOD_COUNT - 1
    calibration.period_length = min(2 * calibration.period_length, full_length)
    for index in range(calibration.period_count):
        first = 2 * index if is_growing else index + 1
        second = 2 * index + 1 if is_growing else index + 1
        _merge_periods(get_periods(stream), first, second, index)


@jit(allocates=False, python_callable=False)
def _close_period(stream: Record, work: Record) -> None:
    calibration = stream.calibration
    for tile_index in range(get_tile_count(stream)):
        tile = get_channels(stream)[tile_index]
        period = get_periods(stream)[calibration.period_count]
        offset = tile_index * LANES
        for channel in range(CHANNEL_COUNT):
            count = load(tile.sample_count, (channel, 0))
            mean_magnitude = load(tile.magnitude_sum, (channel, 0)) / count
            mean_magnitude = where(count < MIN_PERIOD_SAMPLES, np.nan, mean_magnitude)
            store_partial(period, (channel, MEAN_MAGNITUDE, offset), mean_magnitude)
            store(tile.sample_count, (channel, 0), 0.0)
            store(tile.magnitude_sum, (channel, 0), 0.0)
            for direction in (UP, DOWN):
                store_partial(period, (channel, direction, offset), load(tile.peak, (channel, direction, 0)))
                store(tile.peak, (channel, direction, 0), 0.0)
    calibration.period_count += 1
    calibration.period_row_count = 0
    update_thresholds(stream, work)
    if calibration.period_count == PERIOD_COUNT:
        _free_period(stream)


@jit(allocates=False, inline=True)
def add_peaks(stream: Record, work: Record, is_incident: bool) -> None:
    """Raise the peaks of the current period, or of the current candidate or incident, to this row's."""
    for tile_index in range(get_tile_count(stream)):
        tile = get_channels(stream)[tile_index]
        peaks = tile.incident_peak if is_incident else tile.peak
        for channel in range(CHANNEL_COUNT):
            statistic = load(work.statistic, (channel, tile_index * LANES))
            store(peaks, (channel, UP, 0), maximum(load(peaks, (channel, UP, 0)), statistic))
            store(peaks, (channel, DOWN, 0), maximum(load(peaks, (channel, DOWN, 0)), -statistic))


@jit(allocates=False, python_callable=False)
def begin_incident_peaks(stream: Record, work: Record) -> None:
    for tile_index in range(get_tile_count(stream)):
        tile = get_channels(stream)[tile_index]
        for channel in range(CHANNEL_COUNT):
            store(tile.onset_statistic, (channel, 0), load(work.statistic, (channel, tile_index * LANES)))
            for direction in (UP, DOWN):
                store(tile.incident_peak, (channel, direction, 0), 0.0)


@jit(allocates=False, python_callable=False)
def learn_candidate_peaks(stream: Record) -> None:
    """Count the peaks of a candidate that opened no incident as normal."""
    for tile in get_channels(stream):
        for channel in range(CHANNEL_COUNT):
            for direction in (UP, DOWN):
                index = (channel, direction, 0)
                store(tile.peak, index, maximum(load(tile.peak, index), load(tile.incident_peak, index)))


@jit(allocates=False, inline=True)
def add_magnitudes(stream: Record, work: Record) -> None:
    """Add a learnt row to the current period, and recalibrate if that completes it."""
    calibration = stream.calibration
    is_sampled = calibration.period_length <= MAX_PERIOD_SAMPLES or (
        calibration.period_row_count * GOLDEN_RATIO % 1 * calibration.period_length < MAX_PERIOD_SAMPLES
    )
    for tile_index in range(get_tile_count(stream) if is_sampled else 0):
        tile = get_channels(stream)[tile_index]
        for channel in range(CHANNEL_COUNT):
            statistic = load(work.statistic, (channel, tile_index * LANES))
            # A field that rests at 0 at night must not lose its stuck test by day.
            magnitude = where(statistic < 0, np.nan, statistic) if channel == STUCK else abs(statistic)
            clipped = maximum(narrow(0.0), minimum(magnitude, load(tile.threshold, (channel, UP, 0))))
            store(tile.magnitude_sum, (channel, 0), load(tile.magnitude_sum, (channel, 0)) + clipped)
            store(
                tile.sample_count,
                (channel, 0),
                load(tile.sample_count, (channel, 0)) + (magnitude == magnitude),
            )
    calibration.period_row_count += 1
    if calibration.period_row_count >= calibration.period_length:
        _close_period(stream, work)

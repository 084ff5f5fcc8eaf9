"""Estimates a daily or weekly baseline from the time buckets of past days.

A bucket's baseline is its median over comparable days: all days, weekdays and weekends, or the same day of
the week. Each series takes the grouping with the least leave-one-out error, and has a season only if that is
clearly less than the error of a constant.

The kernels take one series as [day, bucket], padded with NaN to a multiple of LANES buckets.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdet.numerics.array_types import Float64Array, Int64Array
from streamdet.numerics.jit import jit
from streamdet.numerics.lane_sort import insert_sorted
from streamdet.numerics.simd import (
    LANES,
    Vector,
    is_any,
    load,
    maximum,
    minimum,
    reduce_max,
    reduce_sum,
    splat,
    sqrt,
    store,
    where,
)
from streamdet.numerics.statistics import select_kth_smallest

HISTORY_DAYS = 22  # three weeks, and the current day
DAYS_PER_WEEK = 7
MIN_HISTORY_DAYS = 1.5
MAX_ERROR_RATIO = 0.6  # of a season's error to a constant's
SCALE_CLIP_QUANTILE = 0.98
MEAN_DEVIATION_TO_SIGMA = 1.25
HALF_RANGE_TO_SIGMA = 1 / 1.3
MIN_RELATIVE_SCALE = 0.4  # of the mean error; the scale is otherwise linear in the baseline
MIN_AMPLITUDE_SHARE = 0.05

# By grouping: each weekday's group, from Monday; the number of latest values in a median;
# and the factor by which it must be better than DAILY.
DAILY, WEEKEND, WEEKLY = range(3)
WEEKDAY_GROUPS = np.array([[0, 0, 0, 0, 0, 0, 0], [0, 0, 0, 0, 0, 1, 1], [0, 1, 2, 3, 4, 5, 6]])
DEPTHS = (7, 6, 3)
ERROR_PENALTIES = (1.0, 1.1, 1.25)
GROUPING_COUNT = len(DEPTHS)


class SeasonalBaseline(NamedTuple):
    mean: Float64Array  # [weekday, bucket, series]; NaN where there is none
    standard_deviation: Float64Array  # of one row
    period_days: Int64Array  # per series: 0 for no season, else 1 or 7


@jit(allocates=False, inline=True)
def _select_rank(ordered: Float64Array, depth: int, rank: Vector) -> Vector:
    """Return `ordered[floor(rank)]` in each lane."""
    selected = load(ordered, (0,))
    for index in range(1, depth):
        selected = where(rank < index, selected, load(ordered, (index * LANES,)))
    return selected


@jit(allocates=False, python_callable=False)
def _write_medians(
    values: Float64Array,
    weekdays: Int64Array,
    grouping: int,
    ordered: Float64Array,
    medians: Float64Array,
    errors: Float64Array,
) -> None:
    """Write `medians[group, bucket]` and the absolute leave-one-out `errors[day, bucket]` of `grouping`.

    Both are NaN without two values. `ordered` is scratch.
    """
    groups = WEEKDAY_GROUPS[grouping]
    depth = DEPTHS[grouping]
    for group in range(groups[-1] + 1):
        for bucket in range(0, values.shape[1], LANES):
            for rank in range(depth):
                store(ordered, (rank * LANES,), np.inf)
            count = splat(0.0)
            for day in range(len(values)):
                if groups[weekdays[day]] == group:
                    value = where(count < depth, load(values, (day, bucket)), np.nan)
                    store(errors, (day, bucket), value)
                    is_used = value == value
                    count += is_used
                    if is_any(is_used):
                        insert_sorted(ordered, depth, where(is_used, value, np.inf))
            below = _select_rank(ordered, depth, count * 0.5 - 1)
            low = _select_rank(ordered, depth, count * 0.5 - 0.5)
            high = _select_rank(ordered, depth, count * 0.5)
            above = _select_rank(ordered, depth, count * 0.5 + 0.5)
            store(medians, (group, bucket), where(count > 1, (low + high) * 0.5, np.nan))
            for day in range(len(values)):
                if groups[weekdays[day]] == group:
                    # Leaving out a value shifts the ranks of those above it.
                    value = load(errors, (day, bucket))
                    others = where(value <= below, high, below) + where(value <= low, above, low)
                    store(errors, (day, bucket), where(count > 1, abs(value - others * 0.5), np.nan))


@jit(allocates=False, python_callable=False)
def _compute_quantile(values: Float64Array, quantile: float, scratch: Float64Array) -> float:
    """Return the quantile of a matrix, rounded up to a value and ignoring NaN; 0 without a value."""
    count = 0
    for row in range(values.shape[0]):
        for column in range(values.shape[1]):
            scratch[count] = values[row, column]
            count += values[row, column] == values[row, column]
    return select_kth_smallest(scratch[:count], int(quantile * count) + 1, scratch[0]) if count else 0.0


@jit(allocates=False, python_callable=False)
def _compute_error_limit(errors: Float64Array, scratch: Float64Array) -> float:
    """Return SCALE_CLIP_QUANTILE of `errors`, or the largest error that two days reach if that is less."""
    largest = second_largest = 0.0
    for day in range(errors.shape[0]):
        peaks = splat(0.0)
        for bucket in range(0, errors.shape[1], LANES):
            peaks = maximum(peaks, load(errors, (day, bucket)))
        second_largest = max(second_largest, min(largest, reduce_max(peaks)))
        largest = max(largest, reduce_max(peaks))
    return min(_compute_quantile(errors, SCALE_CLIP_QUANTILE, scratch), second_largest)


@jit(allocates=False, python_callable=False)
def _compute_loss(errors: Float64Array, daily_errors: Float64Array, limit: float) -> float:
    """Return the mean of `errors`, clipped to `limit`, over the cells of `daily_errors`, which fill gaps."""
    total = count = splat(0.0)
    for day in range(errors.shape[0]):
        for bucket in range(0, errors.shape[1], LANES):
            error = load(errors, (day, bucket))
            daily_error = load(daily_errors, (day, bucket))
            is_used = daily_error == daily_error
            total += where(is_used, minimum(where(error == error, error, daily_error), limit), 0.0)
            count += is_used
    return reduce_sum(total) / reduce_sum(count)


@jit(allocates=False, python_callable=False)
def _regress_errors(
    errors: Float64Array, weekdays: Int64Array, grouping: int, medians: Float64Array, limit: float
) -> tuple[float, float, float]:
    """Return the mean level, the mean error and the slope of `errors`, clipped to `limit`, on `medians`."""
    count = level_sum = error_sum = square_sum = product_sum = splat(0.0)
    for day in range(errors.shape[0]):
        for bucket in range(0, errors.shape[1], LANES):
            error = load(errors, (day, bucket))
            is_used = error == error
            error = where(is_used, minimum(error, limit), 0.0)
            level = where(is_used, load(medians, (WEEKDAY_GROUPS[grouping, weekdays[day]], bucket)), 0.0)
            count += is_used
            level_sum += level
            error_sum += error
            square_sum += level * level
            product_sum += level * error
    mean_level = reduce_sum(level_sum) / reduce_sum(count)
    mean_error = reduce_sum(error_sum) / reduce_sum(count)
    scatter = reduce_sum(square_sum - mean_level * level_sum)
    slope = reduce_sum(product_sum - mean_error * level_sum) / scatter if scatter > 0 else 0.0
    return mean_level, mean_error, slope


@jit(allocates=False, python_callable=False)
def _find_known_groups(means: Float64Array, daily_errors: Float64Array, weekdays: Int64Array) -> int:
    """Return a bit for each WEEKEND group that has two well-filled days; 0 if the history is too short."""
    filled_bucket_count = 0.0
    used_count = 0.0
    for bucket in range(0, means.shape[1], LANES):
        is_filled = is_used = splat(0.0)
        for day in range(len(means)):
            is_filled += load(means, (day, bucket)) < np.inf
            is_used += load(daily_errors, (day, bucket)) < np.inf
        filled_bucket_count += reduce_sum(is_filled > 0)
        used_count += reduce_sum(is_used)
    seen_groups = known_groups = 0
    for day in range(len(means) if used_count >= MIN_HISTORY_DAYS * filled_bucket_count else 0):
        is_filled = splat(0.0)
        for bucket in range(0, means.shape[1], LANES):
            is_filled += load(means, (day, bucket)) < np.inf
        if 2 * reduce_sum(is_filled) > filled_bucket_count:
            group_bit = 1 << WEEKDAY_GROUPS[WEEKEND, weekdays[day]]
            known_groups |= seen_groups & group_bit
            seen_groups |= group_bit
    return known_groups


@jit(allocates=False, nogil=False)
def _fit_series(
    history: Float64Array,
    weekdays: Int64Array,
    medians: Float64Array,
    errors: Float64Array,
    scratch: Float64Array,
    baseline: Float64Array,
) -> int:
    """Return the period in days, or 0.

    Args:
        history: The means and the half ranges.
        medians: Scratch, [grouping, group, bucket].
        errors: Scratch, [grouping or constant, day, bucket].
        baseline: Receives the means and the standard deviations by weekday, if there is a season.
    """
    means = history[0]
    half_ranges = history[1]
    bucket_count = means.shape[1]
    for grouping in range(GROUPING_COUNT):
        _write_medians(means, weekdays, grouping, scratch, medians[grouping], errors[grouping])
    center = _compute_quantile(medians[DAILY][:1], 0.5, scratch)
    # Errors are clipped to the largest swing of a baseline, so that one faulty day cannot hide a season.
    swings = splat(0.0)
    for bucket in range(0, bucket_count, LANES):
        for grouping, group in ((DAILY, 0), (WEEKEND, 0), (WEEKEND, 1)):
            swings = maximum(swings, abs(load(medians, (grouping, group, bucket)) - center))
        for day in range(len(means)):
            value = load(means, (day, bucket))
            store(errors, (GROUPING_COUNT, day, bucket), abs(value - center))
            # Groupings are compared on older weekends too, since an incident may have hidden the latest.
            error = load(errors, (DAILY, day, bucket))
            is_older = ~(error == error) & (load(errors, (WEEKEND, day, bucket)) < np.inf)
            older_error = abs(value - load(medians, (DAILY, 0, bucket)))
            store(errors, (DAILY, day, bucket), where(is_older, older_error, error))
    amplitude = reduce_max(swings)
    noise = _compute_quantile(half_ranges[: DEPTHS[DAILY]], 0.5, scratch) / 3
    best_loss = MAX_ERROR_RATIO * (_compute_loss(errors[GROUPING_COUNT], errors[DAILY], amplitude) + noise)
    best = -1
    for grouping in range(GROUPING_COUNT):
        loss = ERROR_PENALTIES[grouping] * (_compute_loss(errors[grouping], errors[DAILY], amplitude) + noise)
        if loss < best_loss:
            best_loss = loss
            best = grouping
    known_groups = _find_known_groups(means, errors[DAILY], weekdays)
    if best < 0 or not known_groups:
        return 0

    # Noise grows with the level, and a row also varies within its bucket.
    limit = _compute_error_limit(errors[best], scratch)
    mean_level, mean_error, slope = _regress_errors(errors[best], weekdays, best, medians[best], limit)
    median_errors = medians[best - 1]  # The other groupings are no longer needed.
    median_ranges = medians[best - 2]
    _write_medians(errors[best], weekdays, best, scratch, median_errors, errors[GROUPING_COUNT])
    _write_medians(half_ranges, weekdays, best, scratch, median_ranges, errors[GROUPING_COUNT])
    for weekday in range(DAYS_PER_WEEK):
        # Until two weekend days have been seen, weekdays say nothing about them, and vice versa.
        is_known = known_groups >> WEEKDAY_GROUPS[WEEKEND, weekday] & 1
        for bucket in range(0, bucket_count if is_known else 0, LANES):
            index = (WEEKDAY_GROUPS[best, weekday], bucket)
            mean = load(medians[best], index)
            error = maximum(mean_error + slope * (mean - mean_level), MIN_RELATIVE_SCALE * mean_error)
            between_days = maximum(MEAN_DEVIATION_TO_SIGMA * error, load(median_errors, index))
            within_bucket = HALF_RANGE_TO_SIGMA * load(median_ranges, index)
            deviation = sqrt(between_days * between_days + within_bucket * within_bucket)
            store(baseline, (0, weekday, bucket), mean)
            store(baseline, (1, weekday, bucket), maximum(deviation, MIN_AMPLITUDE_SHARE * amplitude))
    return 1 if best == DAILY else DAYS_PER_WEEK


def fit_seasonal_baseline(
    means: NDArray[np.floating], half_ranges: NDArray[np.floating], weekdays: Int64Array
) -> SeasonalBaseline:
    """Fit each series separately.

    Args:
        means: [day, bucket, series], the latest day first. A bucket that was not learnt is not finite.
        half_ranges: Half the range of the rows in each bucket.
        weekdays: Of each day; 0 is Monday.
    """
    day_count, bucket_count, series_count = means.shape
    width = -(-bucket_count // LANES) * LANES
    history = np.full((series_count, 2, day_count, width), np.nan)
    history[:, 0, :, :bucket_count] = means.transpose(2, 0, 1)
    history[:, 1, :, :bucket_count] = half_ranges.transpose(2, 0, 1)
    np.copyto(history, np.nan, where=~np.isfinite(history).all(axis=1, keepdims=True))
    medians = np.empty((GROUPING_COUNT, DAYS_PER_WEEK, width))
    errors = np.empty((GROUPING_COUNT + 1, day_count, width))
    scratch = np.empty(max(day_count, *DEPTHS) * width + 1)
    baselines = np.full((series_count, 2, DAYS_PER_WEEK, width), np.nan)
    period_days = [
        _fit_series(history[series], weekdays, medians, errors, scratch, baselines[series])
        for series in range(series_count)
    ]
    mean, standard_deviation = baselines[..., :bucket_count].transpose(1, 2, 3, 0)
    return SeasonalBaseline(mean, standard_deviation, np.array(period_days))

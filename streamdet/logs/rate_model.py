"""Scores the event counts of a bucket against each template's rate.

Templates appear and disappear. Each field of the row therefore holds the largest residual of its kind, or 0
if that is insignificant, so the row's width is independent of the templates.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdet.logs.levels import ERROR, INFO
from streamdet.logs.recurrence import EPISODE_RESIDUAL, ROUTINE_RESIDUAL, discount_routine
from streamdet.logs.series import (
    Series,
    accept_series,
    learn_count,
    reset_series,
    update_deficit,
    update_rise,
)
from streamdet.numerics.jit import jit

LOG_FIELDS = ("volume", "burst", "silence", "new message", "new error")
VOLUME, BURST, SILENCE, NEW_MESSAGE, NEW_ERROR = range(5)
RISE, DEFICIT = range(2)  # the second index of the episode table

TOTAL_SERIES = 0  # The series of the template in slot i has index i + 1.
# The series with the largest residual of one field in one bucket.
REPORT_DTYPE = np.dtype([("residual", "f8"), ("series_index", "i8"), ("count", "f8"), ("expected", "f8")])

RecordArray = NDArray[np.void]
Report = Any  # one record of REPORT_DTYPE, whose fields numba exposes as attributes

MIN_REPORTED_RESIDUAL = 5.0
MAX_DEFICIT_RESIDUAL = 15.0  # A deficit's residual grows with its duration, which would escalate without end.
NOVELTY_RESIDUAL = 10.0
MAX_LOAD_FACTOR = 2.0  # A larger rise is a burst even if all templates share it.
# Durations in buckets:
MIN_RATE_AGE = 30
NEW_ERROR_HOLD = 8  # A new error is reported for this long, so that one line opens an incident.
MIN_ACTIVE_DURATION = 180  # before a template's silence is reported
ACCEPTANCE_DURATION = 360
MAX_OUTAGE_ACCEPTANCE_DURATION = 8640  # An outage is accepted after an eighth of the log's age, up to this.
REVERSION_DURATION = 8640
PROBATION_DURATION = 60_480  # A later release may retire a new message within this time.
RELEASE_DURATION = 60  # between the messages that one release adds and those that it retires


class BucketContext(NamedTuple):
    """The inputs of `score_buckets` besides the counts, as of the first bucket."""

    time: float
    bucket_seconds: int
    bucket_number: int
    is_learning: bool
    is_auto_accepting: bool
    routine_release_end: int  # the bucket number until which releases are routine
    last_release_bucket: int
    # The range of the seasonal baseline of the total count around this time; NaN without a season.
    seasonal_minimum: float
    seasonal_maximum: float


class _Bucket(NamedTuple):
    context: BucketContext
    time: float
    release_age: float  # buckets since the last new INFO template; NaN unless releases are routine


@jit()
def score_buckets(table: Any, episodes: Any, context: BucketContext, reports: Any) -> bool:
    """Score and learn the open bucket and the empty ones after it. Return whether anything is reported.

    `table` is indexed by series, `episodes` by series and direction, `reports` by bucket and field.
    """
    is_reported = False
    for offset in range(len(reports)):
        number = context.bucket_number + offset
        release_age = (
            number - context.last_release_bucket if number < context.routine_release_end else math.nan
        )
        bucket = _Bucket(context, context.time + offset * context.bucket_seconds, release_age)
        _score_bucket(table, episodes, bucket, reports[offset])
        for report in reports[offset]:
            is_reported |= report.residual > 0
    return is_reported


@jit(allocates=False, python_callable=False)
def _score_bucket(table: Any, episodes: Any, bucket: _Bucket, reports: Any) -> None:
    total = table[TOTAL_SERIES]
    total.count = 0.0
    rate_sum = 0.0
    for series in table[1:]:
        total.count += series.count
        rate_sum += series.rate
    volume = reports[VOLUME]
    total_rise, total_deficit = _score_volume(total, episodes[TOTAL_SERIES], bucket, volume)
    is_outage = total_deficit > EPISODE_RESIDUAL
    has_stopped = is_outage and total.count == 0

    # The templates' rates lag behind the season as the total's does, and are frozen during an outage.
    min_season_factor = max_season_factor = 1.0
    if total.rate > 0 and not math.isnan(bucket.context.seasonal_minimum):
        min_season_factor = min(bucket.context.seasonal_minimum / total.rate, 1.0)
        max_season_factor = max(bucket.context.seasonal_maximum / total.rate, 1.0)
    for index in range(1, len(table)):
        series = table[index]
        may_be_release = series.level == INFO and not math.isnan(bucket.release_age)
        _score_novelty(series, index, reports, may_be_release and series.count < 3 * total.rate + 10)
        residual = 0.0
        if series.age >= MIN_RATE_AGE and not has_stopped:
            # A change that all other templates share is reported once, as volume.
            load = (total.count - series.count + 1) / (max(rate_sum - series.rate, 0.0) + 1)
            lower_rate, upper_rate = _get_normal_rates(series, bucket)
            lower_rate *= min(load, min_season_factor)
            upper_rate *= max(min(load, MAX_LOAD_FACTOR), max_season_factor)
            residual = _score_template(
                series, episodes[index], index, lower_rate, upper_rate, bucket, reports
            )
        # A change in volume is attributed to a template that accounts for much of it.
        share = (series.count - series.rate) / (total.count - total.rate)
        if volume.residual and total.count and share > (0.25 if residual > ROUTINE_RESIDUAL else 0.9):
            volume.series_index = index
            volume.count = series.count
            volume.expected = series.rate
        if not is_outage:
            _update_series(series, episodes[index], residual, ACCEPTANCE_DURATION, bucket)
        series.count = 0.0
        series.probation_remaining = max(series.probation_remaining - 1, 0)

    if has_stopped:
        return
    max_duration = ACCEPTANCE_DURATION
    if is_outage:
        max_duration = min(
            max(bucket.context.bucket_number // 8, max_duration), MAX_OUTAGE_ACCEPTANCE_DURATION
        )
    _update_series(total, episodes[TOTAL_SERIES], max(total_rise, total_deficit), max_duration, bucket)
    if is_outage and total.age == 0:
        for series in table[1:]:
            accept_series(series, bucket.time)


@jit(allocates=False, python_callable=False)
def _score_volume(total: Series, episodes: Any, bucket: _Bucket, report: Report) -> tuple[float, float]:
    """Return the residuals of a rise and of a deficit in the total count."""
    context = bucket.context
    is_similar_volume = total.rate / 4 < total.count < 4 * total.rate + 10
    if bucket.release_age < RELEASE_DURATION and is_similar_volume and context.is_learning:
        total.age = min(total.age, MIN_RATE_AGE // 2)  # A release may change the volume.
    if total.age < MIN_RATE_AGE:
        return 0.0, 0.0
    lower_rate, upper_rate = _get_normal_rates(total, bucket)
    if not math.isnan(context.seasonal_minimum):
        lower_rate = context.seasonal_minimum
        upper_rate = max(upper_rate, context.seasonal_maximum)
    rise = update_rise(total, upper_rate)
    deficit = _discount(episodes[DEFICIT], update_deficit(total, lower_rate), bucket)
    _report(report, _discount(episodes[RISE], rise, bucket), TOTAL_SERIES, total.count, upper_rate)
    _report_deficit(report, deficit, TOTAL_SERIES, total)
    return rise, deficit


@jit(allocates=False, python_callable=False)
def _score_template(
    series: Series,
    episodes: Any,
    index: int,
    lower_rate: float,
    upper_rate: float,
    bucket: _Bucket,
    reports: Any,
) -> float:
    """Report a burst or a silence, and return the larger residual."""
    rise = update_rise(series, upper_rate)
    _report(reports[BURST], _discount(episodes[RISE], rise, bucket), index, series.count, series.rate)
    deficit = _discount(episodes[DEFICIT], update_deficit(series, lower_rate), bucket)

    is_learning = bucket.context.is_learning
    is_near_release = bucket.release_age < series.deficit_duration + RELEASE_DURATION
    if series.active_duration - series.deficit_duration < MIN_ACTIVE_DURATION:
        if deficit > MIN_REPORTED_RESIDUAL + 1 and is_learning:
            reset_series(series)  # The template occurred in one cluster and is otherwise rare.
            series.age = MIN_ACTIVE_DURATION
    elif series.level != INFO or math.isnan(bucket.release_age):
        _report_deficit(reports[SILENCE], deficit, index, series)
    elif deficit > MIN_REPORTED_RESIDUAL and (series.probation_remaining or is_near_release) and is_learning:
        reset_series(series)  # A release has retired it,
        series.probation_remaining = PROBATION_DURATION  # but a rollback may restore it temporarily.
    elif series.deficit_duration > RELEASE_DURATION:
        _report_deficit(reports[SILENCE], deficit, index, series)
    return max(rise, deficit)


@jit(allocates=False, inline=True)
def _get_normal_rates(series: Series, bucket: _Bucket) -> tuple[float, float]:
    """Return the lowest and the highest normal rate. Reverting a recently accepted change is normal."""
    is_recent = bucket.time - series.acceptance_time < REVERSION_DURATION * bucket.context.bucket_seconds
    other_rate = series.rate_before_acceptance if series.acceptance_time and is_recent else series.rate
    return min(series.rate, other_rate), max(series.rate, other_rate)


@jit(allocates=False, inline=True)
def _discount(episode: Any, residual: float, bucket: _Bucket) -> float:
    context = bucket.context
    return discount_routine(episode, residual, bucket.time, context.bucket_seconds, context.is_auto_accepting)


@jit(allocates=False, python_callable=False)
def _score_novelty(series: Series, index: int, reports: Any, is_release: bool) -> None:
    is_error = series.level == ERROR
    if series.novelty_remaining > 0 and series.count > 0 and not is_release:
        series.novelty_hold_remaining = NEW_ERROR_HOLD if is_error else 1
    if series.novelty_hold_remaining > 0:
        report = reports[NEW_ERROR if is_error else NEW_MESSAGE]
        _report(report, NOVELTY_RESIDUAL + math.sqrt(series.count), index, series.count, 0.0)
    series.novelty_remaining = max(series.novelty_remaining - 1, 0)
    series.novelty_hold_remaining = max(series.novelty_hold_remaining - 1, 0)


@jit(allocates=False, inline=True)
def _report(report: Report, residual: float, index: int, count: float, expected: float) -> None:
    if residual > max(report.residual, MIN_REPORTED_RESIDUAL):
        report.residual = residual
        report.series_index = index
        report.count = count
        report.expected = expected


@jit(allocates=False, inline=True)
def _report_deficit(report: Report, residual: float, index: int, series: Series) -> None:
    expected = series.deficit_expected / max(series.deficit_duration, 1)
    if series.count < expected:
        _report(report, min(residual, MAX_DEFICIT_RESIDUAL), index, series.count, expected)


@jit(allocates=False, python_callable=False)
def _update_series(
    series: Series, episodes: Any, residual: float, max_duration: int, bucket: _Bucket
) -> None:
    """Learn a normal bucket. Accept a series that has been anomalous for `max_duration` buckets."""
    is_normal = residual <= EPISODE_RESIDUAL
    series.active_duration += series.active_duration > 0 or (series.count > 0 and is_normal)
    if is_normal:
        series.anomalous_duration = max(series.anomalous_duration - 1, 0)
        if bucket.context.is_learning and (series.age or series.count):
            learn_count(series)
    elif series.anomalous_duration < max_duration:
        series.anomalous_duration += 1
    elif bucket.context.is_auto_accepting and not episodes[RISE].is_marked_fault:
        accept_series(series, bucket.time)


@jit()
def accept_rates(table: Any) -> bool:
    """Relearn each anomalous series, and clear all novelty. Return whether an outage was accepted."""
    min_deviance = EPISODE_RESIDUAL**2
    is_outage = table[TOTAL_SERIES].deficit_deviance > min_deviance
    for series in table:
        series.novelty_remaining = series.novelty_hold_remaining = 0.0
        if is_outage or series.anomalous_duration or series.deficit_deviance > min_deviance:
            reset_series(series)
    return bool(is_outage)

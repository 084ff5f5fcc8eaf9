"""Decides whether an incident that has ended is routine behaviour rather than a fault.

It is if similar incidents come on a schedule, on most days, or for a real share of the time. A fault that
recurs irregularly meets none of these conditions.
"""

from bisect import bisect_right
from itertools import compress
from statistics import median

from msgspec import Struct

from streamdet.detection.adaptive.patterns import Peak, Signature
from streamdet.timestamps.durations import SECONDS_PER_DAY

REMEMBERED_COUNT = 64
MIN_OCCURRENCES = 3
# Incidents are similar if one's leading statistic has this share of the other's largest. A schedule is itself
# evidence of a common cause, so it needs less.
PROMINENCE = 0.7
SCHEDULED_PROMINENCE = 0.5
# By period in seconds, how many consecutive occurrences make a schedule.
SCHEDULES = {
    **dict.fromkeys((60 * minutes for minutes in (5, 10, 15, 20, 30, 60, 120, 180, 240, 360, 480, 720)), 5),
    SECONDS_PER_DAY: 3,
    7 * SECONDS_PER_DAY: 3,
}
SCHEDULE_TOLERANCE = 0.03  # of the period, and at most MAX_SCHEDULE_TOLERANCE_SECONDS
MAX_SCHEDULE_TOLERANCE_SECONDS = 3900  # allows for a clock change
MIN_ACTIVE_DAYS = 5  # of the last seven
MIN_TIME_SHARE = 0.15
MIN_MODE_ROWS = 100  # An incident with fewer flags is a pattern, and one with more is a mode.
# One with fewer can hold a share of the time if it lasts this long. Its length is less certain.
MIN_SLOW_SECONDS = 4 * 3600
MIN_SLOW_TIME_SHARE = 0.25
# A larger score of a value that the window has never held is a sentinel or an overload code.
MAX_ROUTINE_SCORE = 35.0


class Occurrence(Struct, array_like=True):
    onset: Peak
    first_row: int
    flag_count: int
    first_time: float | None
    is_implausible: bool


def is_routine(
    occurrences: list[Occurrence], signature: Signature, elapsed_seconds: float, min_span_seconds: float
) -> bool:
    """Judge the last of `occurrences`, which are in order.

    Args:
        signature: Of the last one.
        elapsed_seconds: The age of the stream.
        min_span_seconds: The least time that occurrences with times must span to count as a share of it.
    """
    related = _select_similar(occurrences, signature, SCHEDULED_PROMINENCE)
    if _is_scheduled(_list_times(related)):
        return True
    similar = _select_similar(related, signature, PROMINENCE)
    if len(similar) < MIN_OCCURRENCES:
        return False
    times = _list_times(similar)
    is_long_enough = not times or times[-1] - times[0] >= min_span_seconds
    if is_long_enough and _holds_time_share(similar):
        return True
    return not similar[-1].is_implausible and _comes_on_most_days(times, elapsed_seconds)


def _select_similar(
    occurrences: list[Occurrence], signature: Signature, prominence: float
) -> list[Occurrence]:
    onsets = [occurrence.onset for occurrence in occurrences]
    return list(compress(occurrences, signature.match_onsets(onsets, prominence)))


def _list_times(occurrences: list[Occurrence]) -> list[float]:
    return [occurrence.first_time for occurrence in occurrences if occurrence.first_time is not None]


def _holds_time_share(similar: list[Occurrence]) -> bool:
    latest = similar[-MIN_OCCURRENCES:]
    typical_length = median(occurrence.flag_count for occurrence in latest)
    mean_spacing = (latest[-1].first_row - latest[0].first_row) / (len(latest) - 1)
    times = _list_times(latest)
    row_seconds = (times[-1] - times[0]) / (latest[-1].first_row - latest[0].first_row) if times else 0.0
    share = typical_length / mean_spacing
    if typical_length >= MIN_MODE_ROWS:
        return share >= MIN_TIME_SHARE
    return share >= MIN_SLOW_TIME_SHARE and typical_length * row_seconds >= MIN_SLOW_SECONDS


def _is_scheduled(times: list[float]) -> bool:
    ages = sorted(times[-1] - time for time in times)
    for period, count in SCHEDULES.items():
        tolerance = min(SCHEDULE_TOLERANCE * period, MAX_SCHEDULE_TOLERANCE_SECONDS)
        # Frequent irregular occurrences would hit the scheduled times by chance.
        is_sparse = bisect_right(ages, (count - 1) * period + tolerance) <= 2 * count
        if is_sparse and all(
            any(abs(age - cycle * period) <= tolerance for age in ages) for cycle in range(count)
        ):
            return True
    return False


def _comes_on_most_days(times: list[float], elapsed_seconds: float) -> bool:
    """A stream that is younger than MIN_ACTIVE_DAYS days must have had one on each of its days."""
    ages = [(times[-1] - time) / SECONDS_PER_DAY for time in times]
    active_days = {round(age) for age in ages if 0 <= age < 6.5}
    required_count = min(max(elapsed_seconds / SECONDS_PER_DAY, MIN_OCCURRENCES + 1), MIN_ACTIVE_DAYS)
    return len(active_days) >= required_count

"""Date rules shared by the parsers of table columns and log lines."""

from collections.abc import Sequence

from streamdet.errors import AmbiguousValueError
from streamdet.timestamps.durations import SECONDS_PER_DAY

DEFAULT_NOW = 978_220_800.0  # 2000-12-31, for callers with no clock. In a leap year, every date is valid.
MONTH_NAMES = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]


def parse_month(text: str) -> int:
    """Return the number of a month given as digits or as an English name, or 0 for another word."""
    if text.isdigit():
        return int(text)
    abbreviation = text[:3].lower()
    return MONTH_NAMES.index(abbreviation) + 1 if abbreviation in MONTH_NAMES else 0


def expand_year(year: int) -> int:
    """Map a two-digit year to 1970-2069."""
    return year if year >= 100 else year + (2000 if year < 70 else 1900)


def select_nearest_time(candidates: Sequence[float], previous_time: float | None, now: float) -> float:
    """Resolve an incomplete timestamp, such as one without a year, to one of its `candidates`.

    The result is the candidate nearest to `previous_time`. The first timestamp of an input has none; it is
    the candidate nearest to `now` that is less than a day in the future.
    """
    if previous_time is not None:
        return min(candidates, key=lambda time: abs(time - previous_time))
    return min(candidates, key=lambda time: (time >= now + SECONDS_PER_DAY, abs(time - now)))


def create_date_order_error(text: str) -> AmbiguousValueError:
    return AmbiguousValueError(f"{text!r} may have the day or the month first", "--date-order")

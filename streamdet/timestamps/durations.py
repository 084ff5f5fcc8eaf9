"""Parsing and formatting of durations such as "1h30m"."""

import math
import re
from functools import lru_cache

SECONDS_PER_DAY = 86_400
_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": SECONDS_PER_DAY, "w": 7 * SECONDS_PER_DAY}
_TERM_PATTERN = r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d|w) ?"


@lru_cache(maxsize=256)
def parse_duration(duration: str) -> float:
    """Return `duration` in seconds.

    >>> parse_duration("1h30m"), parse_duration("never")
    (5400.0, inf)
    """
    if duration.lower() in ("never", "off"):
        return math.inf
    if not re.fullmatch(f"({_TERM_PATTERN})+", duration):
        raise ValueError(f'{duration!r} is not a duration such as "90s", "2h", "30d" or "never"')
    return sum(float(count) * _SECONDS_PER_UNIT[unit] for count, unit in re.findall(_TERM_PATTERN, duration))


def format_duration(seconds: float) -> str:
    """Format `seconds` to three significant digits.

    >>> format_duration(0.02), format_duration(90), format_duration(7200)
    ('20ms', '90s', '2h')
    """
    for unit, min_count in (("d", 2), ("h", 2), ("m", 2), ("s", 1)):
        if (count := seconds / _SECONDS_PER_UNIT[unit]) >= min_count:
            return f"{count:.3g}{unit}"
    return f"{1000 * seconds:.3g}ms"

"""Time zones, UTC offsets and zone abbreviations."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo, available_timezones

from streamdet.errors import AmbiguousValueError

_ABBREVIATIONS_BY_HOURS = {
    -10: "HST", -9: "AKST", -8: "PST AKDT", -7: "PDT MST", -6: "MDT", -5: "EST CDT", -4: "EDT",
    -3.5: "NST", -3: "ADT BRT", -2.5: "NDT", 0: "Z UTC GMT WET", 1: "CET MEZ BST WEST WAT",
    2: "CEST MESZ EET SAST", 3: "EEST MSK IDT EAT", 5: "PKT", 7: "WIB", 8: "HKT SGT AWST", 9: "JST KST",
    9.5: "ACST", 10: "AEST", 10.5: "ACDT", 11: "AEDT", 12: "NZST", 13: "NZDT",
}  # fmt: skip
_OFFSET_HOURS = {name: hours for hours, names in _ABBREVIATIONS_BY_HOURS.items() for name in names.split()}
_AMBIGUOUS_ABBREVIATIONS = ["CST", "IST", "AST"]  # CST is used in Chicago, Havana and Shanghai.
ABBREVIATION_PATTERN = "|".join(name for name in [*_OFFSET_HOURS, *_AMBIGUOUS_ABBREVIATIONS] if name != "Z")
_NUMERIC_OFFSET = re.compile(r"(?:UTC|GMT)? ?([-+])([01]?\d)(?::?([0-5]\d))?(?!\d)")
_ZONE_NAME_PATTERN = r"(?:Africa|America|Asia|Atlantic|Australia|Europe|Indian|Pacific|US)(?:/[\w-]+)+"


@lru_cache(maxsize=64)
def load_timezone(name: str | None) -> tzinfo:
    """Return the zone for an IANA name or a fixed offset such as "+05:30". None is UTC."""
    if name is None:
        return UTC
    if match := _NUMERIC_OFFSET.fullmatch(name):
        return _create_fixed_zone(match)
    try:
        return ZoneInfo(name)
    except LookupError, ValueError, OSError:
        raise ValueError(f"unknown timezone {name!r:.60}; expected a name such as 'Europe/Berlin'") from None


def validate_timezone(name: str | None) -> None:
    load_timezone(name)


def _create_fixed_zone(offset_match: re.Match[str]) -> timezone:
    sign, hours, minutes = offset_match.groups("0")
    return timezone(timedelta(hours=int(sign + hours), minutes=int(sign + minutes)))


def parse_zone_suffix(suffix: str, default_zone: str | None) -> timezone | None:
    """Return the fixed offset for the suffix of a timestamp, or None if the time is local.

    An abbreviation that `default_zone` uses has that zone's meaning. Raises AmbiguousValueError for an
    ambiguous or unknown abbreviation if there is no `default_zone`.
    """
    suffix = suffix.strip().upper()
    if not suffix:
        return None
    if match := _NUMERIC_OFFSET.match(suffix):
        return _create_fixed_zone(match)
    for month in (1, 7):
        local_time = datetime(2025, month, 1, tzinfo=load_timezone(default_zone))
        if local_time.tzname() == suffix:
            return timezone(local_time.utcoffset() or timedelta())
    if suffix in _OFFSET_HOURS:
        return timezone(timedelta(hours=_OFFSET_HOURS[suffix]))
    if default_zone is None:
        raise AmbiguousValueError(f"the time zone {suffix!r} is ambiguous", "--timezone")
    return None


def find_header_timezone(header: str) -> str | None:
    """Return the zone that header text states, as an argument for `load_timezone`.

    >>> find_header_timezone("Date Time, GMT-08:00"), find_header_timezone("(Eastern Daylight Time)(240)")
    ('GMT-08:00', 'UTC-04:00')
    """
    if match := re.search(_ZONE_NAME_PATTERN, header):
        return match[0] if match[0] in available_timezones() else None
    if match := re.search(rf"(?=UTC|GMT|[-+]\d\d:\d\d){_NUMERIC_OFFSET.pattern}", header):
        return match[0]
    if match := re.search(r"\)\((-?\d{1,3})\)", header):  # A Windows bias: minutes from local time to UTC.
        return str(timezone(-timedelta(minutes=int(match[1]))))
    abbreviations = dict.fromkeys(re.findall(rf"(?<![A-Za-z])(?:{ABBREVIATION_PATTERN})\b", header))
    return str(parse_zone_suffix("/".join(abbreviations), default_zone=None)) if abbreviations else None

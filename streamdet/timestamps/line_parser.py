"""Parses the timestamp near the start of a log line."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from msgspec import Struct

from streamdet.errors import AmbiguousValueError
from streamdet.timestamps.calendar import (
    DEFAULT_NOW,
    MONTH_NAMES,
    create_date_order_error,
    expand_year,
    parse_month,
    select_nearest_time,
)
from streamdet.timestamps.durations import SECONDS_PER_DAY
from streamdet.timestamps.epoch import infer_epoch_unit
from streamdet.timestamps.zones import ABBREVIATION_PATTERN, load_timezone, parse_zone_suffix

SEARCH_LENGTH = 160  # A timestamp must end within this many characters.

_MONTH = rf"(?P<month>(?i:{'|'.join(MONTH_NAMES)}))[a-z]*"
_WEEKDAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?"
_CLOCK = r"(?P<hour>\d\d?):(?P<minute>\d\d?)):(?P<second>\d\d?)(?:[.,:]\d+)?"  # Closes the group `head`.
_OFFSET = r"Z|(?: ?(?:UTC|GMT)?[-+][01]\d:?[0-5]\d|[-+][01]\d)\b"
_ZONE = rf"(?:[ \u202f]?(?P<meridiem>[AP]M)\b)?(?P<zone>{_OFFSET}| (?:{ABBREVIATION_PATTERN})\b)?"
_PREFIX = r"(?:[^\s|]+[ |]+){0,4}?(?:<\d+>|[\[(\"]|\w+=\"?)?"


def _compile_format(date: str, year: str = "", prefix: str = _PREFIX, clock: str = _CLOCK) -> re.Pattern[str]:
    """The groups `head` and `tail` surround the seconds, so they are constant within a minute."""
    pattern = rf"(?P<prefix>{prefix})(?P<head>{date}{clock}(?P<tail>{_ZONE}{year})(?!\d)[\])\"]?"
    return re.compile(pattern, re.ASCII)


# Snapshots store an index into this list: do not reorder it.
_FORMATS = [
    # RFC 3339, log4j
    _compile_format(r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)(?:[T_]|,? +| - )"),
    # Access logs, Tomcat, Redis
    _compile_format(rf"{_WEEKDAY}(?P<day>\d\d?)[-/ ]{_MONTH}[-/ ](?P<year>\d{{4}})[: ]"),
    # java.util.logging, Cisco
    _compile_format(rf"{_WEEKDAY}{_MONTH} +(?P<day>\d\d?),? (?P<year>\d{{4}}),? "),
    # BSD syslog, ctime
    _compile_format(
        rf"{_WEEKDAY}{_MONTH} +(?P<day>\d\d?) ", year=r"(?:(?: [A-Z]{3,4})? (?P<year>(?:19|20)\d\d)\b)?"
    ),
    # Three numbers in any order
    _compile_format(r"(?P<part1>\d\d?)(?P<separator>[-/.])(?P<part2>\d\d?)[-/.](?P<part3>\d{4}|\d\d),? +"),
    _compile_format(r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)[-T ]", prefix=r"[\[IWEF]?"),
    # glog, logcat
    _compile_format(r"(?P<month>\d\d)[-./]?(?P<day>\d\d) ", prefix=r"[\[IWEF]?"),
    _compile_format(
        r"(?P<year>\d\d|\d{4})(?P<month>\d\d)(?P<day>\d\d)[T ]",
        prefix=r"\[?",
        clock=r"(?P<hour>\d\d)(?P<minute>\d\d))(?P<second>\d\d)(?:\.\d+)?",
    ),
    # Time of day only, Logback's default
    _compile_format("", prefix=r"\[?"),
    re.compile(
        r"(?P<prefix>(?:[-\d]\S* (?:\S+ ){0,3}?|\[|ts=|time=|type=\S+ msg=audit\()??)"
        r"(?P<epoch>[12]\d{9}(?:\d{3}){0,3})(?:\.\d+)?\b\]?",
        re.ASCII,
    ),
]
_EPOCH_FORMAT_INDEX = 9
_TIMESTAMP_PREFILTER = re.compile(r"[0-9](?::[0-9]{1,2}:[0-9]|[0-9]{5}(?:[0-9]{4}|[ T][0-9]{6}))")


def has_timestamp(line: str) -> bool:
    return any(pattern.match(line, 0, SEARCH_LENGTH) for pattern in _FORMATS)


class LogTimestampState(Struct):
    """The previous timestamp. It is stored in snapshots."""

    format_index: int = 0
    head: str = ""
    tail: str = ""
    minute_start: float | None = None  # The epoch seconds that `head` and `tail` denote.
    ambiguity_warning: str | None = None


class LogTimestampParser:
    """Resolves a missing year, date or date order by proximity to the previous timestamp."""

    def __init__(self, state: LogTimestampState, timezone: str | None, date_order: str | None) -> None:
        self._state = state
        self._timezone = timezone or None
        self._date_order = date_order

    def split_line(self, line: str, now: float | None) -> tuple[float | None, str, str]:
        """Return the time in whole epoch seconds, and the text before and after the timestamp."""
        state = self._state
        match = _FORMATS[state.format_index].match(line, 0, SEARCH_LENGTH) or self._detect_format(line)
        if match is None:
            return None, "", line
        if state.format_index == _EPOCH_FORMAT_INDEX:
            epoch_value = float(match["epoch"])
            return epoch_value // infer_epoch_unit(epoch_value), match["prefix"], line[match.end() :]
        prefix, head, second, tail = match.group("prefix", "head", "second", "tail")
        if head != state.head or tail != state.tail or state.minute_start is None:
            if (minute_start := self._resolve_minute(match.groupdict(""), now or DEFAULT_NOW)) is None:
                return None, "", line
            state.head = head
            state.tail = tail
            state.minute_start = minute_start
        return state.minute_start + int(second), prefix, line[match.end() :]

    def _detect_format(self, line: str) -> re.Match[str] | None:
        """Switch to the format that matches earliest in `line`."""
        if line[0] in " \t" or not _TIMESTAMP_PREFILTER.search(line, 0, SEARCH_LENGTH):
            return None
        matches = [match for pattern in _FORMATS if (match := pattern.match(line, 0, SEARCH_LENGTH))]
        if not matches:
            return None
        earliest_match = min(matches, key=lambda match: match.end("prefix"))
        self._state.format_index = _FORMATS.index(earliest_match.re)
        return earliest_match

    def _resolve_minute(self, groups: dict[str, str], now: float) -> float | None:
        hour = int(groups["hour"])
        if groups["meridiem"]:
            hour = hour % 12 + 12 * (groups["meridiem"] == "PM")
        try:
            zone = parse_zone_suffix(groups["zone"], self._timezone) or load_timezone(self._timezone)
        except AmbiguousValueError as error:
            self._state.ambiguity_warning = str(error)
            zone = UTC
        previous_time = self._state.minute_start
        reference_time = now if previous_time is None else previous_time
        candidates = []
        for date in self._list_candidate_dates(groups, datetime.fromtimestamp(reference_time, UTC)):
            with suppress(ValueError):
                if 1970 <= date[0] < 3000:
                    local_time = datetime(*date, hour, int(groups["minute"]), tzinfo=zone)
                    candidates += [local_time.timestamp(), local_time.replace(fold=1).timestamp()]
        if not candidates:
            return None
        minute_start = select_nearest_time(candidates, previous_time, now)
        if "part1" in groups and abs(minute_start - reference_time) > 7 * SECONDS_PER_DAY:
            plausible = [time for time in candidates if previous_time or time < now + SECONDS_PER_DAY]
            if any(abs(time - minute_start) > SECONDS_PER_DAY for time in plausible or candidates):
                self._state.ambiguity_warning = str(create_date_order_error(groups["head"]))
        return minute_start

    def _list_candidate_dates(
        self, groups: dict[str, str], reference: datetime
    ) -> list[tuple[int, int, int]]:
        """Return each (year, month, day) that the timestamp may denote."""
        if "part1" in groups:
            part1, part2, part3 = (int(groups[name]) for name in ("part1", "part2", "part3"))
            dates = {
                "ymd": (expand_year(part1), part2, part3),
                "dmy": (expand_year(part3), part2, part1),
                "mdy": (expand_year(part3), part1, part2),
            }
            if self._date_order or groups["separator"] == ".":
                return [dates[self._date_order or "dmy"]]
            fits_log4j = part3 < 100 and len(groups["part1"]) == 2 and part2 <= 12  # yy/MM/dd
            if fits_log4j and expand_year(part1) <= reference.year + 1:
                return [dates["ymd"]]
            return [dates["mdy"], dates["dmy"]]
        if "day" not in groups:
            return [(reference + timedelta(days=offset)).timetuple()[:3] for offset in (-1, 0, 1)]
        nearby_years = range(reference.year - 1, reference.year + 2)
        years = [expand_year(int(groups["year"]))] if groups.get("year") else nearby_years
        return [(year, parse_month(groups["month"]), int(groups["day"])) for year in years]

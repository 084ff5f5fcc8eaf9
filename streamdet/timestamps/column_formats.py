"""The timestamp formats of table cells. The patterns are valid for both `re` and polars."""

import re
from typing import Literal

import numpy as np
import polars as pl

from streamdet.numerics.array_types import Float64Array
from streamdet.timestamps.calendar import parse_month

type TimestampKind = Literal["datetime", "date", "clock"]

_DATE_PART = r"[0-9]{1,4}|[A-Za-z]{3,9}"
_DATE = (
    rf"(?:[A-Za-z]{{3,9}},? )??(?P<part1>{_DATE_PART})[-/. ]+(?P<part2>{_DATE_PART})"
    r"(?:[-/., ]+(?P<part3>[0-9]{1,4}))?"
)
_OFFSET = r"(?:UTC|GMT)? ?[-+][0-9]{1,2}(?::?[0-9]{2})?"
_CLOCK = (
    r"(?P<hour>[0-9]{1,3}):(?P<minute>[0-9]{1,2})(?::(?P<second>[0-9]{1,2}(?:[.,][0-9]+)?))?"
    r"\s*(?:(?P<meridiem>[AaPp])\.? ?[Mm]\.?)?\s*"
    rf"(?:(?P<zone>{_OFFSET}|[Zz]|[A-Z]{{3,4}}|[A-Z][a-z]+/\S+)(?: [A-Z]{{3,4}}| ?[(\[].*)?)?"
)
TIMESTAMP_PATTERN = rf"^\s*{_DATE}(?:[-Tt.,_@\s]+{_CLOCK})?\s*$"

# Rewrites of other formats to one that TIMESTAMP_PATTERN matches, applied in order.
_COMPACT_DATE = r"^\s*((?:19|20)\d\d)(0[1-9]|1[0-2])([0-2]\d|3[01])"
_REWRITES = {
    r'^="(.*)"$': r"\1",  # A formula that keeps a spreadsheet from reformatting the text
    r"^(.+:\d\d) - .+:\d\d.*$": r"\1",  # The start of an interval
    r"^((?:19|20)\d\d-[01]\d)$": r"\1-01",
    _COMPACT_DATE + r"[T_ ]?([01]\d|2[0-4])([0-5]\d)([0-5]\d(?:\.\d+)?(?:Z|[-+]\d+)?)$": r"\1-\2-\3 \4:\5:\6",
    _COMPACT_DATE + r"[T_ :]?([01]\d|2[0-4])([0-5]\d)$": r"\1-\2-\3 \4:\5",
    _COMPACT_DATE + r"([01]\d|2[0-4])$": r"\1-\2-\3 \4:00",
    _COMPACT_DATE + r"[T ](\d+[:.])": r"\1-\2-\3 \4",
    _COMPACT_DATE + "$": r"\1-\2-\3",
    r"^\w{3} (\w{3}) +(\d+) ([\d:.]+(?: [-+\w]+)*) (\d{4})$": r"\1 \2 \4 \3",  # ctime and date(1)
    r"^(\d+:[\d:.]+(?: [AP]M)?),? (\d+[-/.]\w+[-/.]\d+)$": r"\2 \1",  # Time of day first
    r" 00:00:00 (\d+:)": r" \1",  # A spreadsheet's date column joined with a time column
    r"(\d[-/.]\d+)[ T_-](\d\d?)[-.](\d\d)[-.](\d\d(?:\.\d+)?Z?)$": r"\1 \2:\3:\4",
    r"(/\d{4}):(\d\d:)": r"\1 \2",  # Access logs
    r"(:\d\d:\d\d):(\d{3})": r"\1.\2",
    r"(\d)(?:st|nd|rd|th)\b": r"\1",
    r"(\d+)年(\d+)月(\d+)日 ?": r"\1-\2-\3 ",
}
_COMPILED_REWRITES = [(re.compile(pattern), replacement) for pattern, replacement in _REWRITES.items()]
_match_timestamp = re.compile(TIMESTAMP_PATTERN).match
_match_clock = re.compile(rf"\s*{_CLOCK}\s*").fullmatch
_match_number = re.compile(r"\s*[-+]?(\d{0,7}([.,]\d*)?|\d{1,3}([. ]\d{3})+)\s*").fullmatch


def classify_timestamp(cell: str) -> TimestampKind | None:
    """Return None if `cell` is not a timestamp. "clock" is a time of day without a date."""
    if len(cell) > 100 or _match_number(cell):
        return None
    for pattern, replacement in _COMPILED_REWRITES:
        cell = pattern.sub(replacement, cell)
    if _match_clock(cell):
        return "clock"
    match = _match_timestamp(cell)
    if match is None or not all(
        part.isdigit() or parse_month(part) for part in match.group("part1", "part2")
    ):
        return None
    return "datetime" if match["hour"] else "date" if match["part3"] else None


def cast_numbers(column: pl.Series) -> Float64Array:
    """Cast a numeric time column, with either decimal mark. Other cells become NaN."""
    if column.dtype == pl.String:
        column = column.str.strip_chars().str.replace(",", ".", literal=True)
    elif not column.dtype.is_numeric():
        return np.full(len(column), np.nan)
    return column.cast(pl.Float64, strict=False).to_numpy()


def normalize_timestamps(cells: pl.Series, sample: list[str]) -> pl.Series:
    """Apply to `cells` the rewrites that change a cell of `sample`."""
    for pattern, replacement in _COMPILED_REWRITES:
        if any(map(pattern.search, sample)):
            sample = [pattern.sub(replacement, cell) for cell in sample]
            cells = cells.str.replace(pattern.pattern, replacement.replace("\\", "$"))
    return cells

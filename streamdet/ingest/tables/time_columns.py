"""Finds the columns of a table that hold the time."""

import re
from collections import Counter

import numpy as np
import polars as pl

from streamdet.numerics.array_types import Float64Array
from streamdet.timestamps.column_formats import cast_numbers, classify_timestamp
from streamdet.timestamps.durations import SECONDS_PER_DAY

_SAMPLE_ROWS = 20
_TIME_NAME = re.compile(
    r"[_@]?(date[ _/&]?time|time[ _]?stamp|time|date|ts|epoch|unix[ _]?time|zeit|datum)"
    r"([ _]?[(\[].*|_[mun]?s)?"
)
_EPOCH_NAME_HINT = re.compile(r"time|date|stamp|epoch|elapsed|unix|utc|^clock$|_at$|^t$")
_AXIS_NAME = re.compile(r"(x|x.value|t|seconds?|millis|elapsed.*)( ?[(\[].*)?")
_DATE_PART_NAMES = [
    "#?(year|yr|yy|yyyy)",
    "month|mon?|mm",
    "day|dd|dy",
    "hour|hr|hh",
    "minute|min|mi|mn|mm",
    "second|sec|ss",
]


def is_time_name(name: str) -> bool:
    return _TIME_NAME.fullmatch(name.lower()) is not None


def find_time_columns(sample: pl.DataFrame) -> list[str]:
    """Return one column, a date and a time of day, the columns from year to second, or no column."""
    columns = sorted(sample, key=lambda column: not is_time_name(column.name))
    names_by_kind: dict[str | None, list[str]] = {"date": [], "midnight": [], "clock": [], None: []}
    for column in columns:
        kind = _classify_column(column)
        if kind == "datetime":
            return [column.name]
        names_by_kind[kind].append(column.name)
    date_and_clock = (names_by_kind["date"] + names_by_kind["midnight"])[:1] + names_by_kind["clock"][:1]
    numeric_names = [
        column.name for column in columns if is_time_name(column.name) or _has_epoch_values(column)
    ]
    return date_and_clock or _find_date_part_columns(sample.columns) or numeric_names[:1]


def find_time_offsets(sample: pl.DataFrame, time_column: str) -> dict[str, float]:
    """Return the numeric columns after `time_column` that refine it, each with its unit in seconds."""
    offsets: dict[str, float] = {}
    kind = _classify_column(sample[time_column])
    for name in sample.columns[sample.get_column_index(time_column) + 1 : -1]:
        if name == "ms":
            offsets[name] = 0.001
        elif kind == "date" and re.fullmatch(_DATE_PART_NAMES[3], name.lower()):
            offsets[name] = 3600
        elif 3600 in offsets.values() and re.fullmatch(_DATE_PART_NAMES[4], name.lower()):
            offsets[name] = 60
        elif re.fullmatch("date|datum", time_column.lower()) and re.fullmatch("time|.*zeit", name.lower()):
            if ((numbers := cast_numbers(sample[name])) < 1).any() and not (numbers >= 1).any():
                offsets[name] = SECONDS_PER_DAY  # A spreadsheet's time of day.
        else:
            break
    return offsets


def is_secondary_time(name: str, values: Float64Array) -> bool:
    """Return whether a numeric column repeats the time, such as the seconds since a recording started."""
    if (is_time_name(name) or re.match(r"elapsed|time.?ms", name.lower())) and len(values) > 2:
        steps = np.diff(values)
        if (steps >= 0).all() or (steps <= 0).all():
            return True
    return _has_epoch_values(pl.Series(name, values[:_SAMPLE_ROWS]))


def _classify_column(column: pl.Series) -> str | None:
    if column.dtype == pl.Datetime:
        return "datetime"
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration, pl.Object):
        return None
    cells = column.drop_nulls().head(_SAMPLE_ROWS).cast(pl.String).to_list()
    if re.match("time|.*zeit", column.name.lower()) and all(
        re.fullmatch(r"\d\d?\.\d\d\.\d\d", c) for c in cells
    ):
        return "clock" if cells else None
    kinds = Counter(map(classify_timestamp, cells))
    if 2 * kinds["clock"] > len(cells):
        return "clock"
    if 2 * (kinds["date"] + kinds["datetime"]) <= len(cells):
        return None
    if kinds["datetime"]:
        return "midnight" if all(cell.endswith(" 00:00:00") for cell in cells) else "datetime"
    # Eight digits may be a counter.
    return (
        "date" if not cells[0].strip().isdigit() or re.search("dat|time|day", column.name.lower()) else None
    )


def is_time_axis(column: pl.Series) -> bool:
    """Return whether a column has a name such as "t" or "X_Value", and rises in nearly equal steps."""
    if not _AXIS_NAME.fullmatch(column.name.lower()):
        return False
    steps = np.diff(cast_numbers(column.head(1000)))
    return len(steps) > 2 and bool(0 < steps.max() < 1.5 * steps.min())


def _has_epoch_values(column: pl.Series) -> bool:
    if not _EPOCH_NAME_HINT.search(column.name.lower()):
        return False
    numbers = cast_numbers(column.head(_SAMPLE_ROWS))
    numbers = numbers[~np.isnan(numbers)]
    if column.name.lower() == "clock" and set(np.sign(np.diff(numbers))) - {0} != {1}:
        return False  # A frequency in Hz.
    is_epoch = any(((unit <= numbers) & (numbers <= 3 * unit)).all() for unit in (1e9, 1e12, 1e15, 1e18))
    return len(numbers) > 0 and is_epoch


def _find_date_part_columns(names: list[str]) -> list[str]:
    part_names: list[str] = []
    for pattern in _DATE_PART_NAMES:
        matches = [name for name in names if name not in part_names and re.fullmatch(pattern, name.lower())]
        if not matches:
            break
        part_names.append(matches[0])
    return part_names if len(part_names) >= 3 else []

"""Decides from a table's first frame which columns are the time, stream, quality, label and values."""

import difflib
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from streamdet.errors import UnreadableFileError
from streamdet.ingest.options import FileOptions
from streamdet.ingest.tables.time_columns import find_time_columns, find_time_offsets, is_time_axis
from streamdet.numerics.array_types import Float64Array
from streamdet.timestamps.zones import ABBREVIATION_PATTERN

_RECORD_NUMBER_NAME = re.compile(
    r"#|n[or]?\.?|id|idx|index|seq|number|(row|record|rec|line|sample|scan|entry)[ _]?(no\.?|num(ber)?|id|#)?"
    r"|column 1|unnamed: 0|__index_level_0__"
)
# A long-format table has a row for each reading: the sensor's name in one column, its value in another.
_SENSOR_NAME = re.compile(
    r"tag[ _]?(name)?|topic|varname|entity_id|sensor|_field|metric|variable|parameter|channel"
)
_VALUE_NAME = re.compile(r"(var|_)?value|state|reading")
_READING_METADATA_NAME = re.compile("time|date|valid|quality|status|table|id$")


class ColumnRoles(NamedTuple):
    time: list[str]
    time_offsets: dict[str, float]  # Seconds per unit of the columns that are added to the time.
    zone: str | None
    stream: str | None
    quality: str | None
    label: str | None
    seq: str | None
    ignored: list[str]
    values: list[str]  # Their content decides which of these are fields.
    annotations: Sequence[str] = ()  # The remaining columns of a long-format table.
    is_long_format: bool = False


def find_column(requested_name: str, names: Sequence[str]) -> str:
    """Match a name from the command line, preferably in its exact letter case."""
    for name in sorted(names, key=lambda name: name != requested_name):
        if name.casefold() == requested_name.strip().casefold():
            return name
    closest = difflib.get_close_matches(requested_name, names, n=1, cutoff=0)
    hint = f"; the nearest is {closest[0]!r}" if closest else ""
    raise UnreadableFileError(f"there is no column {requested_name!r}{hint}")


def assign_column_roles(sample: pl.DataFrame, options: FileOptions) -> ColumnRoles:
    label = find_column(options.label, sample.columns) if options.label else None
    ignored = [find_column(name, sample.columns) for name in options.ignore]
    names = [name for name in sample.columns if name not in (label, *ignored)]
    names_by_key = {name.casefold(): name for name in reversed(names)}
    settings = options.mapping.settings
    name_column, time_column, quality = (
        names_by_key.get(key.casefold()) if key else None
        for key in (settings.name_key, settings.time_key, settings.quality_key)
    )
    stream = name_column or names_by_key.get("stream")
    names = [name for name in names if name not in (stream, quality)]
    time_columns = [time_column] if time_column else find_time_columns(sample[:, names])
    time_columns = time_columns or [name for name in names[:1] if is_time_axis(sample[name])]
    time_offsets = (
        find_time_offsets(sample[:, names], time_columns[-1]) if set(time_columns) & set(names) else {}
    )
    zone = next((name for name in names if _is_zone_column(sample[name])), None) if time_columns else None
    has_seqs = "seq" in names and _has_integers(sample["seq"])
    seq = "seq" if has_seqs else None
    series_number = "table" if "_time" in time_columns else None  # InfluxDB
    names = [name for name in names if name not in (*time_columns, *time_offsets, zone, series_number, seq)]

    sensor = (
        name_column
        if stream
        else next((name for name in names if _SENSOR_NAME.fullmatch(name.lower())), None)
    )
    value = next((name for name in names if _VALUE_NAME.fullmatch(name.lower())), None)
    annotations = [name for name in names if name not in (sensor, value)]
    roles = ColumnRoles(time_columns, time_offsets, zone, stream, quality, label, seq, ignored, values=names)
    if not (sensor and value) or _has_measurements(sample[:, annotations]):
        return roles
    quality = quality or next((name for name in annotations if "quality" in name.lower()), None)
    return roles._replace(
        stream=sensor, quality=quality, values=[value], annotations=annotations, is_long_format=True
    )


def is_record_number(name: str, values: Float64Array) -> bool:
    if (
        not (len(values) and _RECORD_NUMBER_NAME.fullmatch(name.lower()))
        or (values != np.round(values)).any()
    ):
        return False
    return bool(2 * (abs(np.diff(values)) == 1).sum() >= len(values) - 1)


def _is_zone_column(column: pl.Series) -> bool:
    if column.dtype != pl.String or not re.match(r"tz|time.?zone", column.name.lower()):
        return False
    return bool(column.count() and column.str.contains(f"^({ABBREVIATION_PATTERN})$").all())


def _has_integers(column: pl.Series) -> bool:
    return column.dtype.is_integer() or (
        column.dtype == pl.String and 2 * column.str.contains(r"^\d+$").sum() > len(column)
    )


def _has_measurements(sample: pl.DataFrame) -> bool:
    return any(
        column.head(20).cast(pl.Float64, strict=False).count()
        for column in sample
        if (column.dtype == pl.String or column.dtype.is_numeric())
        and not _READING_METADATA_NAME.search(column.name.lower())
    )

"""Converts pandas, polars and Arrow frames to rows. Text is parsed as in a file, but no row is skipped."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
import polars as pl
lazy import pyarrow

from streamdet.errors import AmbiguousValueError
from streamdet.ingest.tables.arrow import convert_arrow_table
from streamdet.ingest.tables.numbers import BOOLEANS, NumberParser
from streamdet.ingest.tables.time_columns import find_time_columns
from streamdet.numerics.array_types import Float64Array
from streamdet.records import FieldNames
from streamdet.timestamps.column_parser import TimestampColumnParser
from streamdet.timestamps.epoch import infer_epoch_unit

_RESERVED_COLUMNS = ("stream", "seq")  # As in a message.
_SAMPLE_ROWS = 100
_NUMBER_PREFILTER = re.compile(rf"(?i)^\W*(\d|({'|'.join(BOOLEANS)})\W*$)")


class FrameReader:
    """Reads the frames of one stream. The column roles are cached while names and dtypes stay the same."""

    def __init__(self) -> None:
        self.timezone: str | None = None  # Of the last frame's time column or index; None if it is naive.
        self._schema_key: object = None
        self._converter: _FrameConverter | None = None

    def read(
        self, frame: Any, time: Any, known_fields: Collection[str]
    ) -> tuple[FieldNames, Float64Array, Float64Array | None]:
        """Return the field names, the rows and the times.

        `time` is a column name, None to detect the column, or an array, in which case no times are returned.
        A text column in `known_fields` stays a field even if this frame has no number in it.
        """
        time_name = time if isinstance(time, str) else None
        original_frame = frame
        if _is_pandas(frame):
            schema_key = frame.columns.tolist(), frame.dtypes.tolist(), frame.index.dtype, time_name
        else:
            frame = _convert_to_flat_polars(frame)
            schema_key = frame.columns, frame.dtypes, None, time_name
        try:
            if self._converter is None or schema_key != self._schema_key:
                self._converter = _FrameConverter(frame, time_name)
                self._schema_key = schema_key if len(frame) else None
                self.timezone = self._converter.find_timezone(
                    original_frame if _is_arrow(original_frame) else frame
                )
            names, rows = self._converter.convert_rows(frame, known_fields)
            if time is None or time_name:
                return names, rows, self._converter.convert_times(frame)
        except AmbiguousValueError as error:
            raise ValueError(f"{error.problem}; convert that column first") from None
        self.timezone = get_timezone_name(time)
        return names, rows, None


def get_timezone_name(column: Any) -> str | None:
    """Return the zone of a pandas, polars or Arrow column, such as "Europe/Berlin" or "+05:30"."""
    dtype = getattr(column, "dtype", None) or getattr(column, "type", None)
    dtype = getattr(dtype, "pyarrow_dtype", dtype)
    zone = getattr(dtype, "time_zone", None) or getattr(dtype, "tz", None)
    return None if zone is None else str(pyarrow.timestamp("s", zone).tz)


def convert_time_column(column: Any) -> Float64Array:
    """Convert a polars or pandas series, or a pandas index, to epoch seconds."""
    try:
        return _convert_times([column], TimestampColumnParser(["time"]), ["time"])
    except AmbiguousValueError as error:
        raise ValueError(f"{error.problem}; convert that column first") from None


class _FrameConverter:
    """Converts frames that have the same column names and dtypes."""

    def __init__(self, frame: Any, time_name: str | None) -> None:
        names = [str(name) for name in frame.columns]
        self._labels = dict(zip(names, frame.columns, strict=True))
        if len(self._labels) < len(names):
            raise ValueError(f"two columns have the same name, {max(names, key=names.count)!r}")
        if time_name is not None and time_name not in names:
            raise ValueError(f"there is no column {time_name!r} for the time; the columns are {names!r:.200}")
        head = frame.head(_SAMPLE_ROWS)
        sample = pl.DataFrame(
            [self._get_column(head, name) for name in names if name not in _RESERVED_COLUMNS]
        )
        self._uses_index = not time_name and _is_pandas(frame) and frame.index.dtype.kind in "Mm"
        self._time_columns = (
            [time_name] if time_name else [] if self._uses_index else find_time_columns(sample)
        )
        value_columns = [column for column in sample if column.name not in self._time_columns]
        self._text_columns = [column.name for column in value_columns if column.dtype == pl.String]
        self._numeric_columns = tuple(
            column.name for column in value_columns if column.dtype.is_numeric() or column.dtype == pl.Boolean
        )
        self._numeric_indices = [names.index(name) for name in self._numeric_columns]
        self._number_parser = NumberParser()
        self._time_parser = TimestampColumnParser(self._time_columns or ["time"])

    def find_timezone(self, frame: Any) -> str | None:
        labels = [self._labels[name] for name in self._time_columns if name in map(str, _get_labels(frame))]
        return get_timezone_name(frame.index if self._uses_index else frame[labels[0]] if labels else None)

    def convert_times(self, frame: Any) -> Float64Array | None:
        columns = (
            [frame.index] if self._uses_index else [frame[self._labels[name]] for name in self._time_columns]
        )
        return _convert_times(columns, self._time_parser, self._time_columns or ["time"]) if columns else None

    def convert_rows(self, frame: Any, known_fields: Collection[str]) -> tuple[FieldNames, Float64Array]:
        if "stream" in self._labels and (count := len(self._find_distinct_cells(frame, "stream"))) > 1:
            raise ValueError(f"the column 'stream' names {count} streams; each requires its own Detector")
        names = self._numeric_columns
        rows = self._convert_numeric_columns(frame)
        if parsed_columns := self._parse_text_columns(frame, known_fields):
            columns = dict(zip(names, rows.T, strict=True)) | parsed_columns
            names = tuple(name for name in self._labels if name in columns)
            rows = np.column_stack([columns[name] for name in names])
        if names:
            return names, np.ascontiguousarray(rows)
        if not known_fields:
            raise ValueError(f"no column holds numbers: {list(self._labels)!r:.200}")
        return tuple(known_fields), np.full((len(frame), len(known_fields)), np.nan)

    def _convert_numeric_columns(self, frame: Any) -> Float64Array:
        if not self._numeric_columns:
            return np.empty((len(frame), 0))
        if len(self._numeric_columns) < len(self._labels):
            frame = (
                frame.take(self._numeric_indices, axis=1)
                if _is_pandas(frame)
                else frame[list(self._numeric_columns)]
            )
        if _is_pandas(frame):
            return np.asarray(frame.to_numpy(np.float64, na_value=np.nan))
        if set(frame.dtypes) != {pl.Float64}:
            frame = frame.cast(pl.Float64)
        return np.asarray(frame.to_numpy(order="c"))

    def _parse_text_columns(self, frame: Any, known_fields: Collection[str]) -> dict[str, Float64Array]:
        """Return the text columns that are known fields or have more numbers than words."""
        columns = [
            self._get_column(frame, name)
            for name in self._text_columns
            if name in known_fields
            or any(map(_NUMBER_PREFILTER.match, self._find_distinct_cells(frame, name)))
        ]
        if not columns:
            return {}
        values, is_text = self._number_parser.parse(pl.DataFrame(columns))
        is_numeric = (~np.isnan(values)).sum(axis=0) > is_text.sum(axis=0)
        return {
            column.name: values[:, index]
            for index, column in enumerate(columns)
            if column.name in known_fields or is_numeric[index]
        }

    def _find_distinct_cells(self, frame: Any, name: str) -> set[str]:
        """For a few rows, Python is faster than a polars call."""
        is_short = len(frame) <= _SAMPLE_ROWS
        column = frame[self._labels[name]] if is_short else self._get_column(frame, name).unique()
        return set(map(str, column.to_list()))

    def _get_column(self, frame: Any, name: str) -> pl.Series:
        return _convert_series(name, frame[self._labels[name]])


def _convert_times(columns: list[Any], parser: TimestampColumnParser, names: list[str]) -> Float64Array:
    if len(columns) == 1 and _has_datetimes(columns[0]):
        datetimes = _convert_datetimes(columns[0])
        return np.where(np.isnat(datetimes), np.nan, datetimes.view(np.int64) / 1e6)
    frame = pl.DataFrame([_convert_series(name, column) for name, column in zip(names, columns, strict=True)])
    first_column = frame.to_series()
    if first_column.dtype == pl.Duration:
        return np.asarray(first_column.dt.total_microseconds().to_numpy() / 1e6)
    if len(columns) == 1 and first_column.dtype.is_numeric():
        numbers = first_column.cast(pl.Float64).to_numpy()
        is_finite = np.isfinite(numbers)
        median = float(np.median(numbers[is_finite])) if is_finite.any() else 0
        return np.where(is_finite, numbers / infer_epoch_unit(median), np.nan)
    times = parser.parse(frame)
    if np.isnan(times).all() and first_column.count():
        raise ValueError(f"{first_column.drop_nulls()[0]!r:.60} in the column {names[0]!r} is not a time")
    return np.array(times)


def _convert_series(name: str, column: Any) -> pl.Series:
    """Convert to polars, with every dtype that may hold words as String."""
    if isinstance(column, pl.Series):
        series: pl.Series = column.alias(name)
        return series.cast(pl.String) if series.dtype in (pl.Categorical, pl.Enum, pl.Null) else series
    if hasattr(column, "sparse"):
        column = column.sparse.to_dense()
    if _has_datetimes(column):
        return pl.Series(name, _convert_datetimes(column))
    return pl.Series(name, column if column.dtype.kind in "biufm" else column.astype("string"))


def _has_datetimes(column: Any) -> bool:
    return isinstance(column.dtype, pl.Datetime) or getattr(column.dtype, "kind", None) == "M"


def _convert_datetimes(column: Any) -> np.ndarray:
    """Return naive UTC values, since polars rejects the fixed offsets that pandas allows."""
    values = column.to_numpy() if isinstance(column, pl.Series) else column.to_numpy("datetime64[us]")
    return np.asarray(values, "datetime64[us]")


def _convert_to_flat_polars(frame: Any) -> pl.DataFrame:
    """Join the names of nested fields with dots."""
    if _is_arrow(frame):
        table = pyarrow.table(frame)
        while any(pyarrow.types.is_struct(field.type) for field in table.schema):
            table = table.flatten()
        return convert_arrow_table(table)
    if not isinstance(frame, pl.DataFrame):
        frame = frame.collect() if isinstance(frame, pl.LazyFrame) else pl.DataFrame(frame)
    flat_frame: pl.DataFrame = frame
    while pl.Struct in map(type, flat_frame.dtypes):
        flat_frame = flat_frame.unnest(pl.selectors.struct(), separator=".")
    return flat_frame


def _get_labels(frame: Any) -> Any:
    return frame.column_names if _is_arrow(frame) else frame.columns


def _is_pandas(frame: Any) -> bool:
    return hasattr(type(frame), "iloc")


def _is_arrow(frame: Any) -> bool:
    return hasattr(type(frame), "column_names")

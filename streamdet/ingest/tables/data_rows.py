"""Distinguishes a table's data rows from empty rows, repeated headers, titles and totals."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamdet.errors import UnreadableFileError
from streamdet.ingest.chunks import ReadDiagnostics
from streamdet.ingest.tables.numbers import ParsedNumbers
from streamdet.numerics.array_types import Float64Array

type RowMask = NDArray[np.bool_]

_SUMMARY_LABEL = r"(?i)^\s*((grand |sub)?totals?|sum|average|mean)\s*:?\s*$"


def find_timed_data_rows(
    time_cells: pl.DataFrame, times: Float64Array, numbers: ParsedNumbers, diagnostics: ReadDiagnostics
) -> RowMask:
    """A row is data if it has a valid time, or values and an empty time cell."""
    has_time = ~np.isnan(times)
    if has_time.all():
        return has_time
    has_values = ~np.isnan(numbers.values).all(axis=1)
    time_texts = join_cells(time_cells)
    is_invalid = has_values & ~has_time & (time_texts != "").to_numpy()
    if invalid_count := int(is_invalid.sum()):
        example = repr(time_texts.filter(is_invalid)[0][:40])
        if invalid_count > max(10, len(times) / 2):
            hint = f"specify --date-order, or --ignore {time_cells.columns[0]!r}"
            raise UnreadableFileError(f"{example} is not a valid time; {hint}")
        diagnostics.record_skipped("rows with an invalid time", invalid_count, example)
    return np.asarray(has_time | (has_values & ~is_invalid))


def find_untimed_data_rows(
    first_column: pl.Series, numbers: ParsedNumbers, diagnostics: ReadDiagnostics
) -> RowMask:
    """A row is data if it has values, unless it is labelled as a total, or is incomplete and mostly text."""
    value_counts = (~np.isnan(numbers.values)).sum(axis=1)
    word_counts = numbers.is_text.sum(axis=1)
    is_invalid = (word_counts > value_counts) & (word_counts + value_counts < numbers.values.shape[1])
    if first_column.dtype == pl.String:
        is_invalid |= first_column.str.contains(_SUMMARY_LABEL).fill_null(False).to_numpy()
    if (is_skipped := is_invalid & (value_counts > 0)).any():
        example = f"{first_column.filter(is_skipped)[0]!r:.40}"
        diagnostics.record_skipped("titles and totals", int(is_skipped.sum()), example)
    return np.asarray((value_counts > 0) & ~is_invalid)


def find_repeated_headers(fields: pl.DataFrame, numbers: ParsedNumbers) -> RowMask:
    """A repeated header may have a timestamp, so it is recognized by a cell that equals its column's name."""
    if not numbers.is_text.any():
        return np.zeros(len(fields), bool)
    column = fields.to_series(int(numbers.is_text.any(axis=0).argmax()))
    return column.str.strip_chars().eq_missing(column.name).to_numpy()


def join_cells(frame: pl.DataFrame) -> pl.Series:
    return (
        frame.select(pl.concat_str(pl.all(), separator=" ", ignore_nulls=True)).to_series().str.strip_chars()
    )

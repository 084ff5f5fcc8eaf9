"""Converts Arrow data to polars, which rejects or panics on some Arrow types."""

from typing import Any

import polars as pl
lazy import pyarrow


def convert_arrow_table(table: Any) -> pl.DataFrame:
    """Decimals become floats, dictionaries are decoded, and zoned timestamps are relabelled as UTC."""
    columns = []
    for column in table.columns:
        if pyarrow.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if pyarrow.types.is_decimal(column.type):
            column = column.cast(pyarrow.string()).cast(pyarrow.float64())  # Rounds as a parser of text does.
        elif getattr(column.type, "tz", None):
            column = column.cast(pyarrow.timestamp(column.type.unit, "UTC"))
        elif pyarrow.types.is_nested(column.type):
            column = pyarrow.nulls(len(column), pyarrow.binary())
        columns.append(column)
    return pl.DataFrame(pyarrow.table(columns, names=table.column_names))

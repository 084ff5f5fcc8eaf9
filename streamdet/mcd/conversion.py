"""Converts arrays and pandas or polars data frames to the matrices that the kernels are compiled for."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

import numpy as np

from streamdet.numerics.array_types import Float64Array

ColumnNames = tuple[Hashable, ...]


def get_column_names(rows: Any) -> ColumnNames | None:
    """Return the column names of a data frame, or None for any other input."""
    return tuple(rows.columns) if hasattr(rows, "columns") else None


def convert_to_matrix(rows: Any, column_names: ColumnNames | None = None) -> Float64Array:
    """Convert `rows` to a C-contiguous float64 matrix. A 1-D input is one field.

    If `rows` is a data frame and `column_names` is given, those columns are selected in that order.
    """
    if (available_names := get_column_names(rows)) and column_names:
        _validate_column_names(available_names, column_names)
        rows = np.stack([_convert_column(rows[name], name) for name in column_names], axis=1)
    matrix = np.require(rows, np.float64, ["C_CONTIGUOUS", "ALIGNED", "WRITEABLE", "ENSUREARRAY"])
    if matrix.ndim == 1:
        matrix = matrix[:, None]
    if matrix.ndim != 2 or matrix.shape[1] == 0:
        raise ValueError(f"rows must have shape (row_count, field_count); got shape {matrix.shape}")
    return matrix


def _validate_column_names(available_names: ColumnNames, required_names: ColumnNames) -> None:
    name_counts = Counter(available_names)
    if missing_names := [name for name in required_names if name not in name_counts]:
        raise ValueError(f"the data frame lacks the fitted columns {missing_names}")
    if duplicate_names := [name for name in required_names if name_counts[name] > 1]:
        raise ValueError(f"the data frame has several columns named {duplicate_names[0]!r}")


def _convert_column(column: Any, name: Hashable) -> Float64Array:
    values = np.asarray(column)
    message = f"column {name!r} must hold numbers; got dtype {column.dtype}"
    if values.dtype.kind in "mM":  # numpy would cast times to numbers.
        raise ValueError(message)
    try:
        return values.astype(np.float64)
    except TypeError, ValueError:
        raise ValueError(message) from None

"""The result of Fast-MCD."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc

from streamdet.mcd.conversion import ColumnNames, convert_to_matrix, get_column_names
from streamdet.mcd.moments import SubsetMoments, compute_squared_distances
from streamdet.numerics.array_types import BoolArray, Float64Array


@dataclass(frozen=True, eq=False)
class Fit:
    """A robust estimate of location and covariance.

    If the rows lie in a subspace, `rank` is its dimension. The covariance is then regularized with a tiny
    variance orthogonal to the subspace, so `precision` exists and a row outside it has a large distance.
    """

    support: BoolArray = field(repr=False)  # The mask of the best h-subset.
    log_determinant: float  # Of the best h-subset's sample covariance.
    rank: int
    _moments: SubsetMoments = field(repr=False)
    _correction_factor: float = field(repr=False)  # Multiplies the covariance of `_moments`.
    _raw_moments: SubsetMoments = field(repr=False)  # Of the best h-subset; a warm start begins here.
    _field_count: int = field(repr=False)
    fields: ColumnNames | None = None  # The column names, if the rows were a data frame.

    @property
    def location(self) -> Float64Array:
        return self._moments.location[: self._field_count]

    @cached_property
    def covariance(self) -> Float64Array:
        factor = self._moments.factor[: self._field_count, : self._field_count]
        return factor.T @ factor * self._correction_factor

    @cached_property
    def whitener(self) -> Float64Array:
        """The upper triangular W for which `(rows - location) @ W` has the identity covariance."""
        whitener = self._moments.whitener[: self._field_count, : self._field_count]
        return np.asarray(whitener / np.sqrt(self._correction_factor))

    @cached_property
    def precision(self) -> Float64Array:
        return self.whitener @ self.whitener.T

    def distances(self, rows: ArrayLike) -> Float64Array:
        """Return each row's Mahalanobis distance (not squared), or NaN if the row contains NaN.

        If both the fitted rows and `rows` are data frames, columns are matched by name. A 1-D input is one
        row, unless the fit has one field.
        """
        if self._field_count > 1 and len(np.shape(rows)) == 1:
            rows = _convert_single_row(rows)
        matrix = convert_to_matrix(rows, self.fields or get_column_names(rows))
        if matrix.shape[1] != self._field_count:
            raise ValueError(f"expected rows with {self._field_count} fields; got {matrix.shape[1]}")
        squared_distances = compute_squared_distances(matrix, self._moments.location, self._moments.whitener)
        return np.sqrt(squared_distances / self._correction_factor)

    def p_values(self, rows: ArrayLike) -> Float64Array:
        """Return the upper tail probability of each row's squared distance under χ²(rank)."""
        return np.asarray(chdtrc(max(self.rank, 1), self.distances(rows) ** 2))


def _convert_single_row(row: Any) -> Any:
    """Return a table of one row. The index of a pandas Series becomes its column names."""
    is_labeled = hasattr(row, "iloc") and not hasattr(row.index, "step")  # A RangeIndex holds no names.
    return row.to_frame().T if is_labeled else np.asarray(row)[None, :]

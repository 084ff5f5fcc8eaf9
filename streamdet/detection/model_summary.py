"""The read model of a fitted model, for status notes and plots."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streamdet.numerics.array_types import Float64Array
from streamdet.records import FieldNames


class Relation(NamedTuple):
    """Two correlated fields, for a scatter plot. The first axis of each array is the field."""

    field_indices: tuple[int, int]
    features: Float64Array  # [2, row]: the values, or the changes of an autoregressive field
    outline: Float64Array  # [2, point]: the boundary of the normal region


class Cluster(NamedTuple):
    """One mode of a group of correlated fields, in their units. A counter's unit is its increment."""

    fields: FieldNames
    weight: float  # its share of the learnt rows
    location: Float64Array
    covariance: Float64Array


@dataclass(eq=False)
class ModelSummary:
    """A copy that shares nothing with its scorer, so any thread may use it. This base class predicts nothing.

    In every method, `rows` and `previous_rows` are [row, field] with NaN for a missing value, and `times` is
    in epoch seconds or NaN. The rows need not be consecutive: `previous_rows` holds each one's predecessor.
    """

    fields: FieldNames
    unmodelled_fields: FieldNames = ()  # with too few values to be scored
    missing_fields: FieldNames = ()  # with no value in the latest row
    autoregressive_fields: FieldNames = ()  # predicted from their own previous value
    notes: tuple[str, ...] = ()  # further lines for `streamdet status`
    counters: FieldNames = ()
    angles: FieldNames = ()
    seasons: Mapping[str, str] = field(default_factory=dict)  # "daily" or "weekly", by field

    @property
    def clusters(self) -> tuple[Cluster, ...]:
        return ()

    @property
    def thresholds(self) -> Mapping[str, Mapping[str, tuple[float, float]]]:
        """By field and channel, the interval of the statistic outside which a row is flagged."""
        return {}

    def compute_expected(
        self, rows: Float64Array, times: Float64Array, previous_rows: Float64Array, field_indices: list[int]
    ) -> tuple[Float64Array, Float64Array]:
        """Return the mean and standard deviation of `field_indices`, given all other fields.

        Both are [row, len(field_indices)], and NaN where there is no prediction.
        """
        expected, deviation = np.full((2, len(rows), len(field_indices)), np.nan)
        return expected, deviation

    def compute_max_residuals(
        self, rows: Float64Array, times: Float64Array, previous_rows: Float64Array
    ) -> Float64Array:
        """Return each field's largest absolute residual given the other fields, in standard deviations."""
        return np.zeros(len(self.fields))

    def compute_relation(
        self, rows: Float64Array, times: Float64Array, previous_rows: Float64Array, field_index: int
    ) -> Relation | None:
        """Pair `field_index` with its most correlated field, if the correlation is worth a plot."""
        return None

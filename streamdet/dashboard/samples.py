"""The rows of an incident or a labelled fault, and the rows before it, with the model that scored them."""

from typing import NamedTuple

import numpy as np

from streamdet.dashboard.series import ROW, DownsampledSeries
from streamdet.detection.model_summary import ModelSummary
from streamdet.engine.output import IncidentContext
from streamdet.numerics.array_types import Float64Array, Int64Array

CONTEXT_ROWS = 128
BUCKET_COUNT = 512
REDUCED_BUCKET_COUNT = 128  # for a stream with more than MAX_FIELDS_AT_FULL_RESOLUTION fields
MAX_FIELDS_AT_FULL_RESOLUTION = 40


def estimate_model_bytes(model: ModelSummary) -> int:
    return 8 * len(model.fields) ** 2


class Excerpt(NamedTuple):
    """A copy of some rows of a stream, which any thread may read."""

    model: ModelSummary
    buckets: Float64Array  # with the columns of `series`, including values
    is_continuation: bool = False  # whether earlier rows of the incident preceded a restart

    @property
    def nbytes(self) -> int:
        return self.buckets.nbytes + estimate_model_bytes(self.model)


def append_values(score_buckets: Float64Array, context: IncidentContext) -> Float64Array:
    """Extend each bucket by the values of its row and of the previous row; NaN where `context` has none."""
    indices = score_buckets[:, ROW].astype(np.int64) - context.first_row
    field_count = len(context.model.fields)
    padded_values = np.concatenate(
        [context.values.reshape(-1, field_count), np.full((1, field_count), np.nan)]
    )

    def select_rows(row_indices: Int64Array) -> Float64Array:
        is_available = (row_indices >= 0) & (row_indices < len(context.values))
        return padded_values.take(np.where(is_available, row_indices, -1), axis=0)

    return np.concatenate([score_buckets, select_rows(indices), select_rows(indices - 1)], axis=1)


class RowSamples:
    """Two series with values: CONTEXT_ROWS rows before `first_row`, and all rows from it on."""

    def __init__(self, model: ModelSummary, first_row: int, *, is_continuation: bool = False) -> None:
        self.model = model
        self._is_continuation = is_continuation
        field_count = len(model.fields)
        bucket_count = REDUCED_BUCKET_COUNT if field_count > MAX_FIELDS_AT_FULL_RESOLUTION else BUCKET_COUNT
        context_first_row = max(first_row - CONTEXT_ROWS, 0)
        before = DownsampledSeries(CONTEXT_ROWS, field_count=field_count, first_row=context_first_row)
        before.set_last_row(first_row - 1)
        self._during = DownsampledSeries(
            bucket_count, keeps_all=True, field_count=field_count, first_row=first_row
        )
        self.series = (before, self._during)
        self.nbytes = before.nbytes + self._during.nbytes + estimate_model_bytes(model)

    def add_past_rows(self, score_buckets: Float64Array, context: IncidentContext) -> None:
        buckets = append_values(score_buckets, context)
        for series in self.series:
            series.add_buckets(buckets)

    def set_last_row(self, row: int) -> None:
        self._during.set_last_row(row)

    def create_excerpt(self) -> Excerpt:
        buckets = np.concatenate([series.get_buckets() for series in self.series])
        return Excerpt(self.model, buckets, self._is_continuation)

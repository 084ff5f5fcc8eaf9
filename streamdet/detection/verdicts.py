"""Verdicts as named columns: `VerdictBatch` for many streams, `Verdicts` for the Python API."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdet.detection.cause_columns import CAUSE_COLUMN_COUNT, CAUSE_FIELD, CHANNEL_NAMES, MAX_CAUSES
from streamdet.incidents.events import Cause, Incident
from streamdet.numerics.array_types import BoolArray, Float64Array, Int64Array, UInt8Array
from streamdet.records import FieldNames

NO_FLOATS: Float64Array = np.empty(0)
NO_MASK: UInt8Array = np.empty(0, np.uint8)
# Output columns of one item size share an array, since each allocation takes as long as scoring a row.
ROW, SCORE, DISTANCE = range(3)  # of `word_columns`
FLAG, INCIDENT, CHANNEL = range(3)  # of `byte_columns`


class VerdictBatch:
    """Rows of any number of streams, and their verdicts. A run is consecutive rows of one stream.

    The engine supplies the inputs, and one scorer class writes the outputs. After that nothing is modified,
    so a consumer may keep the arrays.
    """

    input_indices: Int64Array | None = None  # per row, its position in the input, if rows were regrouped

    def __init__(
        self,
        streams: list[str],
        fields: list[FieldNames],
        row_counts: Int64Array,
        values: Float64Array,
        time: Float64Array,
        is_forward_filled: UInt8Array = NO_MASK,
        include_expected: bool = False,
    ) -> None:
        # Inputs, per run.
        self.streams = streams
        self.fields = fields
        self.row_counts = row_counts
        # Inputs, per value: the runs' rows, concatenated in C order.
        self.values = values
        self.is_forward_filled = is_forward_filled  # empty if no value is
        # Input, per row: epoch seconds, or NaN.
        self.time = time
        # Outputs, per row.
        row_count = len(time)
        self.word_columns: Float64Array = np.empty((3, row_count))
        self.byte_columns: BoolArray = np.zeros((3, row_count), np.bool_)
        # Outputs, per flagged row. A kernel writes `causes`; a scorer in Python adds to `named_causes`.
        self.causes: Float64Array = np.empty((row_count, MAX_CAUSES, CAUSE_COLUMN_COUNT))
        self.named_causes: dict[int, list[Cause]] = {}
        # Output, per value; empty unless requested.
        self.expected = NO_FLOATS
        if include_expected:
            self.expected = np.empty(len(values))
            self.expected.fill(np.nan)  # faster than np.full for a single row

    def __len__(self) -> int:
        return len(self.time)

    @cached_property
    def row(self) -> Int64Array:
        return self.word_columns[ROW, :].view(np.int64)

    @cached_property
    def score(self) -> Float64Array:
        return self.word_columns[SCORE, :]

    @cached_property
    def distance(self) -> Float64Array:
        return self.word_columns[DISTANCE, :]

    @cached_property
    def flag(self) -> BoolArray:
        return self.byte_columns[FLAG, :]

    @cached_property
    def incident(self) -> BoolArray:
        return self.byte_columns[INCIDENT, :]

    @cached_property
    def channel(self) -> UInt8Array:
        """Indices into CHANNEL_NAMES."""
        return self.byte_columns[CHANNEL, :].view(np.uint8)

    @cached_property
    def field_counts(self) -> Int64Array:
        """Per run."""
        return np.fromiter(map(len, self.fields), np.int64, len(self.fields))

    @cached_property
    def value_offsets(self) -> Int64Array:
        """Per run, the index of its first value."""
        value_counts = self.row_counts * self.field_counts
        return value_counts.cumsum() - value_counts

    @cached_property
    def _run_ends(self) -> list[int]:
        return list(accumulate(self.row_counts.tolist()))

    def get_run_index(self, index: int) -> int:
        """Return the index of the run that holds row `index`."""
        return bisect_right(self._run_ends, index)

    def get_run_indices(self) -> Int64Array:
        """Return, per row, the index of its run."""
        return np.repeat(np.arange(len(self.row_counts)), self.row_counts)

    def get_causes(self, index: int) -> list[Cause]:
        """Return the causes of row `index`, the leading one first; empty if it is not flagged."""
        if not self.flag[index]:
            return []
        if index in self.named_causes:
            return self.named_causes[index]
        fields = self.fields[self.get_run_index(index)]
        return [
            Cause(fields[int(field_index)], share, value, expected, channel=CHANNEL_NAMES[int(channel)])
            for field_index, share, value, expected, channel in self.causes[index].tolist()
            if field_index >= 0
        ]

    def get_channel(self, index: int) -> str | None:
        return CHANNEL_NAMES[self.channel[index]] if self.flag[index] else None

    def get_leading_causes(self) -> NDArray[np.object_]:
        """Return, per row, the field of its leading cause, or None."""
        leading_causes = np.full(len(self), None)
        flagged = np.flatnonzero(self.flag)
        field_indices = self.causes[flagged, 0, CAUSE_FIELD].tolist()
        for index, field_index in zip(flagged.tolist(), field_indices, strict=True):
            if (causes := self.named_causes.get(index)) is not None:
                leading_causes[index] = causes[0].field if causes else None
            elif field_index >= 0:
                leading_causes[index] = self.fields[self.get_run_index(index)][int(field_index)]
        return leading_causes

    def truncate_runs(self, row_counts: Int64Array) -> VerdictBatch:
        """Return a batch with only the first `row_counts` rows of each run, and no empty run."""
        run_indices = self.get_run_indices()
        kept_ends = self.row_counts.cumsum() - self.row_counts + row_counts
        is_row_kept = np.arange(len(self)) < kept_ends[run_indices]
        is_value_kept = np.repeat(is_row_kept, self.field_counts[run_indices])
        is_run_kept = (row_counts > 0).tolist()
        batch = VerdictBatch(
            streams=list(compress(self.streams, is_run_kept)),
            fields=list(compress(self.fields, is_run_kept)),
            row_counts=row_counts[row_counts > 0],
            values=self.values[is_value_kept],
            time=self.time[is_row_kept],
        )
        batch.word_columns = self.word_columns.compress(is_row_kept, axis=1)
        batch.byte_columns = self.byte_columns.compress(is_row_kept, axis=1)
        batch.causes[batch.flag] = self.causes[self.flag & is_row_kept]
        if len(self.expected):
            batch.expected = self.expected[is_value_kept]
        if self.input_indices is not None:
            batch.input_indices = self.input_indices[is_row_kept]
        new_indices = is_row_kept.cumsum() - 1
        batch.named_causes = {int(new_indices[index]): causes for index, causes in self.named_causes.items()}
        return batch

    @staticmethod
    def concatenate(batches: Sequence[VerdictBatch]) -> VerdictBatch:
        if len(batches) == 1:
            return batches[0]
        result = VerdictBatch([], [], np.empty(0, np.int64), NO_FLOATS, NO_FLOATS)
        for name in ("row_counts", "values", "time", "expected", "causes"):
            setattr(result, name, np.concatenate([getattr(batch, name) for batch in (result, *batches)]))
        result.word_columns = np.hstack([batch.word_columns for batch in (result, *batches)])
        result.byte_columns = np.hstack([batch.byte_columns for batch in (result, *batches)])
        first_index = 0
        for batch in batches:
            result.streams += batch.streams
            result.fields += batch.fields
            result.named_causes |= {
                first_index + index: causes for index, causes in batch.named_causes.items()
            }
            first_index += len(batch)
        return result


class Verdicts:
    """One entry for each row. During warm-up `score` and `distance` are NaN."""

    __slots__ = ("_batch", "_time", "events")

    def __init__(self, batch: VerdictBatch, events: list[Incident]) -> None:
        self._batch = batch
        self._time: Float64Array | None = None
        self.events = events  # the incident events among these rows

    def __len__(self) -> int:
        return len(self._batch)

    @property
    def row(self) -> Int64Array:
        return self._batch.row

    @property
    def time(self) -> Float64Array:
        """In epoch seconds; NaN for a row that had none."""
        if self._time is None:
            self._time = self._batch.time.copy()  # batches without times may share one array
        return self._time

    @property
    def score(self) -> Float64Array:
        score: Float64Array = self._batch.word_columns[SCORE]  # faster than a cached property's first use
        return score

    @property
    def distance(self) -> Float64Array:
        return self._batch.distance

    @property
    def flag(self) -> BoolArray:
        flag: BoolArray = self._batch.byte_columns[FLAG]
        return flag

    @property
    def incident(self) -> BoolArray:
        return self._batch.incident

    @property
    def expected(self) -> Float64Array:
        """The value that the model expected of each field, as [row, field]; NaN where it has none."""
        batch = self._batch
        field_count = max(map(len, batch.fields), default=0)
        if (batch.field_counts == field_count).all():
            return batch.expected.reshape(len(batch), field_count)
        # Fields were added within the call, so earlier rows are shorter.
        expected = np.full((len(batch), field_count), np.nan)
        expected[np.arange(field_count) < batch.field_counts[batch.get_run_indices(), None]] = batch.expected
        return expected

    @property
    def cause(self) -> NDArray[np.object_]:
        """The leading field of each flagged row, and None for the others."""
        return self._batch.get_leading_causes()

    def to_dict(self) -> dict[str, Any]:
        """Return columns for `pandas.DataFrame` or `polars.DataFrame`."""
        names = ("row", "time", "score", "flag", "incident", "distance")
        return {name: getattr(self, name) for name in names} | {"cause": self.cause.tolist()}

    def causes(self, place: int) -> list[Cause]:
        """Return the causes of the row at index `place`, the leading one first; empty for no flag."""
        return self._batch.get_causes(range(len(self))[place])

    def channel(self, place: int) -> str | None:
        """Return the channel, one of CHANNEL_NAMES, that flagged the row at index `place`."""
        return self._batch.get_channel(place)

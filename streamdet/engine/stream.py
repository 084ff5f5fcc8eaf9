"""A named stream: an optional aggregator, a scorer, an incident tracker and counters."""

import pkgutil
from array import array
from functools import cache
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from streamdet.config.detector import SCORERS, DetectorSettings
from streamdet.detection.protocol import FitJob, Scorer
from streamdet.engine.aggregator import Aggregator, create_aggregator
from streamdet.engine.backlog import BacklogEntry, RowQueue
from streamdet.incidents.tracker import IncidentTracker
from streamdet.logs import LogAggregator, LogState
from streamdet.logs.scorer import LogScorer
from streamdet.records import Block, Count, FieldNames

MAX_SEQ = 2**63
_NAN = array("d", [np.nan])


class TrainingSummary(Struct):
    """The history from which `replay --save-state` created a stream."""

    fields: FieldNames
    mean_interval_seconds: float
    row_count: Count


class StreamCounters(Struct):
    """What the engine knows about a stream's traffic. It is saved in the snapshot."""

    next_seq: int | None = None
    lost_row_count: int = 0
    log_position: Count = 0  # the daemon's write-ahead log up to here is reflected in the snapshot
    idle_seconds: float = 0.0  # since the last arrival, counted only while a daemon runs
    mean_arrival_gap_seconds: float = 0.0
    seconds_per_row: float = 0.0  # by arrival time
    silenced_until: float = 0.0  # wall-clock time
    reset_after_silence: bool = False
    training: TrainingSummary | None = None


@cache
def get_scorer_class(method: str, *, is_log: bool) -> type[Scorer]:
    return LogScorer if is_log else pkgutil.resolve_name(SCORERS[method])


class Stream:
    __slots__ = (
        "_field_indices",
        "_saved_row_count",
        "aggregator",
        "backlog",
        "checked_arrival_count",
        "checked_at",
        "counters",
        "fields",
        "has_deferred_field_change",
        "incidents",
        "name",
        "previous_peak_score",
        "row_bytes",
        "score_batch",
        "scorer",
        "submitted_fit",
        "width_mismatch_count",
    )

    def __init__(self, name: str, scorer: Scorer, aggregator: Aggregator | None = None) -> None:
        self.name = name
        self.scorer = scorer
        self.incidents = IncidentTracker()
        self.counters = StreamCounters()
        self.backlog: list[BacklogEntry] = []
        self.has_deferred_field_change = False  # whether a block in `backlog` needs other fields
        self.submitted_fit: FitJob | None = None
        self.width_mismatch_count = 0  # consecutive messages of unnamed values with the wrong width
        # Written by `maintenance.update_activity`.
        self.checked_at = 0.0
        self.checked_arrival_count = -1
        self.previous_peak_score = 0.0
        self.set_aggregator(aggregator)
        self._update_fields()

    @property
    def settings(self) -> DetectorSettings:
        return self.scorer.settings

    @property
    def log(self) -> LogAggregator | None:
        return self.aggregator if isinstance(self.aggregator, LogAggregator) else None

    @property
    def arrival_count(self) -> int:
        """Increases with any input, whether or not it completes a row."""
        return self.aggregator.input_count if self.aggregator else self.scorer.row_count

    @property
    def has_unsaved_changes(self) -> bool:
        return self._saved_row_count != self.scorer.row_count

    def mark_saved(self) -> None:
        self._saved_row_count = self.scorer.row_count

    def mark_unsaved(self) -> None:
        """Record a change other than a scored row."""
        self._saved_row_count = -1

    def list_backlog_blocks(self) -> list[Block]:
        """Return the backlog as blocks, which are never modified."""
        return [
            entry.copy_to_block(self.name) if isinstance(entry, RowQueue) else entry for entry in self.backlog
        ]

    def set_aggregator(self, aggregator: Aggregator | None) -> None:
        self.aggregator = aggregator
        if isinstance(self.scorer, LogScorer) and self.log:
            self.scorer.attach_aggregator(self.log)

    def replace_scorer(self, scorer: Scorer) -> None:
        self.scorer = scorer
        self._update_fields()

    def add_fields(self, names: FieldNames, max_field_count: int) -> None:
        self.scorer.add_fields(names, max_field_count)
        self._update_fields()

    def reset(self, fields: FieldNames) -> None:
        """Discard all that the scorer and the aggregator have learnt."""
        self.scorer.reset(fields)
        self.set_aggregator(create_aggregator(self.name, self.settings, LogState() if self.log else None))
        self.counters.training = None
        self.incidents.unconfirmed_change = None
        self._update_fields()

    def has_fields(self, names: FieldNames | None, width: int) -> bool:
        """Whether rows with these `names`, or with `width` unnamed values, need no change of fields."""
        if not names:
            return width == len(self.fields)
        return names == self.fields or all(map(self._get_field_indices().__contains__, names))

    def align_row(self, names: FieldNames, values: bytes) -> bytes:
        """Return float64 `values` in the order of `fields`, with NaN for those not in `names`."""
        field_indices = self._get_field_indices()
        aligned = _NAN * len(self.fields)
        for name, value in zip(names, memoryview(values).cast("d"), strict=True):
            aligned[field_indices[name]] = value
        return aligned.tobytes()

    def align_columns(self, table: NDArray[Any], names: FieldNames | None, fill_value: float) -> NDArray[Any]:
        """Return `table` with one column for each of `fields`."""
        if not names or names == self.fields:
            return table
        field_indices = self._get_field_indices()
        aligned = np.full((len(table), len(self.fields)), fill_value, table.dtype)
        aligned[:, [field_indices[name] for name in names]] = table
        return aligned

    def count_lost_rows(self, seq: int, row_count: int) -> int:
        """Return how many rows the producer skipped. A `seq` that decreases means that it restarted."""
        counters = self.counters
        lost_count = max(seq - counters.next_seq, 0) if counters.next_seq is not None else 0
        counters.next_seq = min(seq + row_count, MAX_SEQ)
        counters.lost_row_count = min(counters.lost_row_count + lost_count, MAX_SEQ)
        return lost_count

    def _update_fields(self) -> None:
        """Copy what is read for each row from the scorer."""
        self.fields = self.scorer.fields
        self.row_bytes = 8 * len(self.fields)
        self.score_batch = type(self.scorer).score_batch
        self._field_indices: dict[str, int] | None = None
        self.mark_unsaved()

    def _get_field_indices(self) -> dict[str, int]:
        if self._field_indices is None:
            self._field_indices = {name: index for index, name in enumerate(self.fields)}
        return self._field_indices

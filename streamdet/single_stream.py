"""An engine with one stream and inline fits, behind `Detector`, river and Spark."""

import sys
import threading
from functools import lru_cache
from typing import Any, Self

import numpy as np
from msgspec.structs import replace

from streamdet.aggregation import IntervalAggregator
from streamdet.config.detector import MAX_FIELDS, DetectorSettings
from streamdet.config.schema import Limits, Settings
from streamdet.config.validation import parse_section
from streamdet.detection.verdicts import VerdictBatch, Verdicts
from streamdet.engine.engine import Engine
from streamdet.engine.output import EngineOutput
from streamdet.engine.stream import Stream
from streamdet.numerics.array_types import Float64Array, Int64Array
from streamdet.records import Block, FieldNames, RejectedInputError
from streamdet.storage.snapshot import capture_snapshot, decode_snapshot, encode_snapshot

_LIMITS = Limits(fields=MAX_FIELDS, name_length=sys.maxsize, memory_mb=sys.maxsize)
_MAX_SHARED_ROW_COUNT = 1024


def parse_detector_settings(keywords: dict[str, Any]) -> DetectorSettings:
    plain = {key: value.item() if isinstance(value, np.generic) else value for key, value in keywords.items()}
    settings = Settings(detector=parse_section(plain, DetectorSettings))  # checks keys that need other keys
    return settings.detector.fill_defaults(is_log=False)


class SingleStreamEngine:
    """Every row has its verdict when the call returns. `stream` is None until the first row.

    Kernels release the GIL, so a caller that threads may share holds `lock` around each use.
    """

    def __init__(self, name: str, settings: DetectorSettings, snapshot: bytes | None = None) -> None:
        self.lock = threading.RLock()
        self.name = name
        self.settings = settings
        self.stream: Stream | None = None
        self._engine = Engine(Settings(detector=settings, limits=_LIMITS), include_expected=True)
        if snapshot is not None:
            self._restore_stream(decode_snapshot(snapshot))

    @classmethod
    def from_stream(cls, stream: Stream) -> Self:
        engine = cls(stream.name, stream.settings)
        engine._restore_stream(stream)
        return engine

    @property
    def fields(self) -> FieldNames:
        """The input's fields, from which `interval` may derive others."""
        if self.stream and isinstance(self.stream.aggregator, IntervalAggregator):
            return self.stream.aggregator.fields
        return self.stream.fields if self.stream else ()

    def process(self, names: FieldNames | None, rows: Float64Array, times: Float64Array | None) -> Verdicts:
        """`rows` is writable and in C order. Raises ValueError for rows that the stream rejects."""
        stream = self.stream
        if stream is None:
            if not len(rows):
                return _collect_verdicts(self._engine.flush())
            try:
                stream = self.stream = self._engine.registry.create_stream(self.name, names, rows.shape[1])
            except RejectedInputError as rejection:
                raise ValueError(str(rejection)) from None
        has_fields = names == stream.fields if names else rows.shape[1] == len(stream.fields)
        if has_fields and stream.aggregator is None:
            return _collect_verdicts(self._engine.process_aligned(stream, _create_batch(stream, rows, times)))
        if names is None and (field_count := len(self.fields)) not in (0, rows.shape[1]):
            raise ValueError(f"earlier rows had {field_count} fields, but these have {rows.shape[1]}")
        return _collect_verdicts(self._engine.process(Block(self.name, names, rows, times)))

    def set_timezone(self, timezone: str | None) -> None:
        """Set the calendar's zone, before the first row."""
        self.settings = replace(self.settings, timezone=timezone)
        self._engine.apply_settings(Settings(detector=self.settings, limits=_LIMITS))

    def preview(
        self, rows: Float64Array, times: Float64Array | None, names: FieldNames | None = None
    ) -> Verdicts:
        """Score rows, and change nothing. Columns whose `names` the stream lacks are ignored."""
        stream = self.stream
        if stream is None:
            raise ValueError("learn=False requires a detector that has already learnt rows")
        if stream.aggregator is not None:
            raise ValueError("learn=False cannot be combined with the setting `interval`")
        if names is None and rows.shape[1] != len(stream.fields):
            raise ValueError(f"earlier rows had {len(stream.fields)} fields, but these have {rows.shape[1]}")
        if names is not None and names != stream.fields:
            columns = dict(zip(names, rows.T, strict=True))
            missing = np.full(len(rows), np.nan)
            rows = np.column_stack([columns.get(field, missing) for field in stream.fields])
        batch = _create_batch(stream, rows, times)
        stream.scorer.preview_batch(batch)
        return Verdicts(batch, [])

    def finish(self) -> Verdicts:
        """Close the last interval."""
        self._engine.finish_input()
        return _collect_verdicts(self._engine.flush())

    def encode(self) -> bytes | None:
        """Return the snapshot, or None before the first row."""
        return encode_snapshot(capture_snapshot(self.stream)) if self.stream else None

    def __reduce__(self) -> tuple[Any, ...]:
        # A scorer's state may hold the addresses of its arrays, so a plain copy would write to the original.
        with self.lock:
            return SingleStreamEngine, (self.name, self.settings, self.encode())

    def _restore_stream(self, stream: Stream) -> None:
        self.stream = stream
        status = stream.scorer.get_status()
        if status.is_silenced:  # a silence ends by the daemon's clock, and there is none here
            stream.scorer.set_mode(is_frozen=status.is_frozen, is_silenced=False)
        has_backlog = bool(stream.backlog)
        self._engine.add_stream(stream)
        if has_backlog:
            self._engine.flush()  # the verdicts of a daemon's deferred rows belong to no call


def _create_run(row_count: int) -> tuple[Int64Array, Float64Array]:
    """Return the `row_counts` and the `time` of a batch of one run without times."""
    return np.array([row_count], np.int64), np.full(row_count, np.nan)


_get_shared_run = lru_cache(maxsize=16)(_create_run)  # creating the arrays takes longer than scoring a row


def _create_batch(stream: Stream, rows: Float64Array, times: Float64Array | None) -> VerdictBatch:
    row_count = len(rows)
    row_counts, no_times = (_get_shared_run if row_count <= _MAX_SHARED_ROW_COUNT else _create_run)(row_count)
    times = no_times if times is None else times
    return VerdictBatch(
        [stream.name], [stream.fields], row_counts, rows.ravel(), times, include_expected=True
    )


def _collect_verdicts(output: EngineOutput) -> Verdicts:
    if output.rejections:
        raise ValueError(str(output.rejections[0]))
    if len(output.verdicts) == 1 and not output.incident_events:
        return Verdicts(output.verdicts[0], [])
    events = [event.incident for event in output.incident_events]
    return Verdicts(VerdictBatch.concatenate(output.verdicts), events)

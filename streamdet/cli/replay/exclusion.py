"""`replay --exclude`: periods whose rows are scored but not learnt."""

from collections.abc import Sequence
from datetime import date, datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streamdet.engine.engine import Engine
from streamdet.errors import SettingsError
from streamdet.numerics.array_types import BoolArray, Float64Array
from streamdet.records import Block, LogLines, RejectedInputError, Row, RowBatch
from streamdet.timestamps.zones import load_timezone


class Period(NamedTuple):
    """Epoch seconds. Both ends are included."""

    start: float
    end: float


def parse_period(text: str, timezone: str | None) -> Period:
    """Parse FROM/TO. A time without an offset is in `timezone`, and a TO without a time includes its day."""
    try:
        start_text, end_text = (part.strip().upper() for part in text.split("/"))
        start = datetime.fromisoformat(start_text)
        end = datetime.fromisoformat(end_text)
    except ValueError:
        raise SettingsError(
            f"--exclude: expected FROM/TO in ISO 8601, such as 2026-03-01T08:00/2026-03-02; got {text!r}"
        ) from None
    if _is_date(end_text):
        end += timedelta(days=1, microseconds=-1)
    zone = load_timezone(timezone)
    period = Period(*(time.replace(tzinfo=time.tzinfo or zone).timestamp() for time in (start, end)))
    if period.start > period.end:
        raise SettingsError(f"--exclude: FROM must not be after TO; got {text!r}")
    return period


def _is_date(text: str) -> bool:
    try:
        date.fromisoformat(text)
    except ValueError:
        return False
    return True


class ExcludingSink:
    """A `RowSink` that freezes a stream while its rows are within `periods`."""

    def __init__(self, engine: Engine, periods: Sequence[Period]) -> None:
        self.excluded_count = 0  # of rows, or of a log's buckets
        self.reject_input = engine.reject_input
        self._engine = engine
        self._periods = periods
        self._frozen_streams: set[str] = set()

    def add_row(self, row: Row) -> None:
        stream, fields, values, time, seq = row
        self.add_block(Block(stream, fields, np.frombuffer(values)[None], np.array([time]), seq))

    def add_row_batch(self, batch: RowBatch) -> list[int]:
        return list(range(len(batch.streams)))

    def add_lines(self, lines: LogLines) -> None:
        self._engine.add_lines(lines._replace(lines=[]))  # creates the stream
        if (stream := self._engine.streams.get(lines.stream)) and stream.log:
            stream.log.is_excluded = self._is_bucket_excluded
            self._engine.add_lines(lines)

    def add_block(self, block: Block) -> None:
        if block.times is None:
            raise SettingsError("--exclude requires rows with times")
        try:
            stream = self._engine.streams.get(block.stream) or self._engine.registry.create_stream(
                block.stream, block.fields, block.rows.shape[1]
            )
        except RejectedInputError as rejection:
            return self.reject_input(rejection, len(block.rows))
        is_excluded = self._get_excluded_mask(block.times)
        self.excluded_count += int(is_excluded.sum())
        boundaries = np.flatnonzero(np.diff(is_excluded)) + 1
        for start, end in pairwise([0, *boundaries.tolist(), len(is_excluded)]):
            is_frozen = stream.name in self._frozen_streams
            if start < end and is_excluded[start] != is_frozen:
                if stream.aggregator:  # this row completes an interval from before the boundary
                    self._engine.add_block(block.slice_rows(slice(start, start + 1)))
                    start += 1
                self._engine.apply_command(stream, "thaw" if is_frozen else "freeze")
                self._frozen_streams ^= {stream.name}
            self._engine.add_block(block.slice_rows(slice(start, end)))

    def thaw_streams(self) -> None:
        while self._frozen_streams:
            self._engine.apply_command(self._engine.streams[self._frozen_streams.pop()], "thaw")

    def _get_excluded_mask(self, times: Float64Array) -> BoolArray:
        return np.any([(times >= start) & (times <= end) for start, end in self._periods], axis=0)

    def _is_bucket_excluded(self, start_time: float, end_time: float) -> bool:
        is_excluded = any(start < end_time and start_time <= end for start, end in self._periods)
        self.excluded_count += is_excluded
        return is_excluded

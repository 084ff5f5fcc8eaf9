"""The one path from rows to verdicts, for the daemon, `replay`, `Detector`, river and Spark."""

from array import array
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

import numpy as np

from streamdet.aggregation import IntervalAggregator
from streamdet.config.schema import Settings
from streamdet.detection.verdicts import VerdictBatch
from streamdet.engine import commands, maintenance
from streamdet.engine.fits import InlineExecutor
from streamdet.engine.output import EngineOutput
from streamdet.engine.pipeline import BATCH_BYTES, MAX_NARROW_ROW_BYTES, ScoringPipeline
from streamdet.engine.registry import StreamRegistry
from streamdet.engine.router import BlockRouter
from streamdet.engine.row_batches import add_row_batch
from streamdet.engine.stream import Stream
from streamdet.incidents.events import CloseReason, Incident
from streamdet.incidents.record import Mark
from streamdet.logs import ParsedLines
from streamdet.numerics.array_types import Float64Array
from streamdet.records import (
    REJECTION_REASONS,
    Block,
    FieldNames,
    LogLines,
    RejectedInputError,
    Row,
    RowBatch,
    create_default_field_names,
)
from streamdet.sharding import UNSHARDED, Shard

MAX_BACKLOG_BYTES = 32 << 20
MAX_WIDE_BACKLOG_BYTES = 128 << 20  # in addition: wide streams have larger rows and longer fits
MAX_EARLY_ROWS = 64  # With more in a flush, deferring the rows after a pause would cost throughput.


class Engine:
    """A `RowSink`. All results, of input and of commands alike, are returned by the next `flush`.

    Args:
        fit_executor: Receives a `FitTask` for each fit. By default, fits run inline.
        clock: Monotonic seconds. If given, `flush` scores backlogs only for a bounded time.
        context_rows: If positive, an `opened` event has a context from this many rows before the incident.
        isolate_failures: Whether a stream's exception goes to `remove_failed_streams` instead of propagating.
        include_expected: Whether batches have the `expected` column.
    """

    def __init__(
        self,
        settings: Settings,
        fit_executor: Executor | None = None,
        shard: Shard = UNSHARDED,
        *,
        clock: Callable[[], float] | None = None,
        context_rows: int = 0,
        isolate_failures: bool = False,
        include_expected: bool = False,
    ) -> None:
        self.registry = StreamRegistry(settings, shard)
        self.streams = self.registry.streams
        self.rejected = Counter(dict.fromkeys(REJECTION_REASONS, 0))
        self.lost_rows = 0
        self.now: float | None = None  # the arrival time of the current input, if the caller has a clock
        self._pipeline = ScoringPipeline(
            fit_executor or InlineExecutor(), clock, context_rows, include_expected
        )
        self._pipeline.failures = {} if isolate_failures else None
        self._router = BlockRouter(self.registry, self._pipeline, self.reject_input)

    @property
    def backlog_rows(self) -> int:
        return self._pipeline.backlog_rows

    @property
    def backlog_bytes(self) -> int:
        return self._pipeline.backlog_bytes

    @property
    def backlog_stream_count(self) -> int:
        return len(self._pipeline.backlog_start_times)

    @property
    def backlog_seconds(self) -> float:
        """The longest time for which a stream has had a backlog without a break. Any thread may read it."""
        clock = self._pipeline.clock
        start_times = list(self._pipeline.backlog_start_times.values())
        return clock() - min(start_times) if clock and start_times else 0.0

    @property
    def is_backlog_full(self) -> bool:
        """Whether the caller should stop adding input."""
        wide_bytes = self._pipeline.wide_backlog_bytes
        return self.backlog_bytes - wide_bytes > MAX_BACKLOG_BYTES or wide_bytes > MAX_WIDE_BACKLOG_BYTES

    @property
    def has_runnable_streams(self) -> bool:
        """Whether another `flush` would make progress without new input or a finished fit."""
        return bool(self._router.runnable_streams)

    @property
    def unchecked_stream_names(self) -> set[str]:
        """The streams given rows since the last `flush` that a deferred change of fields may yet reject."""
        return self._router.unchecked_stream_names

    @property
    def pending_rejections(self) -> list[RejectedInputError]:
        """The rejections that the next `flush` returns."""
        return self._pipeline.output.rejections

    def get_stream_fields(self, name: str) -> FieldNames | None:
        stream = self.streams.get(name)
        return stream.fields if stream else None

    # Output

    def process(self, batch: Block | LogLines) -> EngineOutput:
        if isinstance(batch, Block):
            self.add_block(batch)
        else:
            self.add_lines(batch)
        return self.flush()

    def process_aligned(self, stream: Stream, batch: VerdictBatch) -> EngineOutput:
        """Score one run that has exactly the fields of `stream`, with no copy. The stream has no backlog."""
        self._pipeline.score_buffer()
        self._pipeline.score_batch([stream], batch)
        return self.flush()

    def flush(self, on_verdicts: Callable[[VerdictBatch], None] | None = None) -> EngineOutput:
        """Score the rows that do not wait for a fit, and return the output since the last call.

        `on_verdicts` is called with each batch of the output, in order and as early as possible: describing
        an incident takes many times as long as flagging the row that opens it.
        """
        pipeline = self._pipeline
        passed_count = 0
        if on_verdicts and len(pipeline.buffer.times) <= MAX_EARLY_ROWS:
            passed_count = self._score_ahead_of_pauses(on_verdicts)
        pipeline.score_buffer()
        self._router.run_backlogs()
        self._router.unchecked_stream_names.clear()
        output = pipeline.output
        pipeline.output = EngineOutput([], [], [])
        if on_verdicts:
            for batch in output.verdicts[passed_count:]:
                on_verdicts(batch)
        return output

    def remove_failed_streams(self) -> list[tuple[Stream, Exception]]:
        """Call after `flush`. Remove each stream whose scorer or aggregator raised, and return the errors."""
        failures = self._pipeline.failures
        if not failures:
            return []
        for stream in failures:
            self._pipeline.discard_backlog(stream)
            self.registry.remove_stream(stream)
        self._pipeline.failures = {}
        return list(failures.items())

    # Input

    def add_row(self, row: Row) -> None:
        """Raises RejectedInputError."""
        name, names, values, time, seq = row
        stream = self.streams.get(name) or self.registry.create_stream(name, names, len(values) // 8)
        if seq is not None:
            self.lost_rows += stream.count_lost_rows(seq, 1)
        if stream.aggregator:
            return self._aggregate(stream, names, np.frombuffer(values)[None], np.array([time]))
        needs_routing = stream.has_deferred_field_change or stream.row_bytes > MAX_NARROW_ROW_BYTES
        if needs_routing or not (names == stream.fields if names else len(values) == stream.row_bytes):
            if needs_routing or not names or not stream.has_fields(names, len(names)):
                block = Block(name, names, np.frombuffer(values)[None], np.array([time]))
                return self._router.add_block(stream, block)
            values = stream.align_row(names, values)
        stream.width_mismatch_count = 0
        buffer = self._pipeline.get_buffer(stream)
        if stream.backlog:
            return self._pipeline.defer_rows(stream, 1, values, array("d", [time]))
        buffer.streams.append(stream)
        buffer.row_counts.append(1)
        buffer.value_parts.append(values)
        buffer.value_bytes += stream.row_bytes
        buffer.times.append(time)
        if buffer.value_bytes >= BATCH_BYTES:
            self._pipeline.score_buffer()

    def add_block(self, block: Block) -> None:
        row_count, width = block.rows.shape
        if row_count == 0:
            return
        try:
            stream = self.streams.get(block.stream) or self.registry.create_stream(
                block.stream, block.fields, width
            )
            if block.seq is not None:
                self.lost_rows += stream.count_lost_rows(block.seq, row_count)
            if stream.aggregator:
                self._aggregate(stream, block.fields, block.rows, block.times)
            else:
                self._router.add_block(stream, block)
        except RejectedInputError as rejection:
            self.reject_input(rejection, row_count)

    def add_lines(self, lines: LogLines, on_parsed: Callable[[ParsedLines], None] | None = None) -> None:
        """`on_parsed` receives the redacted form of the lines, for `add_parsed_lines`."""
        try:
            stream = self.registry.get_or_create_log(lines.stream)
        except RejectedInputError as rejection:
            self.reject_input(rejection, len(lines.lines))
            return
        assert stream.log
        stream.log.set_timestamp_options(lines.timezone, lines.date_order)
        stream.mark_unsaved()
        self._add_aggregated(stream, stream.log.add_lines(lines.lines, self.now, on_parsed))

    def add_parsed_lines(self, lines: ParsedLines) -> None:
        """Raises RejectedInputError."""
        stream = self.registry.get_or_create_log(lines.stream)
        assert stream.log
        stream.mark_unsaved()
        self._add_aggregated(stream, stream.log.add_parsed_lines(lines, self.now))

    def add_row_batch(self, rows: RowBatch) -> list[int]:
        """Add the rows whose streams have exactly these fields, and return the indices of the others."""
        other_indices, lost_count = add_row_batch(rows, self.streams, self._pipeline, self._router)
        self.lost_rows += lost_count
        return other_indices

    def reject_input(self, rejection: RejectedInputError, rows: int | None = None) -> None:
        rejection.row_count = rows or rejection.row_count
        self.rejected[rejection.reason] += rejection.row_count
        self._pipeline.output.rejections.append(rejection.with_traceback(None))

    def finish_input(self) -> None:
        """Close each aggregator's last interval."""
        for stream in self.streams.values():
            if stream.aggregator:
                self._add_aggregated(stream, stream.aggregator.finish())

    # Streams, commands and time

    def add_stream(self, stream: Stream) -> None:
        """Add a stream from a snapshot, under the current settings."""
        blocks = stream.list_backlog_blocks()
        stream.backlog = []
        for block in blocks:
            self._pipeline.defer_block(stream, block)
        with self._modify(stream):
            self.registry.register_stream(stream)

    def apply_settings(self, settings: Settings) -> None:
        self.registry.set_settings(settings)
        for stream in list(self.streams.values()):
            with self._modify(stream):
                self.registry.register_stream(stream)

    def apply_command(
        self, stream: Stream, action: commands.Action, until: float = 0.0, then_accept: bool = False
    ) -> str | None:
        """`until` and `then_accept` apply to "silence". For "accept", return what it acted on."""
        with self._modify(stream):
            return commands.apply_command(stream, action, until, then_accept)

    def mark_incident(self, stream: Stream, incident: Incident, mark: Mark) -> None:
        with self._modify(stream):
            commands.mark_incident(stream, incident, mark)

    def close_incident(self, stream: Stream, reason: CloseReason) -> None:
        """End the open incident, if any, without accepting it."""
        with self._modify(stream):
            stream.scorer.close_incident(reason)
            stream.mark_unsaved()

    def advance_time(self, stream: Stream, monotonic_time: float, wall_time: float) -> bool:
        """Close due intervals and end a silence. Return True if the stream has expired and was removed."""
        if self.streams.get(stream.name) is not stream:
            return False
        if stream.aggregator:
            self._add_aggregated(stream, stream.aggregator.advance_time(wall_time))
        if commands.is_silence_over(stream, wall_time):
            with self._modify(stream):
                commands.end_silence(stream)
        if stream.arrival_count != stream.checked_arrival_count:
            self.registry.update_memory_usage(stream)
        maintenance.update_activity(stream, monotonic_time)
        if not maintenance.is_expired(stream):
            return False
        self.close_incident(stream, "expired")
        if stream in (self._pipeline.failures or ()):
            return False
        self.registry.remove_stream(stream)
        return True

    def resume_aggregators(self, wall_time: float) -> None:
        """Keep downtime or a clock adjustment before `wall_time` from being counted as missing input."""
        for stream in self.streams.values():
            if stream.aggregator:
                stream.aggregator.reset_arrival_time(wall_time)

    def _score_ahead_of_pauses(self, on_verdicts: Callable[[VerdictBatch], None]) -> int:
        """Pass on the verdicts up to each stream's first pause, then resume. Return the number of batches."""
        paused_streams: list[Stream] = []
        self._pipeline.score_buffer(on_pause=paused_streams.append)
        batches = self._pipeline.output.verdicts
        for batch in batches:
            on_verdicts(batch)
        for stream in paused_streams:
            self._resume_stream(stream)
        return len(batches)

    def _resume_stream(self, stream: Stream) -> None:
        self._pipeline.resume_scorer(stream)
        if stream.backlog:
            self._router.runnable_streams[stream] = None

    @contextmanager
    def _modify(self, stream: Stream) -> Iterator[None]:
        """Apply a change to `stream` after the rows that were added before it."""
        self._pipeline.score_buffer()
        yield
        self._resume_stream(stream)

    def _aggregate(
        self, stream: Stream, names: FieldNames | None, rows: Float64Array, times: Float64Array | None
    ) -> None:
        aggregator = stream.aggregator
        if not isinstance(aggregator, IntervalAggregator):
            raise RejectedInputError(
                "wrong_kind", f"{stream.name!r} is a log; give the rows a stream of their own"
            )
        names = names or create_default_field_names(rows.shape[1])
        if new_names := aggregator.find_new_fields(names):
            self.registry.check_aggregator_fields(stream, len(aggregator.fields), new_names)
        stream.mark_unsaved()
        self._add_aggregated(stream, aggregator.add_rows(names, rows, times, self.now))

    def _add_aggregated(self, stream: Stream, blocks: Iterator[Block]) -> None:
        try:
            for block in blocks:
                try:
                    self._router.add_block(stream, block)
                except RejectedInputError as rejection:
                    self.reject_input(rejection, len(block.rows))
                if stream.log:
                    self._pipeline.score_buffer()  # while the aggregator still has these rows' templates
        except Exception as error:
            self._pipeline.record_failure(stream, error)

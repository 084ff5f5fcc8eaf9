"""Scores aligned rows in batches, submits fits, and defers the rows of a stream that waits for one."""

from collections import deque
from collections.abc import Buffer, Callable
from concurrent.futures import Executor

import numpy as np

from streamdet.detection.verdicts import VerdictBatch
from streamdet.engine.backlog import BacklogEntry, RowQueue
from streamdet.engine.fits import FitTask
from streamdet.engine.output import EngineOutput, IncidentContext, IncidentEvent
from streamdet.engine.row_buffer import RowBuffer
from streamdet.engine.stream import Stream
from streamdet.incidents.events import Incident
from streamdet.numerics.array_types import Int64Array
from streamdet.records import Block, RejectedInputError

BATCH_BYTES = 1 << 19  # of values; a batch of this size stays in the second-level cache
BLOCK_OVERHEAD_BYTES = 500  # of the Python objects of a queued block or message
MAX_CONTEXT_ROWS = 4096
MAX_NARROW_FIELDS = 128
MAX_NARROW_ROW_BYTES = 8 * MAX_NARROW_FIELDS


class ScoringPipeline:
    def __init__(
        self,
        fit_executor: Executor,
        clock: Callable[[], float] | None,
        context_rows: int,
        include_expected: bool,
    ) -> None:
        self.fit_executor = fit_executor
        self.clock = clock
        self.include_expected = include_expected
        self.buffer = RowBuffer()
        self.output = EngineOutput([], [], [])
        self.finished_streams: deque[Stream] = deque()  # whose fit has ended; appended to by any thread
        self.backlog_rows = 0
        self.backlog_bytes = 0
        self.wide_backlog_bytes = 0  # the part in blocks of over MAX_NARROW_FIELDS columns
        self.backlog_start_times: dict[Stream, float] = {}  # of the streams that have a backlog
        self.failures: dict[Stream, Exception] | None = None  # if None, a stream's exception propagates
        self._context_rows = context_rows

    def get_buffer(self, stream: Stream) -> RowBuffer:
        """Return a buffer to which runs of `stream` may be added."""
        if self.buffer.streams and self.buffer.streams[0].score_batch is not stream.score_batch:
            self.score_buffer()
        return self.buffer

    def add_block(self, stream: Stream, block: Block) -> None:
        """The stream must have the block's fields."""
        row_count = BATCH_BYTES // stream.row_bytes
        while not stream.backlog:
            head = block.slice_rows(slice(row_count)) if len(block.rows) > row_count else block
            rows = stream.align_columns(head.rows, head.fields, np.nan)
            mask = (
                None
                if head.is_forward_filled is None
                else stream.align_columns(head.is_forward_filled, head.fields, 0)
            )
            self.get_buffer(stream).add_run(stream, rows, head.times, mask)
            if self.buffer.value_bytes >= BATCH_BYTES:
                self.score_buffer()
            if head is block:
                return
            block = block.slice_rows(slice(row_count, None))
        self.defer_block(stream, block)

    def score_buffer(self, on_pause: Callable[[Stream], None] | None = None) -> None:
        buffer = self.buffer
        if buffer.streams:
            self.buffer = RowBuffer()
            self.score_batch(buffer.streams, buffer.create_batch(self.include_expected), on_pause)

    def score_batch(
        self, streams: list[Stream], batch: VerdictBatch, on_pause: Callable[[Stream], None] | None = None
    ) -> None:
        """`streams` has the stream of each run. `on_pause`, if given, replaces `resume_scorer`."""
        scorers = [stream.scorer for stream in streams]
        handle_pause = on_pause or self.resume_scorer
        scored_counts = streams[0].score_batch(scorers, batch, lambda run: handle_pause(streams[run]))
        if scored_counts.tobytes() != batch.row_counts.tobytes():
            self._defer_unscored_rows(streams, batch, scored_counts)
            batch = batch.truncate_runs(scored_counts)
        if batch.streams:
            self.output.verdicts.append(batch)

    def resume_scorer(self, stream: Stream) -> None:
        """Let the scorer do what is due, submit its fit, and collect its events."""
        try:
            self._resume_scorer(stream)
        except Exception as error:
            self.record_failure(stream, error)

    def record_failure(self, stream: Stream, error: Exception) -> None:
        """Raise `error`, unless failures are isolated and it may be due to the state of `stream`."""
        if self.failures is None or isinstance(error, MemoryError | RejectedInputError):
            raise error
        self.failures.setdefault(stream, error)

    def discard_backlog(self, stream: Stream) -> None:
        for block in stream.list_backlog_blocks():
            self.count_backlog(block, -1)
        stream.backlog = []
        self.backlog_start_times.pop(stream, None)

    def defer_block(self, stream: Stream, block: Block) -> None:
        self._append_to_backlog(stream, block)
        self.count_backlog(block, 1)

    def defer_rows(self, stream: Stream, row_count: int, values: Buffer, times: Buffer) -> None:
        """Defer rows that are aligned to the stream's fields. Both buffers hold float64 numbers."""
        width = len(stream.fields)
        size = row_count * stream.row_bytes
        queue = stream.backlog[-1] if stream.backlog else None
        if not (isinstance(queue, RowQueue) and queue.width == width and len(queue.values) < BATCH_BYTES):
            queue = RowQueue(width)
            self._append_to_backlog(stream, queue)
            size += BLOCK_OVERHEAD_BYTES
        queue.add_rows(values, times)
        stream.mark_unsaved()
        self._add_to_counts(row_count, width, size)

    def count_backlog(self, block: Block, sign: int) -> None:
        row_count, width = block.rows.shape
        self._add_to_counts(sign * row_count, width, sign * (BLOCK_OVERHEAD_BYTES + 8 * row_count * width))

    def _add_to_counts(self, row_count: int, width: int, size: int) -> None:
        self.backlog_rows += row_count
        self.backlog_bytes += size
        if width > MAX_NARROW_FIELDS:
            self.wide_backlog_bytes += size

    def _append_to_backlog(self, stream: Stream, entry: BacklogEntry) -> None:
        stream.backlog.append(entry)
        stream.mark_unsaved()
        if stream not in self.backlog_start_times:
            self.backlog_start_times[stream] = self.clock() if self.clock else 0.0

    def _defer_unscored_rows(
        self, streams: list[Stream], batch: VerdictBatch, scored_counts: Int64Array
    ) -> None:
        """Defer the rows past `scored_counts` of each run."""
        (runs,) = (scored_counts < batch.row_counts).nonzero()
        unscored_counts = (batch.row_counts - scored_counts)[runs].tolist()
        row_ends = batch.row_counts.cumsum()[runs].tolist()
        value_starts = (batch.value_offsets + scored_counts * batch.field_counts)[runs].tolist()
        for run, row_count, row_end, value_start in zip(
            runs.tolist(), unscored_counts, row_ends, value_starts, strict=True
        ):
            stream = streams[run]
            value_slice = slice(value_start, value_start + row_count * len(stream.fields))
            values = batch.values[value_slice]
            times = batch.time[row_end - row_count : row_end]
            if len(batch.is_forward_filled):
                mask = batch.is_forward_filled[value_slice].reshape(row_count, -1).copy()
                rows = values.reshape(row_count, -1).copy()
                self.defer_block(stream, Block(stream.name, None, rows, times.copy(), is_forward_filled=mask))
            else:
                self.defer_rows(stream, row_count, values.data, times.data)

    def _resume_scorer(self, stream: Stream) -> None:
        scorer = stream.scorer
        scorer.resume()
        while (job := scorer.pending_fit) is not None and job is not stream.submitted_fit:
            stream.submitted_fit = job
            self.fit_executor.submit(FitTask(stream, job, self.finished_streams))
            if scorer.is_waiting:
                scorer.resume()
        stream.submitted_fit = scorer.pending_fit
        for incident in scorer.take_events():
            stream.incidents.add_event(incident)
            context = self._create_context(stream, incident)
            self.output.incident_events.append(IncidentEvent(stream.name, incident, context))

    def _create_context(self, stream: Stream, incident: Incident) -> IncidentContext | None:
        if not self._context_rows or incident.event != "opened":
            return None
        first_row = max(incident.first_row - self._context_rows, incident.row - MAX_CONTEXT_ROWS, 0)
        values = stream.scorer.get_rows(np.arange(first_row, incident.row + 1))
        return IncidentContext(stream.scorer.summarize_model(), first_row, values)

"""Takes each block to the pipeline or to its stream's backlog, and works off the backlogs in turn.

With a clock, the work of one `run_backlogs` call is bounded: large blocks, all rows of wide streams and
bursts of new fields pass through the backlog, and are processed in time slices.
The order of a stream's rows never changes.
"""

from collections import OrderedDict, deque
from collections.abc import Callable

from streamdet.engine.pipeline import BATCH_BYTES, MAX_NARROW_FIELDS, ScoringPipeline
from streamdet.engine.registry import StreamRegistry
from streamdet.engine.stream import Stream
from streamdet.records import Block, RejectedInputError

TURN_SECONDS = 0.01  # shared by the streams of one `run_backlogs` call
MIN_SLICE_SECONDS = 0.001
FIRST_WIDE_BATCH_ROWS = 4  # doubled until the slice ends, since the cost of a wide row is unknown


class BlockRouter:
    def __init__(
        self,
        registry: StreamRegistry,
        pipeline: ScoringPipeline,
        reject_input: Callable[[RejectedInputError, int], None],
    ) -> None:
        self.runnable_streams: OrderedDict[Stream, None] = OrderedDict()
        self.unchecked_stream_names: set[str] = set()  # see `Engine.unchecked_stream_names`
        self._registry = registry
        self._pipeline = pipeline
        self._reject_input = reject_input
        self._clock = pipeline.clock
        self._field_change_seconds = 0.0  # since the last `run_backlogs`

    def add_block(self, stream: Stream, block: Block) -> None:
        """Raises RejectedInputError even if the block would wait, unless that depends on waiting blocks."""
        pipeline = self._pipeline
        width = block.rows.shape[1]
        has_fields = stream.has_fields(block.fields, width)
        if stream.has_deferred_field_change:
            if not has_fields:
                self._registry.check_field_limits(stream, block.fields, width)
        elif has_fields:
            stream.width_mismatch_count = 0
        else:
            pipeline.score_buffer()
            self._registry.check_field_change(stream, block.fields, width)
        is_deferred = False
        if not has_fields and self._field_change_seconds > TURN_SECONDS:
            stream.has_deferred_field_change = is_deferred = True
            self._defer_to_time_slice(stream, block)
        elif not has_fields:
            is_deferred = not self._change_fields_or_defer(stream, block)
        if stream.has_deferred_field_change:
            self.unchecked_stream_names.add(stream.name)
        if is_deferred:
            return
        if self.needs_time_slices(len(stream.fields), len(block.rows)) and not stream.backlog:
            self._defer_to_time_slice(stream, block)
        else:
            pipeline.add_block(stream, block)

    def needs_time_slices(self, field_count: int, row_count: int = 1) -> bool:
        """Whether scoring a stream's rows at once would delay the other streams."""
        is_expensive = field_count > MAX_NARROW_FIELDS or 8 * field_count * row_count > BATCH_BYTES
        return is_expensive and self._clock is not None

    def run_backlogs(self) -> None:
        """Resume the streams whose fit has finished, and score backlogs round-robin."""
        self._field_change_seconds = 0.0
        finished_streams = self._pipeline.finished_streams
        if not finished_streams and not self.runnable_streams:
            return
        for _ in range(len(finished_streams)):
            self.runnable_streams[finished_streams.popleft()] = None
        turn_deadline = self._get_time() + TURN_SECONDS
        while self.runnable_streams and (now := self._get_time()) < turn_deadline:
            slice_seconds = max((turn_deadline - now) / len(self.runnable_streams), MIN_SLICE_SECONDS)
            stream, _ = self.runnable_streams.popitem(last=False)
            if self._registry.streams.get(stream.name) is stream:
                self._run_slice(stream, deadline=now + slice_seconds)
        self._field_change_seconds = 0.0

    def _defer_to_time_slice(self, stream: Stream, block: Block) -> None:
        self._pipeline.score_buffer()  # any of its rows that must wait come first
        self._pipeline.defer_block(stream, block)
        self.runnable_streams[stream] = None

    def _get_time(self) -> float:
        return self._clock() if self._clock else 0.0

    def _run_slice(self, stream: Stream, deadline: float) -> None:
        pipeline = self._pipeline
        if stream.scorer.is_waiting:
            pipeline.resume_scorer(stream)
        if not stream.backlog or stream.scorer.is_waiting:
            return
        blocks = deque(stream.list_backlog_blocks())
        stream.backlog = []  # it receives the rows that meet the next unfinished fit
        max_row_count = BATCH_BYTES // stream.row_bytes
        row_count = FIRST_WIDE_BATCH_ROWS if len(stream.fields) > MAX_NARROW_FIELDS else max_row_count
        while True:
            self._score_rows(stream, blocks, min(row_count, max_row_count))
            row_count *= 2
            if not blocks or stream.backlog or self._get_time() > deadline:
                break
        stream.backlog += blocks
        if not stream.backlog:
            stream.has_deferred_field_change = False
            pipeline.backlog_start_times.pop(stream, None)
        elif not stream.scorer.is_waiting:
            self.runnable_streams[stream] = None

    def _score_rows(self, stream: Stream, blocks: deque[Block], row_count: int) -> None:
        """Remove up to `row_count` rows from the front of `blocks`, and score them."""
        pipeline = self._pipeline
        while blocks and row_count > 0 and not stream.backlog:
            block = blocks.popleft()
            pipeline.count_backlog(block, -1)
            try:
                if not stream.has_fields(block.fields, block.rows.shape[1]):
                    if not self._change_fields_or_defer(stream, block):
                        break
                    row_count = 1  # so that the deadline is checked after each change
            except RejectedInputError as rejection:
                rejection.backlog_stream = stream.name
                self._reject_input(rejection, len(block.rows))
                continue
            if len(block.rows) > row_count:
                blocks.appendleft(block.slice_rows(slice(row_count, None)))
                pipeline.count_backlog(blocks[0], 1)
                block = block.slice_rows(slice(row_count))
            row_count -= len(block.rows)
            pipeline.add_block(stream, block)
        pipeline.score_buffer()

    def _change_fields_or_defer(self, stream: Stream, block: Block) -> bool:
        """Give the stream the block's fields. Return False if the block was deferred instead."""
        pipeline = self._pipeline
        pipeline.score_buffer()  # its rows are aligned to the old fields
        if stream.backlog or stream.scorer.is_waiting:
            stream.has_deferred_field_change = True
            pipeline.defer_block(stream, block)
            return False
        start_time = self._get_time()
        try:
            self._registry.change_fields(stream, block.fields, block.rows.shape[1])
            pipeline.resume_scorer(stream)
        finally:
            self._field_change_seconds += self._get_time() - start_time
        return True

"""Aggregates the lines of one log into a row for each time bucket.

The rows depend neither on how the lines are batched nor on a save and restore between them.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

import msgspec
import numpy as np
from msgspec import Struct, field

from streamdet.logs.counter import CounterState, TemplateCounter
from streamdet.logs.messages import Message
from streamdet.logs.parser import LineParser, LogEvent, ParserState
from streamdet.logs.rate_model import LOG_FIELDS
from streamdet.logs.redaction import create_example
from streamdet.logs.templates import Template, TemplateMiner
from streamdet.numerics.array_types import Float64Array
from streamdet.records import Block

DEFAULT_BUCKET_SECONDS = 10
MAX_BLOCK_ROWS = 256  # few enough that the anomalies of all rows are still stored when they are scored
# The empty buckets between timestamps are limited by a token bucket, so that work is linear in the input.
MAX_GAP_BUCKETS = 8640
GAP_BUCKETS_PER_EVENT = 64
INITIAL_GAP_BUCKETS = 360
MAX_TIME_JUMP_SECONDS = 3600  # A longer jump forwards must be confirmed by the next timestamp.
# This many consecutive events that are this late set the clock back.
CLOCK_RESET_EVENT_COUNT = 20
CLOCK_RESET_SECONDS = 600
ALLOWED_LATENESS_BUCKETS = 3
UNTIMED_BUCKET_EVENT_COUNT = 100  # the bucket size if there is neither a timestamp nor an arrival time


class LogState(Struct, tag="log"):
    parser: ParserState = field(default_factory=ParserState)
    counter: CounterState = field(default_factory=CounterState)
    templates: list[Template] = []
    event_count: int = 0
    bucket_start: float | None = None
    has_timestamps: bool = False
    last_event_time: float = 0.0
    last_arrival_time: float | None = None
    consecutive_late_count: int = 0
    spent_gap_buckets: int = 0
    pending_future_event: tuple[float, Message, str] | None = None  # after an unconfirmed time jump


class ParsedLines(Struct, array_like=True):
    """Lines in a form that has the same effect on a log, but holds no more of them than a snapshot does."""

    stream: str
    timezone: str | None
    events: list[LogEvent]  # The text is redacted if it may become an example, and otherwise empty.
    parser: ParserState  # after these lines


class LogAggregator:
    """The methods that yield blocks are generators: score each block before requesting the next.

    Attributes:
        counter: The rates and anomalies of the templates, which the scorer reads and controls.
        reference_time: Resolves timestamps without a year when lines have no arrival time.
        event_templates: If a list, receives each event's template, whose text is final when the log ends.
        is_excluded: Given a bucket's start and end time, returns whether to score it without learning it.
    """

    def __init__(self, name: str, bucket_seconds: int | None = None, state: LogState | None = None) -> None:
        self.name = name
        self.bucket_seconds = bucket_seconds or DEFAULT_BUCKET_SECONDS
        self.reference_time: float | None = None
        self.event_templates: list[Template] | None = None
        self.is_excluded: Callable[[float, float], bool] | None = None
        self._state = state = _copy_state(state or LogState())
        self._parser = LineParser(state.parser)
        self.counter = TemplateCounter(state.counter, state.templates, self.bucket_seconds)
        self._miner = TemplateMiner(state.templates, self.counter.add_template, self.counter.remove_template)
        self._is_after_downtime = False
        self._closed_rows: list[Float64Array] = []
        self._closed_times: list[float | None] = []

    @property
    def input_count(self) -> int:
        return self._state.event_count

    @property
    def template_count(self) -> int:
        return len(self._state.templates)

    @property
    def ambiguity_warning(self) -> str | None:
        """Why the timestamps may have been misread, if they are ambiguous."""
        return self._state.parser.timestamps.ambiguity_warning

    def set_timestamp_options(self, timezone: str | None, date_order: str | None) -> None:
        self._parser.set_timestamp_options(timezone, date_order)
        self._state.counter.season.log_timezone = timezone

    def export_state(self) -> LogState:
        self.counter.update_state()
        return _copy_state(msgspec.structs.replace(self._state, parser=self._parser.export_state()))

    def add_lines(
        self,
        lines: Iterable[str],
        arrival_time: float | None = None,
        on_parsed: Callable[[ParsedLines], None] | None = None,
    ) -> Iterator[Block]:
        """`on_parsed` is called last, with what `add_parsed_lines` needs to repeat this call."""
        parsed_events = self._parser.parse_lines(lines, arrival_time or self.reference_time)
        if on_parsed is None:
            yield from self._add_events(parsed_events, arrival_time)
            return
        events = list(parsed_events)
        yield from self._add_events(events, arrival_time)
        timezone = self._state.counter.season.log_timezone
        on_parsed(ParsedLines(self.name, timezone, self._redact_events(events), self._parser.export_state()))

    def add_parsed_lines(self, lines: ParsedLines, arrival_time: float | None) -> Iterator[Block]:
        self._state.parser = lines.parser
        self._parser = LineParser(lines.parser)
        self.set_timestamp_options(lines.timezone, date_order=None)
        return self._add_events(lines.events, arrival_time)

    def advance_time(self, now: float) -> Iterator[Block]:
        """Close the buckets that have ended since the last event. `now` is on the arrival clock."""
        state = self._state
        if state.last_arrival_time is not None and state.bucket_start is not None:
            idle_seconds = now - state.last_arrival_time
            allowed_lateness = ALLOWED_LATENESS_BUCKETS * self.bucket_seconds
            if idle_seconds > allowed_lateness:
                yield from self._resolve_time_jump(accept=True)
            yield from self._open_bucket_at(state.last_event_time + idle_seconds - allowed_lateness)
        yield from self._flush_rows()

    def reset_arrival_time(self, now: float) -> None:
        """Exclude the time before `now` from any silence, after downtime or a clock adjustment."""
        state = self._state
        state.last_arrival_time = now
        state.last_event_time = max(state.last_event_time, state.bucket_start or 0)
        self._is_after_downtime = True

    def set_outage_end(self, wall_time: float) -> None:
        """Declare that lines may have been lost until `wall_time`; 0 if none was."""
        last_arrival_time = self._state.last_arrival_time
        self._is_after_downtime = last_arrival_time is not None and last_arrival_time <= wall_time

    def finish(self) -> Iterator[Block]:
        """Close the last bucket of a log that has ended."""
        for event in self._parser.flush_partial_lines(self.reference_time):
            yield from self._add_event(event, self._state.last_arrival_time)
        yield from self._resolve_time_jump(accept=True)
        if any(self.counter.counts):
            yield from self._close_buckets(1)
        yield from self._flush_rows()

    def _add_events(self, events: Iterable[LogEvent], arrival_time: float | None) -> Iterator[Block]:
        state = self._state
        self.counter.example_lines.clear()
        for event in events:
            time, message, text = event
            state.last_arrival_time = arrival_time
            if (
                time is not None
                and state.has_timestamps
                and not state.pending_future_event
                and 0 <= time - (state.bucket_start or 0) < self.bucket_seconds
            ):  # the fast path, for an event of the open bucket
                state.last_event_time = time
                state.consecutive_late_count = 0
                self._is_after_downtime = False
                self._count_event(message, text)
            else:
                yield from self._add_event(event, arrival_time)
        yield from self._flush_rows()

    def _redact_events(self, events: list[LogEvent]) -> list[LogEvent]:
        """Call after adding `events`. Redaction is slow, so only the lines that can be shown are kept."""
        visible_lines = self.counter.example_lines.union(self.counter.last_lines.values())
        visible_lines.intersection_update(text for _, _, text in events)
        examples = {line: create_example(line) for line in visible_lines}
        return [(time, message, examples.get(text, "")) for time, message, text in events]

    def _count_event(self, message: Message, text: str) -> None:
        state = self._state
        template = self._miner.assign_template(message)
        template.event_count += 1
        template.last_event_number = state.event_count = state.event_count + 1
        self.counter.counts[template.slot] += 1
        self.counter.last_lines[template.slot] = text
        if self.event_templates is not None:
            self.event_templates.append(template)

    def _add_event(self, event: LogEvent, arrival_time: float | None) -> Iterator[Block]:
        state = self._state
        time, message, text = event
        if time is not None:
            yield from self._add_timed_event(time, message, text)
            return
        yield from self._resolve_time_jump(accept=False)
        if not state.has_timestamps and arrival_time is not None:
            self._skip_downtime(arrival_time)
            state.last_event_time = arrival_time
            yield from self._open_bucket_at(arrival_time)
        self._count_event(message, text)
        if state.bucket_start is None and state.event_count % UNTIMED_BUCKET_EVENT_COUNT == 0:
            yield from self._close_buckets(1)

    def _add_timed_event(self, time: float, message: Message, text: str) -> Iterator[Block]:
        state = self._state
        if not state.has_timestamps:
            state.has_timestamps = True
            state.bucket_start = None
        self._skip_downtime(time)
        if state.pending_future_event:
            future_time, _, _ = state.pending_future_event
            yield from self._resolve_time_jump(accept=time > future_time - CLOCK_RESET_SECONDS)
        if state.bucket_start is not None:
            if time > state.bucket_start + self.bucket_seconds + MAX_TIME_JUMP_SECONDS:
                state.pending_future_event = time, message, create_example(text)
                self.counter.example_lines.add(text)
                return
            is_late = time < state.bucket_start - CLOCK_RESET_SECONDS
            state.consecutive_late_count = state.consecutive_late_count + 1 if is_late else 0
            if state.consecutive_late_count >= CLOCK_RESET_EVENT_COUNT:
                yield from self._close_buckets(1)
                state.bucket_start = None
                state.consecutive_late_count = 0
        yield from self._advance_to_event(time)
        self._count_event(message, text)

    def _skip_downtime(self, time: float) -> None:
        """Give no empty rows for the time in which the daemon was not listening."""
        state = self._state
        allowed_lateness = ALLOWED_LATENESS_BUCKETS * self.bucket_seconds
        if self._is_after_downtime and time - (state.bucket_start or 0) > allowed_lateness:
            state.bucket_start = None
        self._is_after_downtime = False

    def _resolve_time_jump(self, *, accept: bool) -> Iterator[Block]:
        """Count the pending future event: at its own time if `accept`, else in the open bucket."""
        state = self._state
        if state.pending_future_event:
            time, message, text = state.pending_future_event
            state.pending_future_event = None
            if accept:
                yield from self._advance_to_event(time)
            self._count_event(message, text)

    def _advance_to_event(self, time: float) -> Iterator[Block]:
        state = self._state
        state.last_event_time = time
        earned = INITIAL_GAP_BUCKETS + GAP_BUCKETS_PER_EVENT * state.event_count
        available = min(max(earned - state.spent_gap_buckets, 1), MAX_GAP_BUCKETS)
        gap = 0 if state.bucket_start is None else int((time - state.bucket_start) // self.bucket_seconds)
        if gap > 0:
            state.spent_gap_buckets = earned - available + min(gap, available)
        return self._open_bucket_at(time, max_bucket_count=available)

    def _open_bucket_at(self, time: float, max_bucket_count: int = MAX_GAP_BUCKETS) -> Iterator[Block]:
        """Close the buckets before the one that contains `time`. An earlier `time` has no effect."""
        state = self._state
        bucket_start = float(time // self.bucket_seconds * self.bucket_seconds)
        if state.bucket_start is not None:
            bucket_count = int((bucket_start - state.bucket_start) // self.bucket_seconds)
            yield from self._close_buckets(min(bucket_count, max_bucket_count))
            bucket_start = max(bucket_start, state.bucket_start)
        state.bucket_start = bucket_start

    def _close_buckets(self, bucket_count: int) -> Iterator[Block]:
        state = self._state
        while bucket_count > 0:
            row_count = min(bucket_count, MAX_BLOCK_ROWS - len(self._closed_times))
            bucket_count -= row_count
            times: list[float | None] = [None] * row_count
            if state.bucket_start is not None:
                times = [state.bucket_start + index * self.bucket_seconds for index in range(row_count)]
                state.bucket_start += row_count * self.bucket_seconds
            for is_excluded, run in groupby(times, self._is_bucket_excluded):
                self._closed_rows.append(self.counter.close_buckets(list(run), is_excluded=is_excluded))
            self._closed_times += times
            if len(self._closed_times) == MAX_BLOCK_ROWS:
                yield from self._flush_rows()

    def _is_bucket_excluded(self, start: float | None) -> bool:
        if self.is_excluded is None or start is None:
            return False
        return self.is_excluded(start, start + self.bucket_seconds)

    def _flush_rows(self) -> Iterator[Block]:
        if self._closed_times:
            block = Block(
                self.name, LOG_FIELDS, np.concatenate(self._closed_rows), np.array(self._closed_times, float)
            )
            self._closed_rows = []
            self._closed_times = []
            yield block


def _copy_state(state: LogState) -> LogState:
    return msgspec.msgpack.decode(msgspec.msgpack.encode(state), type=LogState)

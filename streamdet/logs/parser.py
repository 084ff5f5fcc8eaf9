"""Turns lines into events: removes envelopes, joins partial lines and folds stack traces."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct, field, structs

from streamdet.logs.envelopes import MAX_RECORD_LENGTH, Envelope, parse_envelope
from streamdet.logs.levels import INFO
from streamdet.logs.messages import (
    FRAME_LINE,
    NOT_IN_TRACE,
    Message,
    parse_structured_message,
    parse_timed_line,
    parse_untimed_line,
)
from streamdet.logs.redaction import redact
from streamdet.timestamps.epoch import infer_epoch_unit
from streamdet.timestamps.line_parser import LogTimestampParser, LogTimestampState

MAX_TEXT_LENGTH = 1000  # The rest of a line is ignored.
MAX_ENVELOPE_DEPTH = 4
MAX_TRACE_SECONDS = 2  # between an event and a timestamped line of its stack trace
# Terminal control sequences, also as rsyslog escapes them.
CONTROL_SEQUENCE = re.compile(r"(?:\x1b|#033)(?:\[[0-9;:?]*[A-Za-z]|\(B)")

# (time, message, unredacted text). A plain tuple, because one is created for every line.
LogEvent = tuple[float | None, Message, str]


class PartialLine(Struct):
    text: str
    time: float | None


class ParserState(Struct):
    timestamps: LogTimestampState = field(default_factory=LogTimestampState)
    nested_timestamps: LogTimestampState = field(default_factory=LogTimestampState)  # within envelopes
    partial_lines: dict[str, PartialLine] = {}  # by channel
    last_event_time: float = 0.0
    has_event: bool = False
    in_error_context: bool = False  # The last event is above INFO or has a stack trace.


class LineParser:
    def __init__(self, state: ParserState) -> None:
        self._state = state
        self.set_timestamp_options(timezone=None, date_order=None)

    def set_timestamp_options(self, timezone: str | None, date_order: str | None) -> None:
        self._timestamps = LogTimestampParser(self._state.timestamps, timezone, date_order)
        self._nested_timestamps = LogTimestampParser(self._state.nested_timestamps, timezone, date_order)

    def export_state(self) -> ParserState:
        """Return a shallow copy of the state, in which the partial lines are redacted."""
        partial_lines = {
            channel: PartialLine(redact(line.text[:MAX_TEXT_LENGTH]), line.time)
            for channel, line in self._state.partial_lines.items()
        }
        return structs.replace(self._state, partial_lines=partial_lines)

    def parse_lines(self, lines: Iterable[str], now: float | None) -> Iterator[LogEvent]:
        """Yield the events in `lines`. `now` resolves timestamps that have no year."""
        state = self._state
        for line in lines:
            if envelope := parse_envelope(line):
                event = self._parse_envelope(envelope, now)
            else:
                event = _parse_text(line, None, self._timestamps, now)
            if event is None:
                continue
            time, message, _ = event
            if message.trace_role != NOT_IN_TRACE and self._continues_last_event(time, message):
                state.in_error_context |= time is None
                continue
            state.in_error_context = message.level != INFO
            state.has_event = True
            state.last_event_time = time or state.last_event_time
            yield event

    def flush_partial_lines(self, now: float | None) -> Iterator[LogEvent]:
        """Yield the lines whose last part never arrived."""
        for channel in list(self._state.partial_lines):
            if event := self._parse_envelope(Envelope("", None, channel=channel), now):
                yield event

    def _continues_last_event(self, time: float | None, message: Message) -> bool:
        state = self._state
        if message.trace_role == FRAME_LINE:
            return state.has_event
        return state.in_error_context and (time is None or time - state.last_event_time < MAX_TRACE_SECONDS)

    def _parse_envelope(self, envelope: Envelope, now: float | None) -> LogEvent | None:
        """The outermost time and the innermost level take precedence."""
        time = level = None
        timestamps = self._timestamps
        for _ in range(MAX_ENVELOPE_DEPTH):
            if time is None:
                time = _parse_timestamp_value(envelope.timestamp, timestamps, now)
            timestamps = self._nested_timestamps
            level = level if envelope.level is None else envelope.level
            text = envelope.text
            if text is None:
                return time, parse_structured_message("", level), ""
            if partial := self._state.partial_lines.pop(envelope.channel, None):
                text = partial.text + text
                time = partial.time
            if envelope.is_partial:
                self._state.partial_lines[envelope.channel] = PartialLine(text[:MAX_RECORD_LENGTH], time)
                return None
            may_be_wrapped = not envelope.is_structured or text.startswith("{")
            if not (may_be_wrapped and (inner := parse_envelope(text.rstrip("\r\n")))):
                break
            envelope = inner._replace(channel=f"{envelope.channel}/{inner.channel}")
        first_line = (text or "").lstrip("\n").partition("\n")[0]
        if envelope.is_structured:
            first_line = _clean_line(first_line)
            return time, parse_structured_message(first_line, level), first_line
        event = _parse_text(first_line, level, timestamps, time or now)
        return event if event is None or time is None else (time, *event[1:])


def _clean_line(line: str) -> str:
    if "\x1b" in line or "#033" in line:
        line = CONTROL_SEQUENCE.sub("", line[: 4 * MAX_TEXT_LENGTH])
    return line[:MAX_TEXT_LENGTH].rstrip()


def _parse_text(
    line: str, level: int | None, timestamps: LogTimestampParser, now: float | None
) -> LogEvent | None:
    """Return None for a blank line."""
    line = _clean_line(line)
    if not line:
        return None
    time, prefix, text = timestamps.split_line(line, now)
    message = parse_untimed_line(line, level) if time is None else parse_timed_line(prefix, text, level)
    return time, message, line


def _parse_timestamp_value(value: Any, timestamps: LogTimestampParser, now: float | None) -> float | None:
    if type(value) in (int, float) and 0 < value < 1e19:
        return float(value // infer_epoch_unit(value))
    return timestamps.split_line(value, now)[0] if value and type(value) is str else None

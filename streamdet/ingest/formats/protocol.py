"""The interface between MessageDecoder and an input format."""

import reprlib
from collections.abc import Callable
from itertools import groupby
from typing import Any, NamedTuple

from streamdet.config.schema import InputSettings
from streamdet.ingest.conventions import is_metric_event, is_point
from streamdet.ingest.excerpts import convert_to_rejection
from streamdet.ingest.framing import Framer, LineFramer
from streamdet.ingest.mapping import IDENTITY_MAPPER, FieldMapper
from streamdet.ingest.topics import is_gateway_topic
from streamdet.records import DEFAULT_STREAM, Block, FieldNames, RejectedInputError, RowSink

Message = list[bytes]  # the frames of one message
FieldLookup = Callable[[str], FieldNames | None]  # by stream name; None for an unknown stream


class DecodeContext(NamedTuple):
    """Where decoded input goes, and the options of the input. `stream` applies to rows that name none."""

    sink: RowSink
    mapper: FieldMapper = IDENTITY_MAPPER
    stream: str = DEFAULT_STREAM
    timezone: str | None = None
    date_order: str | None = None
    arrival_time: float = 0.0
    decode_samples: Callable[[str, bytes, float], Block] | None = None
    isolated_errors: type[Exception] = RejectedInputError  # these reject one message; others propagate
    get_stream_fields: FieldLookup | None = None  # if set, the rows of different streams may be reordered

    def reject_message(self, error: Exception) -> None:
        self.sink.reject_input(convert_to_rejection(error))

    def add_record(self, record: Any, topic: str | None = None, *, validate_keys: bool = False) -> None:
        """Pass the row in a decoded object to the sink, or report why it is rejected."""
        try:
            row = self.mapper.parse_row(record, topic or self.stream)
            if validate_keys and not set(map(type, row[1] or ())) <= {str}:
                raise RejectedInputError("bad_name", f"keys must be strings, not {reprlib.repr(row[1]):.60}")
            self.sink.add_row(row)
        except RejectedInputError as rejection:
            # Agents and gateways routinely send status text between their measurements.
            is_status = rejection.reason == "no_fields" and (
                is_point(record) or is_metric_event(record) or is_gateway_topic(topic or self.stream)
            )
            if not is_status:
                self.sink.reject_input(rejection)
        except self.isolated_errors as error:
            self.reject_message(error)

    def decode_topic(self, frame: bytes) -> str:
        try:
            return frame.decode() or self.stream
        except UnicodeDecodeError:
            raise RejectedInputError("bad_name", f"the topic {frame[:60]!r} is not valid UTF-8") from None


class InputFormat(NamedTuple):
    """An input format. The defaults suit a format with one message per line.

    Attributes:
        decode_buffer: Decodes concatenated messages. May raise RejectedInputError.
        decode_messages: Decodes separate [payload] or [topic][payload] messages. By default, consecutive
            payloads of one topic are joined with newlines and passed to `decode_buffer`.
        split_messages: Splits concatenated messages, keeping their terminators.
        create_framer: Returns the framer for one byte stream, such as a TCP connection.
    """

    decode_buffer: Callable[[bytes, DecodeContext], None]
    decode_messages: Callable[[list[Message], DecodeContext], None] | None = None
    split_messages: Callable[[bytes], list[bytes]] = lambda buffer: buffer.splitlines(keepends=True)
    create_framer: Callable[[InputSettings], Framer] = lambda _: LineFramer()

    def decode(self, messages: list[Message], context: DecodeContext) -> None:
        if self.decode_messages:
            self.decode_messages(messages, context)
            return
        for topic, group in groupby(messages, get_topic):
            try:
                buffer = b"\n".join([frames[-1] for frames in group])
                self.decode_buffer(buffer, context._replace(stream=context.decode_topic(topic)))
            except context.isolated_errors as error:
                context.reject_message(error)


def get_topic(frames: Message) -> bytes:
    return frames[0] if len(frames) == 2 else b""

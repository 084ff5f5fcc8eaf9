"""Decodes the multipart messages of one input: [payload], [topic][payload] or [topic?][header][buffer]."""

from itertools import groupby

from streamdet.config.schema import InputSettings
from streamdet.ingest.formats import get_format
from streamdet.ingest.formats.blocks import BatchHeader, decode_block, parse_batch_header
from streamdet.ingest.formats.protocol import DecodeContext, FieldLookup, Message
from streamdet.ingest.formats.samples import SampleDecoder
from streamdet.ingest.mapping import IDENTITY_MAPPER, FieldMapper
from streamdet.ingest.mapping_sink import MappingSink
from streamdet.records import RejectedInputError, RowSink


class MessageDecoder:
    def __init__(self, settings: InputSettings | None = None, *, isolate_failures: bool = False) -> None:
        """With `isolate_failures`, any exception rejects the message that raised it, and none propagates."""
        self._isolated_errors = Exception if isolate_failures else RejectedInputError
        self._settings = settings or InputSettings()
        self._format = get_format(self._settings.format)
        layout = self._settings.get_sample_layout()
        self._decode_samples = SampleDecoder(layout).decode if layout else None

    def decode(
        self,
        messages: list[Message],
        sink: RowSink,
        mapper: FieldMapper = IDENTITY_MAPPER,
        arrival_time: float = 0.0,
        get_stream_fields: FieldLookup | None = None,
    ) -> None:
        """Pass each message's rows, block or lines to `sink`. An invalid message rejects only itself."""
        context = DecodeContext(
            sink=MappingSink(sink, mapper) if mapper.reroutes_fields else sink,
            mapper=mapper,
            stream=self._settings.stream,
            timezone=self._settings.timezone,
            date_order=self._settings.date_order,
            arrival_time=arrival_time,
            decode_samples=self._decode_samples,
            isolated_errors=self._isolated_errors,
            get_stream_fields=get_stream_fields,
        )
        if set(map(len, messages)) == {1}:
            self._decode_payloads(messages, context)
            return
        for has_header, group in groupby(messages, _has_header):
            if not has_header:
                self._decode_payloads(list(group), context)
                continue
            for frames in group:
                try:
                    _decode_with_header(frames, context)
                except context.isolated_errors as error:
                    context.reject_message(error)

    def is_log_message(self, frames: Message) -> bool:
        """Return whether `frames` are decoded as log lines, or have a batch header that is invalid."""
        if not _has_header(frames):
            return self._settings.format == "log"
        try:
            header = parse_batch_header(frames[-2])
        except RejectedInputError:
            return True
        return header is not None and header.format == "log"

    def _decode_payloads(self, messages: list[Message], context: DecodeContext) -> None:
        try:
            self._format.decode(messages, context)
        except context.isolated_errors as error:  # from a step that handles several messages at once
            context.reject_message(error)


def decode_batch(header: BatchHeader, buffer: bytes, context: DecodeContext) -> None:
    """Decode the concatenated messages in `buffer`, in the format that `header` names."""
    context = context._replace(
        stream=header.stream or context.stream, timezone=header.timezone, date_order=header.date_order
    )
    get_format(header.format).decode_buffer(buffer, context)


def _has_header(frames: Message) -> bool:
    return len(frames) > 2 or (len(frames) == 2 and frames[0].startswith(b"{"))


def _decode_with_header(frames: Message, context: DecodeContext) -> None:
    """Decode a block or a batch, which does not depend on the input's format."""
    if len(frames) > 3:
        raise RejectedInputError("malformed", "expected 1 to 3 frames per message, received more")
    header_frame, buffer = frames[-2:]
    stream = context.decode_topic(frames[0]) if len(frames) == 3 else context.stream
    if header := parse_batch_header(header_frame):
        decode_batch(header, buffer, context._replace(stream=stream))
    else:
        context.sink.add_block(decode_block(header_frame, buffer, stream))

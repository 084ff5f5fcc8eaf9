"""Raw sample buffers, as acquisition cards and GNU Radio send them."""

import struct
from typing import NamedTuple

import numpy as np

from streamdet.config.samples import SampleLayout
from streamdet.config.schema import InputSettings
from streamdet.ingest.formats.blocks import unpack_rows
from streamdet.ingest.formats.protocol import DecodeContext, InputFormat, Message, get_topic
from streamdet.ingest.framing import FixedSizeFramer
from streamdet.records import Block, RejectedInputError

# GNU Radio's `pass_tags` header: magic number, version, offset of the first sample, tag count.
_TAG_HEADER = struct.Struct("<HBQQ")
_TAG_MAGIC = b"\xf0\x5f"
LOSS_TIMEOUT_SECONDS = 2.0  # without an offset, a buffer that arrives this late implies lost samples
MAX_OFFSET_LEAD_SECONDS = 3600  # an offset further ahead of the arrival time implies a restarted producer
MAX_CLOCK_COUNT = 10_000


class _SampleClock(NamedTuple):
    start_time: float  # of sample 0
    next_offset: int
    last_arrival_time: float


class SampleDecoder:
    """Derives times by counting each stream's samples from the second in which the first arrived."""

    def __init__(self, layout: SampleLayout) -> None:
        self._layout = layout
        self._clocks: dict[str, _SampleClock] = {}

    def decode(self, stream: str, buffer: bytes, arrival_time: float) -> Block:
        dtype, width, order, rate, fields = self._layout
        header_offset, buffer = _strip_tag_header(buffer)
        if len(buffer) % self._layout.row_bytes:
            raise RejectedInputError(
                "malformed", f"{len(buffer):,} bytes are not a multiple of {width} × {dtype.name}"
            )
        rows = unpack_rows(buffer, dtype, width, order)
        offset = header_offset or 0
        start_time = np.floor(arrival_time) - offset / rate
        if clock := self._clocks.get(stream):
            elapsed = arrival_time - clock.last_arrival_time
            start_time = clock.start_time
            if header_offset is None:
                offset = clock.next_offset
                if elapsed > len(rows) / rate + LOSS_TIMEOUT_SECONDS:
                    offset = max(offset, int((arrival_time - start_time) * rate) - len(rows))
            if not 0 <= offset - clock.next_offset <= (elapsed + MAX_OFFSET_LEAD_SECONDS) * rate:
                start_time = np.ceil(max(arrival_time, start_time + clock.next_offset / rate)) - offset / rate
        if len(self._clocks) >= MAX_CLOCK_COUNT:
            self._clocks.clear()
        self._clocks[stream] = _SampleClock(start_time, offset + len(rows), arrival_time)
        return Block(stream, fields, rows, start_time + (offset + np.arange(len(rows))) / rate, seq=offset)


def _strip_tag_header(buffer: bytes) -> tuple[int | None, bytes]:
    """Return the header's offset, or None if there is no header, and the samples."""
    if buffer.startswith(_TAG_MAGIC) and len(buffer) >= _TAG_HEADER.size:
        _, version, offset, tag_count = _TAG_HEADER.unpack_from(buffer)
        if version in (1, 2) and offset < 2**53 and tag_count < len(buffer):
            if tag_count or version != 1:
                raise RejectedInputError("malformed", "the buffer has GNU Radio tags; set pass_tags to False")
            return offset, buffer[_TAG_HEADER.size :]
    return None, buffer


def decode_buffer(buffer: bytes, context: DecodeContext) -> None:
    if context.decode_samples is None:
        raise RejectedInputError("malformed", 'samples require an input with format = "samples"')
    context.sink.add_block(context.decode_samples(context.stream, buffer, context.arrival_time))


def decode_messages(messages: list[Message], context: DecodeContext) -> None:
    for frames in messages:
        try:
            decode_buffer(frames[-1], context._replace(stream=context.decode_topic(get_topic(frames))))
        except context.isolated_errors as error:
            context.reject_message(error)


def create_framer(settings: InputSettings) -> FixedSizeFramer:
    layout = settings.get_sample_layout()
    assert layout is not None
    return FixedSizeFramer(layout.row_bytes)


FORMAT = InputFormat(decode_buffer, decode_messages, create_framer=create_framer)

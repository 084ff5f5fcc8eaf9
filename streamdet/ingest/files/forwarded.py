"""Reads files in the wire formats: message lines, MessagePack and raw samples."""

from collections.abc import Iterator

import numpy as np

from streamdet.config.schema import InputSettings
from streamdet.errors import UnreadableFileError
from streamdet.ingest.batches import MAX_BATCH_LINES, MessageBatch, batch_lines
from streamdet.ingest.chunks import Chunk, ReadDiagnostics
from streamdet.ingest.files.text import MAX_LINE_BYTES
from streamdet.ingest.formats import get_format
from streamdet.ingest.formats.blocks import BatchHeader
from streamdet.ingest.formats.samples import SampleDecoder
from streamdet.ingest.framing import FixedSizeFramer, Framer
from streamdet.ingest.options import FileOptions
from streamdet.records import RejectedInputError


def create_message_chunks(lines: list[str], header: BatchHeader) -> Iterator[Chunk]:
    return (Chunk([], [], messages=batch) for batch in batch_lines(lines, header))


def read_messages(
    buffers: Iterator[bytes], header: BatchHeader, diagnostics: ReadDiagnostics
) -> Iterator[Chunk]:
    framer = get_format(header.format).create_framer(InputSettings(format=header.format))
    for data in _frame_messages(buffers, framer, diagnostics):
        for batch in MessageBatch(header, data, message_count=0).split(MAX_BATCH_LINES):
            yield Chunk([], [], messages=batch)


def read_samples(
    buffers: Iterator[bytes], options: FileOptions, diagnostics: ReadDiagnostics
) -> Iterator[Chunk]:
    if options.samples is None or options.samples.order != "C":
        raise UnreadableFileError(
            '--format samples requires an [[input]] with format = "samples" and order = "C"'
        )
    decoder = SampleDecoder(options.samples)
    for data in _frame_messages(buffers, FixedSizeFramer(options.samples.row_bytes), diagnostics):
        block = decoder.decode(options.default_stream, data, options.start_time)
        yield Chunk([block], [np.arange(len(block.rows))])


def _frame_messages(
    buffers: Iterator[bytes], framer: Framer, diagnostics: ReadDiagnostics
) -> Iterator[bytes]:
    try:
        for buffer in buffers:
            if messages := framer.feed(buffer):
                yield messages
            if len(framer.pending) > MAX_LINE_BYTES:
                raise UnreadableFileError(f"a message is longer than {MAX_LINE_BYTES >> 20} MB")
    except RejectedInputError as rejection:
        raise UnreadableFileError(str(rejection)) from None
    if remainder := bytes(framer.pending):
        diagnostics.record_skipped("bytes of an incomplete last row", len(remainder), repr(remainder[:20]))

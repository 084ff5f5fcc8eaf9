"""Batches: many messages of one format, concatenated to be sent as one."""

from collections.abc import Iterator, Sequence
from itertools import batched
from typing import NamedTuple

from streamdet.ingest.formats import get_format
from streamdet.ingest.formats.blocks import BatchHeader

MAX_BATCH_LINES = 1000


class MessageBatch(NamedTuple):
    header: BatchHeader
    data: bytes
    message_count: int

    def split(self, max_count: int) -> Iterator[MessageBatch]:
        """Yield batches of at most `max_count` messages."""
        messages = get_format(self.header.format).split_messages(self.data)
        for chunk in batched(messages, min(max_count, len(messages) + 1), strict=False):
            yield MessageBatch(self.header, b"".join(chunk), len(chunk))


def batch_lines(
    lines: Sequence[str], header: BatchHeader, max_count: int = MAX_BATCH_LINES
) -> Iterator[MessageBatch]:
    for chunk in batched(lines, min(max_count, MAX_BATCH_LINES), strict=False):
        yield MessageBatch(header, "\n".join(chunk).encode(errors="replace"), len(chunk))

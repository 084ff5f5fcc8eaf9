"""`streamdet send`."""

import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from streamdet.cli.formatting import print_warning
from streamdet.cli.routing import Router
from streamdet.client.sender import Sender
from streamdet.config.schema import Settings
from streamdet.errors import SettingsError
from streamdet.ingest.batches import MessageBatch, batch_lines
from streamdet.ingest.files import Chunk, FileOptions, FileReader
from streamdet.ingest.formats.blocks import BatchHeader
from streamdet.numerics.array_types import Int64Array
from streamdet.records import Block
from streamdet.transport.sockets import get_connect_endpoint

BATCHES_PER_SECOND = 50  # under --rate
MAX_CATCH_UP_SECONDS = 0.1  # of sending above --rate, after a delay
NO_SEQ = -1


def get_default_endpoints(settings: Settings) -> tuple[str, str | None]:
    """Return the endpoint of the first bound PULL input, and its ack_endpoint if that is set."""
    for source in settings.input:
        if source.socket == "pull" and source.bind:
            ack_endpoint = source.ack_endpoint and get_connect_endpoint(source.ack_endpoint)
            return get_connect_endpoint(source.endpoint), ack_endpoint
    raise SettingsError("the settings have no bound PULL input, so --to is required")


class ChunkSender:
    """Sends the chunks of a reader, at no more than rows_per_second, and counts them."""

    def __init__(self, sender: Sender, options: FileOptions, rows_per_second: float | None) -> None:
        self.sender = sender
        self._router = Router(sender, options.mapping)
        self._log_header = BatchHeader("log", options.stream, options.timezone, options.date_order)
        self._rows_per_second = rows_per_second
        self._batch_size = (
            max(int(rows_per_second / BATCHES_PER_SECOND), 1) if rows_per_second else sys.maxsize
        )
        self._next_send_time = time.monotonic()
        self._sent_counts = Counter[str]()  # by unit

    def send_chunk(self, chunk: Chunk) -> None:
        if chunk.lines:
            self._send_batches(batch_lines(chunk.lines, self._log_header, self._batch_size), unit="lines")
        if chunk.messages:
            self._send_batches(chunk.messages.split(self._batch_size), unit="messages")
        for block in _split_blocks(chunk, self._batch_size):
            self._limit_rate(len(block.rows))
            self._router.add_block(block)
            self._sent_counts["rows"] += len(block.rows)

    def retry_indefinitely(self) -> None:
        """From now on, warn instead of failing when a daemon makes no progress."""
        for connection in self.sender.connections:
            connection.retries_indefinitely = True

    def format_summary(self) -> str:
        return " and ".join(f"{count:,} {unit}" for unit, count in self._sent_counts.items()) or "no rows"

    def _send_batches(self, batches: Iterator[MessageBatch], unit: str) -> None:
        for batch in batches:
            self._limit_rate(batch.message_count)
            self._router.add_message_batch(batch)
            self._sent_counts[unit] += batch.message_count

    def _limit_rate(self, row_count: int) -> None:
        if self._rows_per_second:
            time.sleep(max(self._next_send_time - time.monotonic(), 0))
            start_time = max(self._next_send_time, time.monotonic() - MAX_CATCH_UP_SECONDS)
            self._next_send_time = start_time + row_count / self._rows_per_second


def send_files(paths: tuple[str, ...], options: FileOptions, chunk_sender: ChunkSender) -> None:
    for path in paths:
        is_pipe = path == "-"
        reader = FileReader(path, replace(options, is_live=is_pipe, for_daemon=True, start_time=time.time()))
        for chunk in reader:
            if is_pipe and not chunk.blocks:  # a pipe of lines or messages runs unattended
                chunk_sender.retry_indefinitely()
            chunk_sender.send_chunk(chunk)
        for warning in reader.diagnostics.format_warnings():
            print_warning(f"{path}: {warning}")


def _split_blocks(chunk: Chunk, batch_size: int) -> Iterator[Block]:
    """Yield the chunk's rows in file order, batch_size rows of all streams together at a time."""
    row_count = sum(map(len, chunk.row_indices))
    for batch_start in range(0, row_count, batch_size):
        batch_end = min(batch_start + batch_size, row_count)
        for block, row_indices in zip(chunk.blocks, chunk.row_indices, strict=True):
            start, end = row_indices.searchsorted([batch_start, batch_end])
            if start == end:
                continue
            if chunk.seqs is None:
                yield block.slice_rows(slice(start, end))
            else:
                yield from _split_at_seq_gaps(
                    block.slice_rows(slice(start, end)), chunk.seqs[row_indices[start:end]]
                )


def _split_at_seq_gaps(block: Block, seqs: Int64Array) -> Iterator[Block]:
    """A block states only its first row's seq, so a new one starts wherever seq does not increase by 1."""
    expected_seqs = np.where(seqs[:-1] == NO_SEQ, NO_SEQ, seqs[:-1] + 1)
    boundaries = np.flatnonzero(seqs[1:] != expected_seqs) + 1
    for start, end in pairwise([0, *boundaries.tolist(), len(seqs)]):
        yield block.slice_rows(slice(start, end))._replace(
            seq=None if seqs[start] == NO_SEQ else int(seqs[start])
        )

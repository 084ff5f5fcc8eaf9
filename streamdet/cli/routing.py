"""Routes what `send` reads to the shard that owns its stream after the mapping is applied."""

import math
from typing import NamedTuple

from streamdet.client.connection import JSON_BATCH_HEADER, ShardConnection
from streamdet.client.sender import Sender
from streamdet.ingest.batches import MessageBatch
from streamdet.ingest.decoder import decode_batch
from streamdet.ingest.formats.protocol import DecodeContext
from streamdet.ingest.mapping import FieldMapper
from streamdet.records import (
    DEFAULT_STREAM,
    Block,
    FieldNames,
    LogLines,
    RejectedInputError,
    Row,
    RowBatch,
    create_default_field_names,
)


class _ShardColumns(NamedTuple):
    """The part of a row that goes to one shard."""

    connection: ShardConnection
    fields: FieldNames | None
    column_indices: list[int] | None  # None for all columns


class Router:
    """A RowSink. Stream and field names are sent unmapped, because the daemon applies the mapping."""

    def __init__(self, sender: Sender, mapper: FieldMapper) -> None:
        self._sender = sender
        self._mapper = mapper
        for connection in sender.connections:
            connection.record_header_frames = [JSON_BATCH_HEADER]  # so that an input of any format reads them

    def add_message_batch(self, batch: MessageBatch) -> None:
        """The batch is decoded only if its messages may belong to several shards."""
        if len(self._sender.connections) == 1 or batch.header.format == "log":
            connection = self._sender.get_connection(batch.header.stream or DEFAULT_STREAM)
            connection.send_batch(batch.header, batch.data)
            return
        try:
            decode_batch(batch.header, batch.data, DecodeContext(self, self._mapper))
        except RejectedInputError as rejection:
            self.reject_input(rejection)

    def add_block(self, block: Block) -> None:
        for shard in self._split_columns(block.stream, block.fields, block.rows.shape[1]):
            rows = block.rows.take(shard.column_indices, axis=1) if shard.column_indices else block.rows
            shard.connection.send_block(block._replace(fields=shard.fields, rows=rows))

    def add_row(self, row: Row) -> None:
        stream, fields, value_bytes, time, seq = row
        # An infinity marks bad quality. As a JSON number it would become null, an ordinary missing value.
        values = [str(value) if math.isinf(value) else value for value in memoryview(value_bytes).cast("d")]
        for shard in self._split_columns(stream, fields, len(values)):
            selected = [values[index] for index in shard.column_indices] if shard.column_indices else values
            content = dict(zip(shard.fields, selected, strict=True)) if shard.fields else selected
            shard.connection.send_record({"stream": stream, "time": time, "seq": seq, "values": content})

    def add_lines(self, lines: LogLines) -> None:
        self._sender.send_lines(
            lines.stream, lines.lines, timezone=lines.timezone, date_order=lines.date_order
        )

    def add_row_batch(self, batch: RowBatch) -> list[int]:
        return list(range(len(batch.streams)))

    def reject_input(self, rejection: RejectedInputError) -> None:
        """A message that cannot be decoded has no shard, so it is refused here."""
        self._sender.rejections.add_rejection(rejection.reason, rejection.row_count, str(rejection))

    def _split_columns(self, stream: str, fields: FieldNames | None, width: int) -> list[_ShardColumns]:
        if len(self._sender.connections) == 1 or not self._mapper.reroutes_fields:
            return [_ShardColumns(self._sender.get_connection(stream), fields, None)]
        columns_by_connection: dict[ShardConnection, list[int]] = {}
        for route in self._mapper.get_routes(stream, fields, width):
            column_indices = columns_by_connection.setdefault(self._sender.get_connection(route.stream), [])
            column_indices += route.column_indices or range(width)
        if len(columns_by_connection) == 1:
            return [_ShardColumns(next(iter(columns_by_connection)), fields, None)]
        names = fields or create_default_field_names(width)
        return [
            _ShardColumns(connection, tuple(names[index] for index in column_indices), column_indices)
            for connection, column_indices in columns_by_connection.items()
        ]

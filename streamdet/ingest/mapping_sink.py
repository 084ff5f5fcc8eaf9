"""A RowSink that renames and splits rows by a FieldMapper's routes before it passes them on."""

from array import array
from itertools import repeat

from streamdet.ingest.mapping import FieldMapper
from streamdet.records import Block, RejectedInputError, Row, RowBatch, RowSink


class MappingSink:
    def __init__(self, sink: RowSink, mapper: FieldMapper) -> None:
        self._sink = sink
        self._mapper = mapper
        self.add_lines = sink.add_lines
        self.reject_input = sink.reject_input

    def add_row(self, row: Row) -> None:
        source, names, values, time, seq = row
        for stream, fields, indices in self._mapper.get_routes(source, names, len(values) // 8):
            selected = values
            if indices:
                selected = array("d", map(memoryview(values).cast("d").__getitem__, indices)).tobytes()
            try:
                # `seq` counts the rows of `source`, so it does not apply to another stream.
                self._sink.add_row((stream, fields, selected, time, seq if stream == source else None))
            except RejectedInputError as rejection:
                self.reject_input(rejection)

    def add_block(self, block: Block) -> None:
        for mapped_block in self._mapper.map_block(block):
            self._sink.add_block(mapped_block)

    def add_row_batch(self, batch: RowBatch) -> list[int]:
        width = batch.rows.shape[1]
        routes = {name: self._mapper.get_routes(name, batch.fields, width) for name in set(batch.streams)}
        selections = [[route[1:] for route in stream_routes] for stream_routes in routes.values()]
        if len(selections[0]) == 1 and selections.count(selections[0]) == len(selections):
            # Every row keeps the same columns, so the result is still a batch.
            ((fields, indices),) = selections[0]
            streams = [routes[name][0].stream for name in batch.streams]
            rows = batch.rows.take(indices, axis=1) if indices else batch.rows
            seqs = batch.seqs if streams == batch.streams else None
            return self._sink.add_row_batch(RowBatch(streams, fields, rows, batch.times, seqs))
        columns = map(bytes, batch.rows), batch.times.tolist(), batch.seqs or repeat(None)
        for row in zip(batch.streams, repeat(batch.fields), *columns, strict=False):
            self.add_row(row)
        return []

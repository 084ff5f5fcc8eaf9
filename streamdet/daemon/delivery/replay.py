"""Passes journal entries to the engine, in the same way when they arrive and when they are replayed."""

from contextlib import suppress
from functools import lru_cache

import msgspec

from streamdet.config.schema import InputSettings
from streamdet.daemon.journal import JournalEntry
from streamdet.engine.engine import Engine
from streamdet.ingest.decoder import MessageDecoder
from streamdet.ingest.mapping import create_field_mapper
from streamdet.logs import ParsedLines
from streamdet.records import Block, LogLines, RejectedInputError, Row, RowBatch, RowSink

# The settings that affect decoding. The others are not stored, since they may hold credentials.
DECODER_KEYS = ("format", "stream", "timezone", "date_order", "dtype", "width", "order", "rate", "fields")


@lru_cache(maxsize=256)
def encode_decoder_settings(settings: InputSettings) -> bytes:
    defaults = InputSettings()
    keys = [key for key in DECODER_KEYS if getattr(settings, key) != getattr(defaults, key)]
    return msgspec.json.encode({key: getattr(settings, key) for key in keys})


class _EntrySink:
    """The engine, except that log lines are also added to the entry, in their parsed and redacted form."""

    def __init__(self, engine: Engine, entry: JournalEntry) -> None:
        self.has_log_lines = False
        self._engine = engine
        self._entry = entry
        self.add_row = engine.add_row
        self.add_block = engine.add_block
        self.add_row_batch = engine.add_row_batch
        self.reject_input = engine.reject_input

    def add_lines(self, lines: LogLines) -> None:
        self.has_log_lines = True
        _set_outage_end(self._engine, lines.stream, self._entry)
        self._engine.add_lines(lines, on_parsed=self._store_parsed_lines)

    def _store_parsed_lines(self, lines: ParsedLines) -> None:
        self._entry.parsed_lines.append(msgspec.msgpack.encode(lines))


class _ReplaySink:
    """Drops the input of streams whose snapshots include the entry at `position`."""

    def __init__(self, engine: Engine, position: int) -> None:
        self._engine = engine
        self._position = position

    def add_row(self, row: Row) -> None:
        if self._is_missing_from(row[0]):
            self._engine.add_row(row)

    def add_block(self, block: Block) -> None:
        if self._is_missing_from(block.stream):
            self._engine.add_block(block)

    def add_lines(self, lines: LogLines) -> None:
        raise AssertionError("a journal entry holds log lines only in parsed form")

    def add_parsed_lines(self, lines: ParsedLines, entry: JournalEntry) -> None:
        if self._is_missing_from(lines.stream):
            _set_outage_end(self._engine, lines.stream, entry)
            with suppress(RejectedInputError):  # The limits may have been lowered since.
                self._engine.add_parsed_lines(lines)

    def add_row_batch(self, batch: RowBatch) -> list[int]:
        if all(map(self._is_missing_from, set(batch.streams))):
            return self._engine.add_row_batch(batch)
        return [index for index, name in enumerate(batch.streams) if self._is_missing_from(name)]

    def reject_input(self, rejection: RejectedInputError) -> None:
        """It was reported when the entry arrived."""

    def _is_missing_from(self, stream_name: str) -> bool:
        stream = self._engine.streams.get(stream_name)
        return stream is None or stream.counters.log_position < self._position


def apply_entry(entry: JournalEntry, decoder: MessageDecoder, engine: Engine) -> None:
    """Pass the entry's messages to the engine. Those of logs may hold secrets, and leave the entry."""
    sink = _EntrySink(engine, entry)
    _decode_entry(entry, decoder, engine, sink)
    if sink.has_log_lines:
        entry.messages = [frames for frames in entry.messages if not decoder.is_log_message(frames)]


class EntryReplayer:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._decoders: dict[bytes, MessageDecoder] = {}

    def replay_entry(self, position: int, entry: JournalEntry) -> None:
        if entry.decoder_settings not in self._decoders:
            settings = msgspec.json.decode(entry.decoder_settings, type=InputSettings)
            self._decoders[entry.decoder_settings] = MessageDecoder(settings, isolate_failures=True)
        sink = _ReplaySink(self._engine, position)
        _decode_entry(entry, self._decoders[entry.decoder_settings], self._engine, sink)
        for data in entry.parsed_lines:
            sink.add_parsed_lines(msgspec.msgpack.decode(data, type=ParsedLines), entry)


def _set_outage_end(engine: Engine, stream_name: str, entry: JournalEntry) -> None:
    """Tell a log whether lines may have been lost before `entry`."""
    stream = engine.streams.get(stream_name)
    if stream and stream.log:
        stream.log.set_outage_end(entry.outage_end_time)


def _decode_entry(entry: JournalEntry, decoder: MessageDecoder, engine: Engine, sink: RowSink) -> None:
    engine.now = entry.arrival_time
    if entry.messages:
        mapper = create_field_mapper(engine.registry.settings.mapping)
        decoder.decode(entry.messages, sink, mapper, entry.arrival_time, engine.get_stream_fields)

"""A RowSink that records what a decoder passes to it."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streamdet.config.schema import InputSettings, MappingSettings
from streamdet.config.validation import parse_section
from streamdet.ingest.decoder import MessageDecoder
from streamdet.ingest.mapping import FieldMapper

CASE_DIRECTORY = Path(__file__).parent / "cases"
NOON = 1767268800


class RecordedRow(NamedTuple):
    stream: str
    values: dict[str, float] | list[float]
    time: float | None = None
    seq: int | None = None


class RecordingSink:
    def __init__(self):
        self.rows = []
        self.lines = []
        self.rejections = []

    @property
    def reasons(self):
        return [rejection.reason for rejection in self.rejections]

    def add_row(self, row):
        stream, names, values, time, seq = row
        values = np.frombuffer(values).tolist()
        values = dict(zip(names, values, strict=True)) if names else values
        self.rows.append(RecordedRow(stream, values, None if math.isnan(time) else time, seq))

    def add_block(self, block):
        for index, values in enumerate(block.rows):
            time = math.nan if block.times is None else block.times[index]
            seq = None if block.seq is None else block.seq + index
            self.add_row((block.stream, block.fields, values.tobytes(), time, seq))

    def add_row_batch(self, batch):
        for index, stream in enumerate(batch.streams):
            seq = batch.seqs and batch.seqs[index]
            self.add_row((stream, batch.fields, batch.rows[index].tobytes(), float(batch.times[index]), seq))
        return []

    def add_lines(self, lines):
        self.lines += lines.lines

    def reject_input(self, rejection):
        self.rejections.append(rejection)


def decode(*messages, format_name="json", **mapping):
    """Decode `messages`, each a payload or a list of frames, under the `[mapping]` keys in `mapping`."""
    sink = RecordingSink()
    messages = [message if isinstance(message, list) else [message] for message in messages]
    mapper = FieldMapper(parse_section(mapping, MappingSettings))
    MessageDecoder(InputSettings(format=format_name)).decode(messages, sink, mapper)
    return sink


def read_case(name):
    return (CASE_DIRECTORY / name).read_bytes()

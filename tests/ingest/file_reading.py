"""Reads whole files for the tests of ingest/files and ingest/tables."""

from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from streamdet.ingest.files import FileOptions, FileReader


class Table(NamedTuple):
    """The rows of all streams, in file order."""

    fields: tuple[str, ...]
    rows: np.ndarray
    times: np.ndarray | None
    streams: list[str]
    warnings: list[str]


def parse_utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


def read_lines(path, **options):
    return [line for chunk in FileReader(str(path), FileOptions(**options)) for line in chunk.lines or ()]


def read_table(path, **options):
    reader = FileReader(str(path), FileOptions(**options))
    records = []
    for chunk in reader:
        records_by_index = {}
        for block, row_indices in zip(chunk.blocks, chunk.row_indices, strict=True):
            times = [None] * len(row_indices) if block.times is None else block.times
            for index, row, time in zip(row_indices, block.rows, times, strict=True):
                records_by_index[index] = block.stream, time, dict(zip(block.fields, row, strict=True))
        records += [records_by_index[index] for index in sorted(records_by_index)]
    streams, times, values = zip(*records, strict=True)
    fields = tuple(dict.fromkeys(name for row in values for name in row))
    rows = np.array([[row.get(name, np.nan) for name in fields] for row in values])
    times = None if times[0] is None else np.array(times)
    return Table(fields, rows, times, list(streams), reader.diagnostics.format_warnings())

"""Reads JSON Lines, or one JSON array. Each record is decoded like a message to the daemon."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import polars as pl

from streamdet.errors import UnreadableFileError
from streamdet.ingest.chunks import Chunk, ReadDiagnostics
from streamdet.ingest.formats.json import parse_json
from streamdet.ingest.options import FileOptions
from streamdet.ingest.tables.column_roles import find_column, is_record_number
from streamdet.ingest.tables.csv_dialect import CellType, classify_cell
from streamdet.ingest.tables.time_columns import is_time_name
from streamdet.records import Block, FieldNames, RejectedInputError, Row, create_default_field_names
from streamdet.timestamps.column_parser import TimestampColumnParser
from streamdet.timestamps.epoch import is_epoch_text

_MAX_DOCUMENT_BYTES = 128 << 20
_COMMENT_PREFIXES = ("#", "//", "```")


def read_json_lines(texts: Iterator[str], diagnostics: ReadDiagnostics) -> Iterator[pl.DataFrame]:
    """Yield frames of line numbers and lines. A multi-line document is converted to one line per record."""
    head = next(texts, "")
    texts = itertools.chain([head], texts)
    first_line = head.lstrip().partition("\n")[0].rstrip()
    is_document = first_line == "{" or (first_line.startswith("[") and not first_line.endswith("]"))
    diagnostics.properties["table"] = "a JSON array" if is_document else "JSON Lines"
    line_number = 1
    for text in [_convert_document_to_lines(texts)] if is_document else texts:
        lines = text.split("\n")[:-1]
        yield pl.Series("line", lines, pl.String).to_frame().with_row_index("line_number", line_number)
        line_number += len(lines)


def _convert_document_to_lines(texts: Iterator[str]) -> str:
    data = bytearray()
    for text in texts:
        data += text.encode()
        if len(data) > _MAX_DOCUMENT_BYTES:
            raise UnreadableFileError(
                f"the JSON document exceeds {_MAX_DOCUMENT_BYTES >> 20} MB; save it as JSON Lines"
            )
    try:
        document = parse_json(bytes(data))
    except RejectedInputError as rejection:
        raise UnreadableFileError(f"neither JSON Lines nor one JSON array: {rejection}") from None
    return msgspec.json.Encoder().encode_lines(document if type(document) is list else [document]).decode()


class RecordConverter:
    """Converts frames of JSON lines to chunks. The time may have any name and format that a table's may."""

    def __init__(self, options: FileOptions, diagnostics: ReadDiagnostics, now: float | None) -> None:
        self._options = options
        self._diagnostics = diagnostics
        self._now = now
        self._time_key: str | None = None
        self._time_parser: TimestampColumnParser | None = None
        self._excluded_fields: set[str] | None = None  # Case-folded.

    def convert(self, frame: pl.DataFrame) -> Chunk:
        rows: list[Row] = []
        time_texts: dict[int, str] = {}  # By row index.
        for line_number, line in frame.iter_rows():
            line = line.strip().removesuffix(",")
            try:
                document = (
                    parse_json(line.encode()) if line and not line.startswith(_COMMENT_PREFIXES) else []
                )
                for record in document if type(document) is list else [document]:
                    time_text = self._extract_time_text(record) if type(record) is dict else None
                    rows.append(self._options.mapping.parse_row(record, self._options.default_stream))
                    if time_text:
                        time_texts[len(rows) - 1] = time_text
            except RejectedInputError as rejection:
                self._diagnostics.record_skipped("invalid records", 1, f"line {line_number} ({rejection})")
        if self._excluded_fields is None and rows:
            self._excluded_fields = self._find_excluded_fields(rows)
        return self._create_chunk(self._parse_times(rows, time_texts) if time_texts else rows)

    def _extract_time_text(self, record: dict[str, Any]) -> str | None:
        """Remove and return a textual time. A numeric time moves to the key `time`."""
        if self._time_key is None and record:
            keys = [self._options.mapping.settings.time_key, "time", *filter(is_time_name, record)]
            keys += [
                key
                for key, value in record.items()
                if type(value) is str and classify_cell(value) is CellType.TIME
            ]
            self._time_key = next((key for key in keys if key in record), "time")
            if self._time_key in record:
                self._diagnostics.properties["time"] = self._time_key
        time = record.pop(self._time_key or "time", None)
        if type(time) is str and not is_epoch_text(time):
            return time
        record["time"] = time
        return None

    def _parse_times(self, rows: list[Row], time_texts: dict[int, str]) -> list[Row]:
        key = self._time_key or "time"
        self._time_parser = self._time_parser or TimestampColumnParser(
            [key], timezone=self._options.timezone, date_order=self._options.date_order, now=self._now
        )
        times = self._time_parser.parse(pl.DataFrame({key: list(time_texts.values())})).tolist()
        self._diagnostics.properties["time"] = self._time_parser.describe_format()
        for (index, text), time in zip(time_texts.items(), times, strict=True):
            rows[index] = (*rows[index][:3], time, rows[index][4])
            if math.isnan(time):
                self._diagnostics.record_skipped("rows with an invalid time", 1, repr(text[:40]))
        return [row for index, row in enumerate(rows) if index not in time_texts or not math.isnan(row[3])]

    def _find_excluded_fields(self, rows: list[Row]) -> set[str]:
        excluded = [*self._options.ignore, *filter(None, [self._options.label])]
        if excluded and not self._options.is_live:
            all_names = sorted({name for row in rows for name in row[1] or ()})
            excluded = [find_column(name, all_names) for name in excluded]
        if names := rows[0][1]:
            columns = np.array([np.frombuffer(row[2]) for row in rows[:1000] if row[1] == names]).T
            counters = [
                name for name, values in zip(names, columns, strict=True) if is_record_number(name, values)
            ]
            if counters:
                self._diagnostics.properties["left out"] = ", ".join(
                    f"{name} (record number)" for name in counters
                )
            excluded += counters
        return {name.casefold() for name in excluded}

    def _create_chunk(self, rows: list[Row]) -> Chunk:
        blocks = []
        labels = np.zeros(len(rows))
        label = (self._options.label or "").casefold()
        groups = _group_rows(rows)
        for row_indices in groups:
            stream, names, *_ = rows[row_indices[0]]
            values = np.frombuffer(b"".join(rows[index][2] for index in row_indices)).reshape(
                len(row_indices), -1
            )
            folded_names = [name.casefold() for name in names or create_default_field_names(values.shape[1])]
            if label and label in folded_names:
                labels[row_indices] = values[:, folded_names.index(label)]
            columns = [
                index for index, name in enumerate(folded_names) if name not in (self._excluded_fields or ())
            ]
            times = np.array([rows[index][3] for index in row_indices])
            fields = names and tuple(names[index] for index in columns)
            blocks.append(Block(stream, fields, values.take(columns, axis=1), times))
        seqs = np.array([-1 if row[4] is None else row[4] for row in rows], np.int64)
        return Chunk(
            blocks,
            [np.array(row_indices) for row_indices in groups],
            labels if label else None,
            seqs=seqs if (seqs >= 0).any() else None,
        )


def _group_rows(rows: list[Row]) -> list[list[int]]:
    """Return the row indices of each block. A stream starts a new block whenever its fields change."""
    groups: list[list[int]] = []
    open_groups: dict[str, tuple[tuple[FieldNames | None, int], list[int]]] = {}
    for index, (stream, names, values, _, _) in enumerate(rows):
        if stream not in open_groups or open_groups[stream][0] != (names, len(values)):
            groups.append([])
            open_groups[stream] = (names, len(values)), groups[-1]
        open_groups[stream][1].append(index)
    return groups

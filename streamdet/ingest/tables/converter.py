"""Converts a table's frames of cells to chunks."""

from collections.abc import Iterable
from itertools import compress

import numpy as np
import polars as pl

from streamdet.errors import UnreadableFileError
from streamdet.ingest.chunks import Chunk, ReadDiagnostics
from streamdet.ingest.options import FileOptions
from streamdet.ingest.rows import BAD_QUALITY
from streamdet.ingest.tables.column_roles import assign_column_roles, is_record_number
from streamdet.ingest.tables.csv import Table
from streamdet.ingest.tables.data_rows import (
    find_repeated_headers,
    find_timed_data_rows,
    find_untimed_data_rows,
    join_cells,
)
from streamdet.ingest.tables.numbers import NumberParser, ParsedNumbers
from streamdet.ingest.tables.quality import QualityColumn
from streamdet.ingest.tables.tags import TagColumns
from streamdet.ingest.tables.time_columns import is_secondary_time
from streamdet.numerics.array_types import Float64Array, Int64Array
from streamdet.records import Block
from streamdet.timestamps.column_formats import cast_numbers
from streamdet.timestamps.column_parser import TimestampColumnParser


class TableConverter:
    """`sample` is the first frame. `now` resolves dates without a year."""

    def __init__(
        self,
        table: Table,
        sample: pl.DataFrame,
        options: FileOptions,
        diagnostics: ReadDiagnostics,
        now: float | None,
    ) -> None:
        self._table = table
        self._options = options
        self._diagnostics = diagnostics
        self._roles = roles = assign_column_roles(sample, options)
        if roles.is_long_format:
            diagnostics.properties["readings"] = f"one per row, named by {roles.stream}, in {roles.values[0]}"
        self._quality = (
            QualityColumn(sample[roles.quality], options.mapping, diagnostics) if roles.quality else None
        )
        self._number_parser = NumberParser(options.decimal, table.separator)
        self._time_parser = TimestampColumnParser(
            roles.time,
            timezone=options.timezone,
            date_order=options.date_order,
            header_text=table.timezone_text,
            now=now,
        )
        self._exclusion_reasons = dict.fromkeys(roles.ignored, "ignored")
        for column in sample[:, roles.values]:
            if not (column.dtype.is_numeric() or column.dtype in (pl.String, pl.Boolean, pl.Null)):
                self._exclusion_reasons[column.name] = "not numbers"
        self._confirmed_fields: set[str] = set()
        self._is_first_frame = True
        self._tags = TagColumns(text_columns=[], integer_columns=[])
        self._stream_fields: dict[str, list[str]] = {}  # The columns in which each stream has had a value.

    def convert(self, frame: pl.DataFrame) -> Chunk:
        roles = self._roles
        names, numbers = self._parse_fields(frame)
        times = self._parse_times(frame)
        if times is None:
            is_data = find_untimed_data_rows(frame.to_series(), numbers, self._diagnostics)
        else:
            is_data = find_timed_data_rows(frame[:, roles.time], times, numbers, self._diagnostics)
        is_data &= ~find_repeated_headers(frame[:, names], numbers)
        if not is_data.all():
            frame = frame.filter(is_data)
            numbers = ParsedNumbers(numbers.values[is_data], numbers.is_text[is_data])
            times = None if times is None else times[is_data]
        if self._quality:
            numbers.values[self._quality.find_bad_rows(frame)] = BAD_QUALITY
        stream_rows = self._group_rows(frame, times)
        self._report(frame, names, numbers)

        # A numeric column may just have become a tag.
        column_indices = {name: index for index, name in enumerate(names) if name not in self._tags.names}
        blocks = [
            self._create_block(stream, row_indices, column_indices, numbers.values, times)
            for stream, row_indices in stream_rows.items()
        ]
        chunk = Chunk(blocks, list(stream_rows.values()), is_long_format=roles.is_long_format)
        if roles.label:
            chunk = chunk._replace(labels=self._number_parser.parse(frame[:, [roles.label]]).values[:, 0])
        if roles.seq:
            seqs = frame[roles.seq].cast(pl.Int64, strict=False).fill_null(-1).clip(-1)
            chunk = chunk._replace(seqs=seqs.to_numpy())
        return chunk

    def _parse_fields(self, frame: pl.DataFrame) -> tuple[list[str], ParsedNumbers]:
        """Return the names and values of the columns that are fields."""
        names = self._list_fields(self._roles.values)
        numbers = self._number_parser.parse(frame[:, names])
        self._classify_new_columns(frame, names, numbers)
        if self._is_first_frame:
            self._is_first_frame = False
            self._tags = self._create_tag_columns(frame, names, numbers)
        self._table.float_columns.clear()
        self._table.float_columns.update(self._number_parser.plain_columns & self._confirmed_fields)
        self._table.float_columns.difference_update(self._tags.candidates)
        is_field = [name not in self._exclusion_reasons for name in names]
        if not any(is_field):
            raise UnreadableFileError("no column has numeric values")
        if not all(is_field):
            numbers = ParsedNumbers(*(array.compress(is_field, axis=1) for array in numbers))
        return list(compress(names, is_field)), numbers

    def _create_tag_columns(
        self, frame: pl.DataFrame, names: list[str], numbers: ParsedNumbers
    ) -> TagColumns:
        text_columns = [name for name, reason in self._exclusion_reasons.items() if reason == "text"]
        text_columns += [name for name in self._roles.annotations if frame[name].dtype == pl.String]
        has_fractions = (np.floor(numbers.values[:100]) < numbers.values[:100]).any(axis=0)
        integer_columns = [name for name in compress(names, ~has_fractions) if name not in text_columns]
        return TagColumns(text_columns, integer_columns)

    def _list_fields(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name not in self._exclusion_reasons]

    def _classify_new_columns(self, frame: pl.DataFrame, names: list[str], numbers: ParsedNumbers) -> None:
        """Decide whether a column is a field in the first frame where it has content."""
        for index, name in enumerate(names):
            if name in self._confirmed_fields:
                continue
            values = numbers.values[:, index]
            values = values[np.isfinite(values)]
            is_text = numbers.is_text[:, index]
            # A failed sensor repeats a few status words. A text column has many words, or no number.
            if is_text.sum() > len(values) and (
                not len(values) or frame[name].filter(is_text).n_unique() > max(3, len(np.unique(values)))
            ):
                self._exclusion_reasons[name] = "text"
            elif is_record_number(name, values):
                self._exclusion_reasons[name] = "record number"
            elif self._roles.time and is_secondary_time(name, values):
                self._exclusion_reasons[name] = "time"
            elif len(values):
                self._confirmed_fields.add(name)

    def _parse_times(self, frame: pl.DataFrame) -> Float64Array | None:
        if not self._roles.time:
            return None
        if self._roles.zone and frame[name := self._roles.time[-1]].dtype == pl.String:
            frame = frame.with_columns(join_cells(frame[[name, self._roles.zone]]).alias(name))
        times = self._time_parser.parse(frame)
        self._diagnostics.properties["time"] = self._time_parser.describe_format()
        for name, unit_seconds in self._roles.time_offsets.items():
            times = times + np.round(unit_seconds * np.nan_to_num(cast_numbers(frame[name])), 3)
        return times

    def _group_rows(self, frame: pl.DataFrame, times: Float64Array | None) -> dict[str, Int64Array]:
        """Return the row indices of each stream."""
        all_rows = np.arange(len(frame))
        single_stream = {self._options.default_stream: all_rows} if len(frame) else {}
        if self._roles.stream:
            streams = frame[self._roles.stream].cast(pl.String).str.strip_chars().replace("", None)
        elif self._tags.candidates:
            streams = pl.repeat(self._options.stream, len(frame), dtype=pl.String, eager=True)
        else:
            return single_stream
        streams = self._tags.append_tags(streams, frame, all_rows.astype(float) if times is None else times)
        self._exclusion_reasons |= dict.fromkeys(self._tags.names, "tag")
        if not (self._roles.stream or self._tags.names):
            return single_stream
        rows = pl.DataFrame({"stream": streams.fill_null(self._options.default_stream), "index": all_rows})
        groups = rows.group_by("stream", maintain_order=True).agg("index")
        return {stream: indices.to_numpy() for stream, indices in zip(*groups, strict=True)}

    def _report(self, frame: pl.DataFrame, names: list[str], numbers: ParsedNumbers) -> None:
        for index in np.flatnonzero(numbers.is_text.any(axis=0)):
            if (name := names[index]) not in self._exclusion_reasons:
                words = frame[name].filter(numbers.is_text[:, index])
                self._diagnostics.record_skipped(
                    f"text in {name}, treated as missing", len(words), repr(words[0][:40])
                )
        reasons = self._exclusion_reasons.items()
        units = self._number_parser.base_units
        properties = {
            "numbers": "decimal commas" if self._number_parser.decimal_mark == "," else "",
            "units": ", ".join(f"{name} ({units[name]})" for name in self._list_fields(units)),
            "tags": ", ".join(name for name, reason in reasons if reason == "tag"),
            "left out": ", ".join(f"{name} ({reason})" for name, reason in reasons if reason != "tag"),
        }
        self._diagnostics.properties |= {key: text for key, text in properties.items() if text}

    def _create_block(
        self,
        stream: str,
        row_indices: Int64Array,
        column_indices: dict[str, int],
        values: Float64Array,
        times: Float64Array | None,
    ) -> Block:
        rows = values if len(row_indices) == len(values) else values[row_indices]
        fields = self._list_fields(self._stream_fields.get(stream, ()))
        if len(fields) < len(column_indices):
            has_value = np.atleast_1d(~np.isnan(rows).all(axis=0))
            present_fields = [name for name, index in column_indices.items() if has_value[index]]
            fields = self._stream_fields[stream] = list(dict.fromkeys(fields + present_fields))
        fields = fields or list(column_indices)
        if (indices := [column_indices[name] for name in fields]) != list(range(rows.shape[1])):
            rows = rows.take(indices, axis=1)
        return Block(stream, tuple(fields), rows, None if times is None else times[row_indices])

"""Applies `[mapping]`, which assigns a producer's keys and names to streams and fields."""

from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, NamedTuple

from streamdet.config.schema import MappingSettings
from streamdet.ingest import conventions
from streamdet.ingest.excerpts import format_excerpt
from streamdet.ingest.rows import BAD_QUALITY, NestingTooDeepError, Record, convert_record, get_row_packer
from streamdet.records import (
    DEFAULT_STREAM,
    Block,
    FieldNames,
    RejectedInputError,
    Row,
    create_default_field_names,
)

MAX_ROUTE_CACHE_BYTES = 16 << 20
MAX_COLUMN_COUNT = 100_000  # in one input row, which may be split into many streams
MAX_QUALITY_LENGTH = 1000


class Route(NamedTuple):
    """The destination of some columns of an input row. `column_indices` is None for all columns."""

    stream: str
    fields: FieldNames | None
    column_indices: list[int] | None


class FieldMapper:
    """`reserved_keys` are the record keys to which the settings give a meaning other than a field."""

    def __init__(self, settings: MappingSettings) -> None:
        self.settings = settings
        self._patterns = settings.compile_patterns()
        self.reroutes_fields = bool(self._patterns or settings.take or settings.leave)
        self.stream_tag = settings.name_key or "stream"
        default_quality_keys = conventions.QUALITY_KEYS if "{field}" in "".join(settings.pattern) else ()
        self._quality_keys = (settings.quality_key,) if settings.quality_key else default_quality_keys
        self.reserved_keys = {*filter(None, (settings.name_key, settings.time_key)), *self._quality_keys}
        self._good_qualities = {str(quality).casefold() for quality in settings.good}
        self._route_cache: dict[tuple[str, FieldNames | None, int], list[Route]] = {}
        self._route_cache_bytes = 0

    def parse_row(self, record: Any, default_stream: str) -> Row:
        """Convert a decoded object to a row, modifying the object. Raises RejectedInputError."""
        try:
            if type(record) is not dict:
                raise RejectedInputError(
                    "malformed", f"a row must be an object, not {format_excerpt(record)}"
                )
            if "name" in record:
                if conventions.is_point(record):
                    record = conventions.convert_point(record, self.stream_tag, self.reserved_keys)
                elif conventions.is_metric_event(record):
                    record = conventions.convert_metric_event(record, self.stream_tag)
            is_good = not self.reserved_keys or self._extract_reserved_keys(record)
            if not conventions.METADATA_KEYS.isdisjoint(record):
                conventions.extract_metadata(record)
            row = convert_record(record, default_stream)
        except RecursionError:  # The parsers accept deeper nesting than str() and repr() do.
            raise NestingTooDeepError from None
        if is_good:
            return row
        stream, names, values, time, seq = row
        return stream, names, get_row_packer(1)(BAD_QUALITY) * (len(values) // 8), time, seq

    def _extract_reserved_keys(self, record: Record) -> bool:
        """Move the name and time to their standard keys, and return whether the quality is good."""
        values = record["values"] if type(record.get("values")) is dict else record
        qualities = []
        for container in (record, values):
            for standard_key, key in (("stream", self.settings.name_key), ("time", self.settings.time_key)):
                if key and key in container:
                    record[standard_key] = container.pop(key)
            qualities += [container.pop(key) for key in self._quality_keys if key in container]
        is_good = all(map(self.is_good_quality, qualities))
        if not is_good and ("value" in values or not values):
            values["value"] = None  # A bad reading may omit its value, or replace it with an error text.
        return is_good

    def is_good_quality(self, quality: object) -> bool:
        text = "" if quality is None else str(quality).strip().removesuffix(".0")[:MAX_QUALITY_LENGTH]
        if not text:
            return True
        if self._good_qualities:
            return text.casefold() in self._good_qualities
        return conventions.is_good_quality(text)

    def contains_field_name(self, name: str) -> bool:
        """Return whether a pattern extracts a field from the stream name `name`."""
        _, field = self._split_name(name) or ("", "")
        return bool(field)

    def get_routes(self, stream: str, names: FieldNames | None, width: int) -> list[Route]:
        routes = self._route_cache.get((stream, names, width))
        if routes is None:
            entry_bytes = 500 + len(stream) + sum(map(len, names or ())) + 200 * width
            self._route_cache_bytes += entry_bytes
            if self._route_cache_bytes > MAX_ROUTE_CACHE_BYTES:
                self._route_cache.clear()
                self._route_cache_bytes = entry_bytes
            routes = self._route_cache[stream, names, width] = self._compute_routes(stream, names, width)
        return routes

    def map_block(self, block: Block) -> list[Block]:
        if not self.reroutes_fields:
            return [block]
        blocks = []
        for stream, fields, indices in self.get_routes(block.stream, block.fields, block.rows.shape[1]):
            rows = block.rows.take(indices, axis=1) if indices else block.rows
            blocks.append(Block(stream, fields, rows, block.times, block.seq))
        return blocks

    def _split_name(self, name: str) -> tuple[str, str] | None:
        return next(filter(None, (pattern.split_name(name) for pattern in self._patterns)), None)

    def _compute_routes(self, source: str, names: FieldNames | None, width: int) -> list[Route]:
        if width > MAX_COLUMN_COUNT:
            raise RejectedInputError(
                "too_many_fields", f"{source!r:.60}: {width:,} values per row exceed {MAX_COLUMN_COUNT:,}"
            )
        column_names = names or create_default_field_names(width)
        indices_by_stream: dict[str, dict[str, int]] = {}
        for index, stream, field in self._assign_columns(source, column_names):
            is_included = _matches_any(field, self.settings.take or ("*",))
            if is_included and not _matches_any(field, self.settings.leave):
                indices_by_stream.setdefault(stream, {})[field] = index
        return [
            Route(
                stream,
                fields=names if tuple(indices) == column_names else tuple(indices),
                column_indices=None if len(indices) == width else list(indices.values()),
            )
            for stream, indices in indices_by_stream.items()
        ]

    def _assign_columns(self, source: str, names: FieldNames) -> list[tuple[int, str, str]]:
        """Return (column index, stream, field) for each column that is kept."""
        stream, field = self._split_name(source) or (source, "")
        if field:
            stream = stream or DEFAULT_STREAM
            for index, name in enumerate(names):
                if len(names) == 1 or name.casefold() == "value":
                    return [(index, stream, field)]
            return [(index, stream, f"{field}.{name}") for index, name in enumerate(names)]
        columns = []
        for index, name in enumerate(names):
            column_stream, field = (stream == source and self._split_name(name)) or ("", "")
            columns.append((index, column_stream or stream, field) if field else (index, stream, name))
        return columns


def _matches_any(field: str, globs: tuple[str, ...]) -> bool:
    return any(field == glob or fnmatchcase(field, glob) for glob in globs)


create_field_mapper = lru_cache(maxsize=2)(FieldMapper)
IDENTITY_MAPPER = FieldMapper(MappingSettings())

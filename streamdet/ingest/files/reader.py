"""Opens a file or a pipe, and dispatches to the reader of its format."""

import itertools
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from io import BufferedReader
from pathlib import Path
from typing import cast, get_args

import polars as pl

from streamdet.errors import UnreadableFileError
from streamdet.ingest.chunks import Chunk, ReadDiagnostics
from streamdet.ingest.files import compression
from streamdet.ingest.files.format_detection import detect_format
from streamdet.ingest.files.forwarded import create_message_chunks, read_messages, read_samples
from streamdet.ingest.files.jsonl import RecordConverter, read_json_lines
from streamdet.ingest.files.parquet import PARQUET_MAGIC, read_parquet
from streamdet.ingest.files.sorting import convert_to_messages, is_newest_first, reverse_frames
from streamdet.ingest.files.text import read_text
from streamdet.ingest.files.workbook import is_workbook, read_workbook
from streamdet.ingest.formats.blocks import BatchHeader
from streamdet.ingest.options import FileOptions
from streamdet.ingest.tables.converter import TableConverter
from streamdet.ingest.tables.csv import Table, read_csv
from streamdet.records import FormatName

_BINARY_READ_BYTES = 1 << 18
_BINARY_FORMATS = set(get_args(FormatName)) - {"json", "influx", "log"}

type ConverterFactory = Callable[[pl.DataFrame, ReadDiagnostics], TableConverter | RecordConverter]


class FileReader:
    """Iterates over the chunks of a file, in bounded memory. The path "-" is standard input."""

    def __init__(self, path: str, options: FileOptions) -> None:
        self.path = path
        self.options = options
        self.diagnostics = ReadDiagnostics()
        self._file: BufferedReader | None = None

    @property
    def bytes_read(self) -> int:
        return self._file.tell() if self._file and not self._file.closed and self._file.seekable() else 0

    @property
    def modification_time(self) -> float | None:
        """The reference time for timestamps without a year. A pipe has `options.now`."""
        return Path(self.path).stat().st_mtime if Path(self.path).is_file() else self.options.now

    def __iter__(self) -> Iterator[Chunk]:
        name = "standard input" if self.path == "-" else self.path
        try:
            with nullcontext(sys.stdin.buffer) if self.path == "-" else Path(self.path).open("rb") as file:
                self._file = cast(BufferedReader, file)
                is_empty = True
                for chunk in self._read_chunks(self._file):
                    is_empty = False
                    yield chunk
                if is_empty:
                    raise UnreadableFileError(
                        "; ".join(["the file has no rows", *self.diagnostics.format_warnings()])
                    )
        except (OSError, UnreadableFileError, *compression.DECOMPRESSION_ERRORS) as error:
            raise UnreadableFileError(f"{name}: {getattr(error, 'strerror', None) or error}") from None
        except pl.exceptions.DuplicateError:
            raise UnreadableFileError(f"{name}: two columns have the same name") from None
        except pl.exceptions.PolarsError as error:
            raise UnreadableFileError(
                f"{name}: a column has an unsupported type; save the table as CSV"
            ) from error

    def _read_chunks(self, file: BufferedReader) -> Iterator[Chunk]:
        options = self.options
        magic = file.peek(4)[:4]
        if options.format == "samples" and not self.path.endswith(compression.SUFFIXES):
            magic = b""  # Samples may start with any bytes.
        if options.format == "parquet" or (options.format is None and magic == PARQUET_MAGIC):
            if not file.seekable():
                raise UnreadableFileError("Parquet cannot be read from a pipe; specify the file")
            self.diagnostics.properties["table"] = "Parquet"
            return self._convert_table(Table(read_parquet(file)))
        if is_workbook(file, magic):
            texts = read_workbook(file, options.sheet, self.diagnostics)
            return self._convert_table(read_csv(texts, options.header_row, self.diagnostics))

        read = compression.open_decompressed(file, magic) or (file.read1 if options.is_live else file.read)
        format_name = options.format or ("msgpack" if ".msgpack" in Path(self.path).name else None)
        if format_name and format_name in _BINARY_FORMATS:
            self._set_non_tabular_format(format_name)
            buffers = iter(lambda: read(_BINARY_READ_BYTES), b"")
            if format_name == "samples":
                return read_samples(buffers, options, self.diagnostics)
            return read_messages(
                buffers, BatchHeader(cast(FormatName, format_name), options.stream), self.diagnostics
            )
        is_pipe = self.path == "-" or not file.seekable()
        encoding = options.encoding or ("utf-8" if is_pipe else None)
        return self._read_text_chunks(read_text(read, encoding, self.diagnostics, is_live=options.is_live))

    def _read_text_chunks(self, texts: Iterator[str]) -> Iterator[Chunk]:
        options = self.options
        head = next(texts, "")
        texts = itertools.chain([head], texts)
        format_name = options.format or (
            "csv" if options.header_row else detect_format(Path(self.path).name, head)
        )
        if format_name == "log":
            self._set_non_tabular_format("log")
            return (Chunk([], [], lines=text.split("\n")[:-1]) for text in texts if text)
        if format_name == "influx":
            self._set_non_tabular_format("InfluxDB line protocol")
            return read_messages(
                map(str.encode, texts), BatchHeader("influx", options.stream), self.diagnostics
            )
        if format_name == "mqtt":
            self._set_non_tabular_format("topics and payloads")
            header = BatchHeader("json", options.stream)
            return (chunk for text in texts for chunk in create_message_chunks(text.split("\n")[:-1], header))
        if format_name in ("json", "jsonl"):
            return self._convert_frames(
                read_json_lines(texts, self.diagnostics),
                lambda _, diagnostics: RecordConverter(options, diagnostics, self.modification_time),
            )
        return self._convert_table(read_csv(texts, options.header_row, self.diagnostics))

    def _set_non_tabular_format(self, description: str) -> None:
        self.diagnostics.properties["format"] = description
        if self.options.label or self.options.ignore:
            raise UnreadableFileError(
                f"--label and --ignore require a table, but the format is {description}"
            )

    def _convert_table(self, table: Table) -> Iterator[Chunk]:
        return self._convert_frames(
            table.frames,
            lambda sample, diagnostics: TableConverter(
                table, sample, self.options, diagnostics, self.modification_time
            ),
        )

    def _convert_frames(
        self, frames: Iterator[pl.DataFrame], create_converter: ConverterFactory
    ) -> Iterator[Chunk]:
        """Yield chunks in time order, as messages if `mapping.pattern` may join their rows."""
        options = self.options
        frames = (frame for frame in frames if len(frame))
        if (sample := next(frames, None)) is None:
            return
        frames = itertools.chain([sample], frames)
        if not options.is_live and is_newest_first(
            create_converter(sample, ReadDiagnostics()).convert(sample)
        ):
            self.diagnostics.properties["order"] = "newest row first; read in reverse"
            frames = reverse_frames(frames)
        chunks = (
            chunk for chunk in map(create_converter(sample, self.diagnostics).convert, frames) if chunk.blocks
        )
        for chunk in chunks:
            has_partial_rows = any(
                options.mapping.contains_field_name(block.stream) for block in chunk.blocks
            )
            if not (has_partial_rows or (chunk.is_long_format and options.for_daemon)):
                yield chunk
            elif options.label:
                raise UnreadableFileError(
                    "--label requires complete rows, but mapping.pattern joins these readings"
                )
            else:
                yield from convert_to_messages(itertools.chain([chunk], chunks), sort=not options.is_live)

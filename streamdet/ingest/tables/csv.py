"""Parses delimited text to frames of cells."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

import polars as pl

from streamdet.errors import UnreadableFileError
from streamdet.ingest.chunks import ReadDiagnostics
from streamdet.ingest.tables.csv_dialect import SEPARATOR_NAMES, Dialect, collapse_spaces, detect_dialect
from streamdet.ingest.tables.quotes import join_quoted_lines

_MAX_PREAMBLE_CHARACTERS = 16 << 20
_OVERFLOW_COLUMN = "\0overflow"


@dataclass
class Table:
    """The frames of a table, with what its source knows about them."""

    frames: Iterator[pl.DataFrame]
    separator: str = ""
    timezone_text: str = ""
    # The consumer lists here the columns of plain numbers, which later frames may hold as floats.
    float_columns: set[str] = field(default_factory=set)


def read_csv(texts: Iterator[str], header_row: int | None, diagnostics: ReadDiagnostics) -> Table:
    """`texts` end at line ends. `header_row` is the line number of the header, or None to detect it."""
    texts = join_quoted_lines(texts)
    skip_count = header_row - 1 if header_row else 0
    head = ""
    dialect = None
    for text in texts:
        head += text
        dialect = detect_dialect(_skip_lines(head, skip_count), starts_with_header=bool(header_row))
        if dialect or len(head) > _MAX_PREAMBLE_CHARACTERS:
            break
    if dialect is None:
        problem = f"no row of numbers below --header-row {header_row}" if header_row else "no row of numbers"
        hint = "; if it is text, specify --encoding" if "\ufffd" in head else ""
        raise UnreadableFileError(f"the file has {problem}{hint}" if head.strip() else "the file is empty")
    header = (
        "no header"
        if dialect.header_index is None
        else f"header on line {skip_count + dialect.header_index + 1}"
    )
    diagnostics.properties["table"] = f"{SEPARATOR_NAMES.get(dialect.separator, 'one column')}, {header}"
    texts = itertools.chain([_skip_lines(head, skip_count + dialect.first_row_index)], texts)
    float_columns: set[str] = set()
    frames = (
        _parse_rows(text, dialect, float_columns, diagnostics)
        for text in texts
        if text and not text.isspace()
    )
    return Table(frames, dialect.separator, dialect.timezone_text, float_columns)


def _skip_lines(text: str, count: int) -> str:
    return text.split("\n", count)[-1]


def _parse_rows(
    text: str, dialect: Dialect, float_columns: set[str], diagnostics: ReadDiagnostics
) -> pl.DataFrame:
    if dialect.separator == " ":
        text = collapse_spaces(text)
    names = [*dialect.column_names, _OVERFLOW_COLUMN]
    # Polars takes the width from the first line, so a dummy line precedes the rows.
    dummy_line = dialect.separator.join("0" * len(names)) + "\n"
    try:
        frame = pl.read_csv(
            (dummy_line + text).encode(),
            has_header=False,
            schema={name: pl.Float64 if name in float_columns else pl.String for name in names},
            separator=dialect.separator,
            truncate_ragged_lines=True,
        )[1:]
    except pl.exceptions.PolarsError:
        if float_columns:
            return _parse_rows(text, dialect, set(), diagnostics)
        raise UnreadableFileError('a quoted cell is malformed; a " inside quotes must be doubled') from None
    malformed_rows = {"more": frame[_OVERFLOW_COLUMN].str.strip_chars().fill_null("") != ""}
    if dialect.separator == " ":  # An empty cell leaves no trace, and would shift the cells after it.
        malformed_rows["fewer"] = frame[:, dialect.min_cell_count - 1].is_null() & frame[:, 0].is_not_null()
    is_valid = pl.repeat(True, len(frame), eager=True)
    for comparison, is_malformed in malformed_rows.items():
        if count := int(is_malformed.sum()):
            cells = frame.row(is_malformed.arg_true()[0])
            example = dialect.separator.join(str(cell) for cell in cells if cell is not None)
            diagnostics.record_skipped(
                f"rows with {comparison} cells than the header", count, repr(example[:80])
            )
            is_valid &= ~is_malformed
    return (frame if is_valid.all() else frame.filter(is_valid)).drop(_OVERFLOW_COLUMN)

"""Detects the separator, the header and the first data row of delimited text."""

import csv
import re
from collections import Counter
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from streamdet.errors import UnreadableFileError
from streamdet.ingest.tables.header import select_column_names
from streamdet.ingest.tables.numbers import MISSING_MARKERS, find_unit_suffix
from streamdet.ingest.tables.time_columns import is_time_name
from streamdet.timestamps.column_formats import classify_timestamp

SEPARATOR_NAMES = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_NO_SEPARATOR = "\x1f"
_PLAIN_NUMBER = re.compile(r"-?\d+([.,]\d+)?")
_TIMEZONE_METADATA = re.compile(r"(?i)(?:time.?zone|utc.offset).*\n.*")  # The value may be below its key.
_SAMPLE_LINES = 1000
_SAMPLE_CHARACTERS = 1 << 20
_SAMPLE_COLUMNS = 100
_MAX_PREAMBLE_RUN = 20  # Fewer data-like lines than this, followed by a header, may be metadata.


class CellType(Enum):
    MISSING = auto()
    NUMBER = auto()
    QUANTITY = auto()  # A number with a unit.
    TIME = auto()
    TEXT = auto()


class Dialect(NamedTuple):
    separator: str
    column_names: list[str]
    header_index: int | None  # Line indices start at 0.
    first_row_index: int
    min_cell_count: int  # Up to the last column of values.
    timezone_text: str  # The header cells of the time columns, and metadata lines on the time zone.


@lru_cache(maxsize=4096)
def classify_cell(cell: str) -> CellType:
    if _PLAIN_NUMBER.fullmatch(cell):
        return CellType.NUMBER
    if cell.lower() in MISSING_MARKERS:
        return CellType.MISSING
    if classify_timestamp(cell):
        return CellType.TIME
    suffix = find_unit_suffix(cell)
    return CellType.TEXT if suffix is None else CellType.QUANTITY if suffix else CellType.NUMBER


def collapse_spaces(text: str) -> str:
    """Leave one space between the cells of space-separated text, and none before AM or PM."""
    return re.sub(r"(?m)^ +| +(?= |$)|(?<=:\d\d) (?=[AP]M\b)", "", text)


def detect_dialect(text: str, *, starts_with_header: bool = False) -> Dialect | None:
    """Return None if `text` has no row of values."""
    sample = text[: text.find("\n", _SAMPLE_CHARACTERS) + 1 or None]
    lines = sample.split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
    non_blank_lines = [line for line in lines if re.search(r"\w", line)]
    body = non_blank_lines[len(non_blank_lines) // 2 :][-30:]
    separators = [mark for mark in SEPARATOR_NAMES if 2 * sum(mark in line for line in body) > len(body)]
    if len(separators) > 1 and " " in separators:
        separators.remove(" ")
    profiles = [_RowProfile(body, separator) for separator in [*separators, _NO_SEPARATOR]]
    profile = max(profiles[:-1] or profiles, key=lambda profile: profile.value_count)
    dialect = _locate_table(lines, profile, starts_with_header)
    if dialect and dialect.header_index is not None and dialect.separator in ", ":
        header_width = len(_split_line(lines[dialect.header_index], dialect.separator))
        if header_width == 1:  # The commas or spaces are inside the numbers of one column.
            return _locate_table(lines, profiles[-1], starts_with_header) or dialect
    return dialect


def _split_line(line: str, separator: str) -> list[str]:
    line = collapse_spaces(line) if separator == " " else line
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:
        raise UnreadableFileError(
            f"not a table: a cell exceeds {csv.field_size_limit():,} characters"
        ) from None


class _RowProfile:
    """The shape of a data row, learned from lines in the body of the table."""

    def __init__(self, body: list[str], separator: str) -> None:
        self.separator = separator
        rows = [_split_line(line, separator) for line in body]
        self.width = Counter(map(len, reversed(rows))).most_common(1)[0][0] if rows else 0
        rows = [row for row in rows if len(row) == self.width]
        columns = [
            Counter(map(classify_cell, cells)) for cells in [*zip(*rows, strict=True)][:_SAMPLE_COLUMNS]
        ]
        value_counts = [len(rows) - types[CellType.TEXT] - types[CellType.MISSING] for types in columns]
        self.value_count = sum(value_counts)
        self.value_indices = [i for i, count in enumerate(value_counts) if 2 * count >= max(*value_counts, 1)]
        self.time_indices = [i for i in self.value_indices if 2 * columns[i][CellType.TIME] > len(rows)]
        self._quantity_indices = {i for i in self.value_indices if columns[i][CellType.QUANTITY]}
        self._starts_with_empty_cell = bool(rows) and not any(row[0] for row in rows)

    def has_timestamp(self, row: list[str]) -> bool:
        return any(classify_cell(row[i]) is CellType.TIME for i in self.time_indices[:1] if i < len(row))

    def split_cells(self, row: list[str]) -> tuple[list[str], list[str]]:
        """Return the values and the words that `row` has in the columns of values."""
        values: list[str] = []
        words: list[str] = []
        for index in self.value_indices:
            cell_type = classify_cell(row[index]) if index < len(row) else CellType.MISSING
            if cell_type is CellType.TEXT or (
                cell_type is CellType.QUANTITY and index not in self._quantity_indices
            ):
                words.append(row[index])
            elif cell_type is not CellType.MISSING:
                values.append(row[index])
        return values, words

    def is_data(self, row: list[str]) -> bool:
        if 2 * len(row) <= self.width or (self._starts_with_empty_cell and row[0][:1].isalpha()):
            return False
        # A word in the time column marks a header, even if the other names are numbers.
        if any(re.fullmatch(r"\D+", row[i]) for i in self.time_indices[:1] if i < len(row)):
            return False
        values, words = self.split_cells(row)
        return len(values) > len(words)

    def is_header(self, row: list[str]) -> bool:
        return 2 * len(self.split_cells(row)[1]) > len(self.value_indices) and not self.has_timestamp(row)


def _find_header_block(rows: list[list[str]], profile: _RowProfile) -> tuple[list[int], int] | None:
    """Return the indices of the consecutive non-data lines above the data, and that of the first data row."""
    is_data = [profile.is_data(row) for row in rows]
    # Metadata such as "Serial,1234" resembles data, so the table is the longest run between headers.
    runs: list[list[int]] = [[]]
    headers: list[list[str]] = []
    for index, row in enumerate(rows):
        if is_data[index]:
            runs[-1].append(index)
        elif len(runs[-1]) < _MAX_PREAMBLE_RUN and profile.is_header(row):
            if row in headers and len(runs) > 1 and not runs[-1]:
                runs.pop()  # A repeated header continues the previous run.
            elif row not in headers and runs[-1]:
                runs.append([])
            headers.append(row)
    if not (longest_run := max(reversed(runs), key=len)):
        return None
    block: list[int] = []
    for index in reversed(range(longest_run[0])):
        if any(rows[index]) and not is_data[index]:
            block.insert(0, index)
        elif block:
            break
    first_row_index = is_data.index(True, block[-1] if block else 0)
    # Below a header, a timestamp with statuses such as "Bad Input" is data.
    has_header = any(len(rows[index]) >= profile.width and profile.is_header(rows[index]) for index in block)
    while has_header and profile.time_indices[:1] == [0] and profile.has_timestamp(rows[block[-1]]):
        first_row_index = block.pop()
    return block, first_row_index


def _locate_table(lines: list[str], profile: _RowProfile, starts_with_header: bool) -> Dialect | None:
    rows = [_split_line(line, profile.separator) for line in lines]
    width = profile.width
    if starts_with_header:
        first_row_index = next((i for i in range(1, len(rows)) if profile.is_data(rows[i])), None)
        location = ([0], first_row_index) if first_row_index else None
    else:
        location = _find_header_block(rows, profile)
    if location is None:
        return None
    block, first_row_index = location
    # Data frame libraries number the columns that have no name.
    default_headers = [list(map(str, range(count))) for count in (width, width - 1)]
    if not block and width > 1 and list(filter(None, rows[first_row_index])) in default_headers:
        block = [first_row_index]
        first_row_index += 1
    header_rows = {index: rows[index] for index in block}
    for index, row in header_rows.items():
        # R does not name its row numbers, and one name may span a date and a time of day.
        has_row_numbers = lines[first_row_index].startswith('"1"')
        spans_two_columns = 1 in profile.time_indices and [*map(is_time_name, row[:2])] == [True, False]
        if len(row) == width - 1 and rows[first_row_index][-1] and (has_row_numbers or spans_two_columns):
            header_rows[index] = ["", *row]
    header_index, names = select_column_names(header_rows, width, profile.time_indices)
    timezone_text = [
        row[i] for row in header_rows.values() for i in profile.time_indices if i < len(row) >= width
    ]
    preamble = "".join(f"{line}\n" for line in lines[: header_index or 0])
    timezone_text += _TIMEZONE_METADATA.findall(preamble)
    min_cell_count = max(profile.value_indices) + 1
    return Dialect(
        profile.separator, names, header_index, first_row_index, min_cell_count, " ".join(timezone_text)
    )

"""Chooses the column names among several header rows."""

import re
from collections import Counter
from itertools import accumulate

from streamdet.ingest.tables.numbers import find_unit_suffix
from streamdet.ingest.tables.time_columns import is_time_name
from streamdet.ingest.tables.units import parse_known_unit
from streamdet.timestamps.column_formats import classify_timestamp

_INFLUX_ANNOTATIONS = ("#group", "#datatype", "#default")


def select_column_names(
    header_rows: dict[int, list[str]], width: int, time_indices: list[int]
) -> tuple[int | None, list[str]]:
    """Return the line index of the row that best distinguishes the columns, and unique column names."""
    header_rows = {
        index: row for index, row in header_rows.items() if row and row[0] not in _INFLUX_ANNOTATIONS
    }
    if not header_rows:
        return None, [f"f{number}" for number in range(1, width + 1)]
    header_index = max(header_rows, key=lambda index: _score_row(header_rows[index], width, time_indices))
    names = header_rows[header_index] + [""] * (width - len(header_rows[header_index]))
    for index, row in header_rows.items():
        if index != header_index and len(row) == width == len(names):
            names = _qualify_duplicates(names, row, is_above=index < header_index)
    unique_names: dict[str, None] = {}
    for number, name in enumerate(names, start=1):
        name = name.removeprefix("# ") or f"column {number}"
        if name.startswith("^") and name.endswith("$"):  # Polars would take it for a regular expression.
            name = repr(name)
        unique_names[f"{name} ({number})" if name in unique_names else name] = None
    return header_index, list(unique_names)


def _score_row(row: list[str], width: int, time_indices: list[int]) -> float:
    """Sum over the distinct names. Units, repeated names and cells beyond `width` lower the score."""
    names = [cell for index, cell in enumerate(row[:width]) if cell and index not in time_indices]
    distinct_names = set(names)
    time_bonus = 0.5 * any(map(is_time_name, row[:width]))
    repetition_penalty = 0.25 * (len(names) > len(distinct_names))
    overflow_penalty = sum(map(bool, row[width:]))
    weight = 0.5 if 2 * sum(map(_is_unit, names)) > len(names) else 1
    return weight * sum(map(_score_name, distinct_names)) + time_bonus - repetition_penalty - overflow_penalty


def _is_unit(cell: str) -> bool:
    return bool(parse_known_unit(cell) or re.fullmatch(r"%|\[.*\]|\(.*\)", cell))


def _score_name(name: str) -> float:
    if not re.search(r"\w", name) or (not name.isdigit() and classify_timestamp(name)):
        return 0.0
    return 0.75 if find_unit_suffix(name) == "" else 1.0


def _fill_forward(previous: str, cell: str) -> str:
    return cell or previous


def _qualify_duplicates(names: list[str], row: list[str], *, is_above: bool) -> list[str]:
    """Join the cells of another header row to repeated names, if that distinguishes them."""
    # A merged cell spans the empty cells after it.
    cells = accumulate(row, _fill_forward)
    merged_names = accumulate(names, _fill_forward)
    filled_names = [
        name or (cell and merged) for name, cell, merged in zip(names, row, merged_names, strict=True)
    ]
    counts = Counter(filter(None, filled_names))
    qualified_names = [
        (f"{cell} {name}" if is_above else f"{name} {cell}").strip() if counts[name] > 1 else name
        for name, cell in zip(filled_names, cells, strict=True)
    ]
    return qualified_names if len(set(qualified_names)) > len(set(names)) else names

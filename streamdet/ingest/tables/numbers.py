"""Parses cells to numbers: decimal marks, digit grouping, signs, units and booleans."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamdet.errors import AmbiguousValueError
from streamdet.ingest.tables.units import Unit, parse_unit_suffix
from streamdet.numerics.array_types import Float64Array

MISSING_MARKERS = ["", *"- -- --- ? . – — na n/a #n/a [n/a] nan -nan null none \\n".split()]  # noqa: SIM905
BOOLEANS = {"true": "1", "false": "0", "on": "1", "off": "0", "yes": "1", "no": "0"}
_DECORATION = r"""^=|["'’%$€£¥]"""  # noqa: RUF001
_QUANTITY = (
    r"^\s*(?P<number>[-+−–(]? ?[.,]?\d(?:[\d.,]| \d)*(?:[eE][-+−]?\d+)?[-)]?)"
    r"(?P<suffix> ?(?:°|[^\W\d_])[\w°/]{0,9}(?: [\w/]{1,9})?)?\s*$"
)


def _create_grouped_pattern(group_mark: str, decimal_mark: str) -> str:
    return rf"^[-+]?[1-9]\d{{0,2}}(\{group_mark}\d{{2,3}})*\{group_mark}\d{{3}}(\{decimal_mark}\d*)?$"


def find_unit_suffix(cell: str) -> str | None:
    """Return the unit of a numeric cell, "" if it has none, or None if the cell is not numeric."""
    if cell.lower() in ("true", "false", "inf", "-inf", "+inf"):
        return ""
    match = re.match(_QUANTITY, re.sub(_DECORATION, "", " ".join(cell.split())))
    return (match["suffix"] or "") if match and parse_unit_suffix(match["suffix"] or "") else None


class ParsedNumbers(NamedTuple):
    values: Float64Array  # rows × columns; NaN for missing values and text
    is_text: NDArray[np.bool_]  # Marks the cells that are neither numbers nor missing markers.


class NumberParser:
    """Parses consecutive frames of one table. Infers the decimal mark and each column's unit once."""

    def __init__(self, decimal_mark: str | None = None, separator: str = ",") -> None:
        self.decimal_mark = decimal_mark
        self.base_units: dict[str, str] = {}  # Of the columns that have one.
        self.plain_columns: set[str] = set()  # The columns of the last frame that a float cast could parse.
        self._separator = separator

    def parse(self, cells: pl.DataFrame) -> ParsedNumbers:
        numbers = cells.cast(pl.Float64, strict=False)
        values = numbers.to_numpy(order="c", writable=True)
        is_text = np.zeros(values.shape, bool)
        text_columns = [column for column in cells if column.dtype == pl.String]
        irregular = [column for column in text_columns if numbers[column.name].count() < column.count()]
        if self.decimal_mark is None and irregular and pl.concat(irregular).str.contains(r",|\.\d+\.").any():
            self.decimal_mark = self._infer_decimal_mark(pl.concat(text_columns).unique(maintain_order=True))
        if self.decimal_mark == ",":
            irregular = text_columns
        self.plain_columns = set(cells.columns) - {column.name for column in irregular}
        if irregular and cells.height:
            indices = [cells.get_column_index(column.name) for column in irregular]
            values[:, indices], is_text[:, indices] = self._parse_irregular_columns(irregular)
        return ParsedNumbers(values, is_text)

    def _parse_irregular_columns(self, columns: list[pl.Series]) -> ParsedNumbers:
        """Parse the columns as one series, so that a wide table needs no more polars calls."""
        cells = pl.concat(columns).str.strip_chars()
        castable = cells
        if self.decimal_mark == ",":
            castable = cells.str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)
        numbers = castable.cast(pl.Float64, strict=False)
        values = numbers.to_numpy(writable=True)
        is_text = np.zeros(len(values), bool)
        indices = (numbers.is_null() & cells.is_not_null()).arg_true().to_numpy()
        if len(indices):
            remaining = cells.gather(indices)
            quantities = _split_quantities(remaining).with_columns(column_index=indices // len(columns[0]))
            plain_counts = (abs(values) > 0).reshape(len(columns), -1).sum(axis=1)
            factors = self._compute_factors(quantities, [column.name for column in columns], plain_counts)
            values[indices] = self._cast_numbers(quantities["number"]) * factors
            is_missing = remaining.str.to_lowercase().is_in(MISSING_MARKERS).to_numpy()
            is_text[indices] = np.isnan(values[indices]) & ~is_missing
        return ParsedNumbers(values.reshape(len(columns), -1).T, is_text.reshape(len(columns), -1).T)

    def _compute_factors(
        self, quantities: pl.DataFrame, names: list[str], plain_counts: np.ndarray
    ) -> Float64Array:
        """Return each cell's factor to its column's base unit, or NaN if the cell has another base unit."""
        keys = ["column_index", "suffix"]
        suffix_counts: dict[int, dict[str, int]] = {}
        for index, suffix, count in (
            quantities.drop_nulls("suffix").group_by(keys, maintain_order=True).len().rows()
        ):
            suffix_counts.setdefault(index, {})[suffix] = count
        factors = [
            (index, suffix, unit.factor)
            for index, counts in suffix_counts.items()
            for suffix, unit in self._select_units(names[index], counts, plain_counts[index]).items()
        ]
        schema = {"column_index": pl.UInt32, "suffix": pl.String, "factor": pl.Float64}
        lookup = pl.DataFrame(factors, schema, orient="row")
        return quantities.join(lookup, keys, "left", maintain_order="left")["factor"].to_numpy()

    def _select_units(self, name: str, suffix_counts: dict[str, int], plain_count: int) -> dict[str, Unit]:
        """Return the suffixes that are multiples of the column's most frequent base unit."""
        units = {suffix: unit for suffix in suffix_counts if (unit := parse_unit_suffix(suffix))}
        # "K" means thousand, unless every number has it.
        if self.base_units.get(name) == "K" or (list(units) == [" K"] and not plain_count):
            units[" K"] = Unit("K", 1.0)
        base_counts = Counter({"": plain_count + suffix_counts.get("", 0)})
        for suffix, unit in units.items():
            if unit.base:
                base_counts[unit.base] += suffix_counts.get(suffix, 0)
        if base_unit := self.base_units.get(name) or base_counts.most_common(1)[0][0]:
            self.base_units[name] = base_unit
        return {suffix: unit for suffix, unit in units.items() if unit.base in (base_unit, "")}

    def _cast_numbers(self, numbers: pl.Series) -> Float64Array:
        group_mark, decimal_mark = ".," if self.decimal_mark == "," else ",."
        is_grouped = numbers.str.contains(_create_grouped_pattern(group_mark, decimal_mark)).fill_null(False)
        numbers = numbers.str.replace_all(group_mark, "", literal=True).zip_with(is_grouped, numbers)
        return numbers.str.replace(decimal_mark, ".", literal=True).cast(pl.Float64, strict=False).to_numpy()

    def _infer_decimal_mark(self, cells: pl.Series) -> str | None:
        """Count the numbers that are valid with only one of the marks. None if no number has a mark."""
        numbers = _split_quantities(cells)["number"].drop_nulls()
        votes = {}
        for mark, other_mark in (".,", ",."):
            has_fraction = numbers.str.contains(rf"^[-+]?[\d\{other_mark}]*\{mark}\d+([eE][-+]?\d+)?$")
            is_ambiguous = numbers.str.contains(_create_grouped_pattern(mark, other_mark))
            has_two_groups = numbers.str.contains(rf"^[-+]?[1-9]\d{{0,2}}(\{other_mark}\d{{3}}){{2}}$")
            votes[mark] = ((has_fraction & ~is_ambiguous) | has_two_groups).sum()
        if any(votes.values()):
            return "." if votes["."] > votes[","] else ","
        ambiguous = numbers.filter(numbers.str.contains(",", literal=True) & numbers.str.contains(r",\d{3}$"))
        if ambiguous.is_empty():
            return None
        if self._separator == ";":
            return ","
        raise AmbiguousValueError(f"the comma in {ambiguous[0]} may mark decimals or thousands", "--decimal")


def _split_quantities(cells: pl.Series) -> pl.DataFrame:
    """Return the columns `number`, with a plain sign and no spaces, and `suffix`. Both are null for text."""
    cells = cells.str.normalize("NFKC").str.replace_all(_DECORATION, "")
    cells = cells.str.to_lowercase().replace_strict(BOOLEANS, default=cells)
    number = pl.col("number").str.replace_many([" ", "−", "–"], ["", "-", "-"])
    return (
        cells.str.extract_groups(_QUANTITY)
        .struct.unnest()
        .select(
            number.str.replace(r"^(?:\(([\d.,]+)\)|([\d.,]+)-)$", "-$1$2"),
            suffix=pl.when(pl.col("number").is_not_null()).then(pl.col("suffix").fill_null("")),
        )
    )

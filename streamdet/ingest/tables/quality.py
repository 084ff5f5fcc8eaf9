"""A table's column of quality codes."""

import polars as pl

from streamdet.ingest.chunks import ReadDiagnostics
from streamdet.ingest.mapping import FieldMapper


class QualityColumn:
    def __init__(self, sample: pl.Series, mapping: FieldMapper, diagnostics: ReadDiagnostics) -> None:
        self._name = sample.name
        self._mapping = mapping
        self._diagnostics = diagnostics
        self._inferred_good_code: str | None = None
        diagnostics.properties["quality"] = sample.name
        # 0 is good in OPC UA and bad in OPC DA, and historians have their own codes.
        codes = sample.cast(pl.String).drop_nulls()
        mode = min(codes.mode(), default="")
        if mode.strip().isdecimal() and not (
            mapping.settings.good or any(map(mapping.is_good_quality, codes.unique()))
        ):
            self._inferred_good_code = mode
            diagnostics.properties["quality"] += f"; its most frequent code, {mode}, is good (mapping.good)"

    def find_bad_rows(self, frame: pl.DataFrame) -> list[int]:
        codes = frame[self._name].cast(pl.String)
        bad_codes = [
            code
            for code in codes.unique(maintain_order=True)
            if code != self._inferred_good_code and not self._mapping.is_good_quality(code)
        ]
        if not bad_codes:
            return []
        row_indices = codes.is_in(bad_codes).arg_true().to_list()
        example = repr(bad_codes[0][:40])
        self._diagnostics.record_skipped(
            "readings of bad quality, treated as missing", len(row_indices), example
        )
        return row_indices

"""Reads a sheet of an Excel or OpenDocument workbook as tab-separated text."""

import csv
import io
import itertools
import zipfile
from collections.abc import Iterator
from datetime import date, time, timedelta
from typing import IO, Any

lazy import python_calamine

from streamdet.errors import AmbiguousValueError, UnreadableFileError
from streamdet.ingest.chunks import ReadDiagnostics
from streamdet.ingest.files.compression import ZIP_MAGIC
from streamdet.ingest.files.text import normalize_text
from streamdet.ingest.tables.csv_dialect import CellType, classify_cell

_OLE_MAGIC = b"\xd0\xcf\x11\xe0"  # .xls, and any workbook with a password
_MAX_UNCOMPRESSED_BYTES = 1 << 30
_BATCH_CELLS = 400_000
_SAMPLE_ROWS = 1000


def is_workbook(file: IO[bytes], magic: bytes) -> bool:
    if not (magic.startswith(ZIP_MAGIC) and file.seekable()):
        return magic.startswith(_OLE_MAGIC)
    members = zipfile.ZipFile(file).infolist()
    file.seek(0)
    if not any(member.filename.startswith(("xl/workbook.", "content.xml")) for member in members):
        return False
    if sum(member.file_size for member in members) > _MAX_UNCOMPRESSED_BYTES:
        raise UnreadableFileError(
            f"the workbook exceeds {_MAX_UNCOMPRESSED_BYTES >> 30} GB uncompressed; save it as CSV"
        )
    return True


def read_workbook(file: IO[bytes], sheet_name: str | None, diagnostics: ReadDiagnostics) -> Iterator[str]:
    """Yield one line for each row of the sheet, so that line numbers are row numbers."""
    try:
        workbook = python_calamine.load_workbook(file)
        sheet = _find_sheet(workbook, sheet_name) if sheet_name else _select_sheet(workbook, diagnostics)
    except python_calamine.PasswordError:
        raise UnreadableFileError("the workbook has a password; save it without one") from None
    except python_calamine.CalamineError:
        raise UnreadableFileError(
            "the workbook is corrupt or too large, or this is another kind of document"
        ) from None
    diagnostics.properties["sheet"] = sheet.name
    if not sheet.height:
        return
    for rows in itertools.batched(sheet.iter_rows(), _BATCH_CELLS // sheet.width, strict=False):
        text = io.StringIO()
        csv.writer(text, delimiter="\t", lineterminator="\n").writerows(
            map(_format_cell, row) for row in rows
        )
        yield normalize_text(text.getvalue())


def _find_sheet(workbook: Any, requested_name: str) -> Any:
    for name in workbook.sheet_names:
        if name.strip().casefold() == requested_name.strip().casefold():
            return workbook.get_sheet_by_name(name, load_merged_cells=False)
    raise UnreadableFileError(
        f"there is no sheet {requested_name!r}; the sheets are {workbook.sheet_names!r:.200}"
    )


def _select_sheet(workbook: Any, diagnostics: ReadDiagnostics) -> Any:
    """Return the visible sheet with the most values, unless another has at least half as many."""
    sheets = [
        workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
        for metadata in workbook.sheets_metadata
        if metadata.visible == python_calamine.SheetVisibleEnum.Visible
        and metadata.typ == python_calamine.SheetTypeEnum.WorkSheet
    ]
    if len(sheets) == 1:
        return sheets[0]
    value_counts = {sheet: count for sheet in sheets if (count := _estimate_value_count(sheet))}
    if not value_counts:
        raise UnreadableFileError("no visible sheet has numbers")
    largest, *others = sorted(value_counts, key=value_counts.__getitem__, reverse=True)
    if others and 2 * value_counts[others[0]] >= value_counts[largest]:
        raise AmbiguousValueError(
            f"the sheets {largest.name!r} and {others[0].name!r} both have data", "--sheet"
        )
    if others:
        diagnostics.record_skipped("smaller sheets, which --sheet selects", len(others), repr(others[0].name))
    return largest


def _estimate_value_count(sheet: Any) -> float:
    rows = sheet.to_python(nrows=_SAMPLE_ROWS)
    cell_types = [classify_cell(_format_cell(cell)) for row in rows for cell in row[:20]]
    value_count = sum(cell_type not in (CellType.TEXT, CellType.MISSING) for cell_type in cell_types)
    return float(value_count and value_count / len(cell_types) * sheet.height * sheet.width)


def _format_cell(cell: object) -> str:
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0")
        # If text cells have decimal commas, "1.234" is a grouped integer, but "1.2340" never is.
        return text + "0" if text[-4:-3] == "." and "e" not in text else text
    if isinstance(cell, timedelta):
        return str(cell.total_seconds())
    return str(cell) if isinstance(cell, date | time) else " ".join(str(cell).splitlines())

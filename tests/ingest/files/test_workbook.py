from datetime import date, datetime, time, timedelta

import pytest
import xlsxwriter

from streamdet.errors import UnreadableFileError
from tests.ingest.file_reading import parse_utc, read_table

START = datetime(2026, 3, 14, 23, 50)
TABLE = [["time", "flow"], *([START + timedelta(minutes=index), 1.234 + index] for index in range(20))]


@pytest.fixture
def write_workbook(tmp_path):
    def write(*, hidden=(), origin=(0, 0), **sheets):
        path = tmp_path / "data.xlsx"
        with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd hh:mm"}) as workbook:
            for name, rows in sheets.items():
                sheet = workbook.add_worksheet(name)
                for index, row in enumerate(rows):
                    sheet.write_row(origin[0] + index, origin[1], row)
                if name in hidden:
                    sheet.hide()
        return path

    return write


def test_typed_cells_keep_their_values(write_workbook):
    table = read_table(write_workbook(data=TABLE, origin=(3, 2)))
    assert table.fields == ("flow",)
    assert table.rows[:, 0].tolist() == pytest.approx([row[1] for row in TABLE[1:]], rel=1e-15)
    assert table.times.tolist() == [parse_utc(str(row[0])) for row in TABLE[1:]]


def test_date_and_time_cells_are_joined(write_workbook):
    rows = [["Date", "Time", "flow"], *([date(2026, 3, 14), time(0, minute), 1.5] for minute in range(3))]
    assert read_table(write_workbook(data=rows)).times[2] == parse_utc("2026-03-14T00:02")


def test_numeric_cells_are_independent_of_decimal_commas_in_text_cells(write_workbook):
    table = read_table(write_workbook(data=[["a", "b"], *[[1.234, "2,5"]] * 3]))
    assert table.rows.tolist() == [[1.234, 2.5]] * 3


def test_cover_hidden_and_summary_sheets_are_skipped(write_workbook):
    path = write_workbook(
        cover=[["Report"]], old=TABLE * 2, data=TABLE, summary=[["max", 20]], hidden=["old"]
    )
    table = read_table(path)
    assert len(table.rows) == 20
    assert "'summary'" in table.warnings[0]


def test_two_data_sheets_require_sheet_option(write_workbook, run_command):
    path = write_workbook(March=TABLE, April=TABLE[:-3])
    with pytest.raises(UnreadableFileError, match="--sheet"):
        read_table(path)
    assert len(read_table(path, sheet="april").rows) == 17
    assert "['March', 'April']" in run_command("replay", path, "--sheet", "May").stderr


def test_header_row_is_the_sheet_row_number(write_workbook):
    path = write_workbook(data=[TABLE[0], ["local", "m3"], *TABLE[1:]], origin=(3, 2))
    assert read_table(path, header_row=5).fields == ("m3",)


def test_text_with_workbook_suffix_is_read_as_text(write_file):
    assert read_table(write_file("a\tb\n1.5\t2\n", "export.xls")).rows.tolist() == [[1.5, 2]]

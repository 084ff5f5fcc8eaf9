"""Header selection and the rows that are not data."""

import numpy as np
import pytest

from streamdet.errors import UnreadableFileError
from tests.ingest.file_reading import read_table

ROWS = "".join(f"2026-03-14 10:0{minute},1.5,2.5,3.5,4.5\n" for minute in range(6))


@pytest.mark.parametrize(
    ("header", "expected_fields"),
    [
        ("time,P,P,P,P\n,inv1,inv2,inv3,inv4", ("inv1", "inv2", "inv3", "inv4")),
        (",p1,p1,p2,p2\ntime,flow,temp,flow,temp", ("p1 flow", "p1 temp", "p2 flow", "p2 temp")),
        (
            "device,p1,,p2,\nsignal,flow,temp,flow,temp\ntime,,,,",
            ("p1 flow", "p1 temp", "p2 flow", "p2 temp"),
        ),
        ("time,T,T,a,b\n,°C,°F,V,V", ("T °C", "T °F", "a", "b")),
        ("time,a,a,,b", ("a", "a (3)", "column 4", "b")),
        ("Spectrum\ntime,400.5,401,401.5,402", ("400.5", "401", "401.5", "402")),
    ],
)
def test_header_distinguishes_the_columns(write_file, header, expected_fields):
    table = read_table(write_file(f"{header}\n{ROWS}"))
    assert (table.fields, len(table.rows)) == (expected_fields, 6)


@pytest.mark.parametrize(
    ("header_row", "expected_fields"), [(3, ("a", "b", "c", "d")), (4, ("W", "V", "A", "J"))]
)
def test_header_row_overrides_detection(write_file, header_row, expected_fields):
    table = read_table(write_file(f"Title\n\ntime,a,b,c,d\ns,W,V,A,J\n{ROWS}"), header_row=header_row)
    assert (table.fields, len(table.rows)) == (expected_fields, 6)


def test_header_row_past_the_end_is_rejected(write_file):
    with pytest.raises(UnreadableFileError, match="--header-row 50"):
        read_table(write_file(ROWS), header_row=50)


def test_quantities_are_names_above_plain_numbers(write_file):
    assert read_table(write_file("1 min,5 min\n0.5,0.25\n0.75,0.5\n")).fields == ("1 min", "5 min")


def test_leading_status_rows_are_data(write_file):
    table = read_table(
        write_file(f"time,a,b,c,d\n2026-03-14 09:59,Bad Input,I/O Timeout,Bad,Off Scan\n{ROWS}")
    )
    assert table.fields == ("a", "b", "c", "d")
    assert np.isnan(table.rows).all(axis=1).tolist() == [True] + [False] * 6


def test_short_first_section_precedes_repeated_header(write_file):
    table = read_table(write_file("a,b\n1,2\n\na,b\n3,4\n5,6\n7,8\n"))
    assert table.rows[:, 0].tolist() == [1, 3, 5, 7]


def test_repeated_header_with_timestamp_is_skipped(write_file):
    sections = [
        f"01:0{minute}:00 PM  %user  %idle\n" + f"01:0{minute}:00 PM  1.5  98.5\n" * 4 for minute in range(5)
    ]
    table = read_table(write_file("".join(sections)))
    assert table.rows.tolist() == [[1.5, 98.5]] * 20
    assert table.times[0] == 13 * 3600


def test_space_separated_row_with_a_gap_is_not_shifted(write_file):
    table = read_table(write_file("a   b   c\n1   2   3\n4       6\n7   8   9\n1   2   3\n"))
    assert table.rows[:, 1].tolist() == [2, 8, 2]
    assert "fewer cells" in table.warnings[0]


def test_total_without_time_column_is_skipped(write_file):
    table = read_table(write_file("part,a\nx,1.5\ny,2.5\nTotal,4\n"))
    assert table.rows.tolist() == [[1.5], [2.5]]
    assert "Total" in table.warnings[0]


@pytest.mark.parametrize(("first_column", "is_time"), [("0 0.5 1 1.5 2", True), ("3 1 4 1 5", False)])
def test_evenly_rising_axis_is_the_time(write_file, first_column, is_time):
    table = read_table(write_file("X_Value,a\n" + "".join(f"{x},1.5\n" for x in first_column.split())))
    assert table.fields == (("a",) if is_time else ("X_Value", "a"))


def test_widest_table_is_read(write_file):
    names = tuple(f"tag{index}" for index in range(2048))
    table = read_table(write_file(";".join(names) + "\n" + (";".join(["1,5"] * 2048) + "\n") * 5))
    assert table.fields == names
    assert (table.rows == 1.5).all()

"""Regression tests: each file in cases/ represents a kind of input that is easily misread."""

import os
import shutil
import sys
from collections import Counter
from pathlib import Path

import polars as pl
import pytest

from streamdet.ingest.files import FileOptions, FileReader
from tests.ingest.file_reading import parse_utc, read_table

CASES_DIRECTORY = Path(__file__).with_name("cases")
PERFMON_FIELDS = ("\\\\HOST\\Processor(_Total)\\% Processor Time", "\\\\HOST\\Memory\\Available MBytes")


@pytest.fixture
def replay(run_command, tmp_path):
    """A function that replays a file, and returns the verdicts and the standard error."""

    def run(path, *options):
        result = run_command("replay", path, "--output", tmp_path / "verdicts.parquet", *options)
        assert result.exit_code == 0, result.stderr
        return pl.read_parquet(tmp_path / "verdicts.parquet"), result.stderr

    return run


@pytest.mark.parametrize(
    ("name", "row_count", "fields", "first_row", "first_time"),
    [
        ("unicode_minus.csv", 8, ("flow", "pressure", "temperature"), [1255, 3.209, -1.36], "2026-03-10"),
        (
            "unit_suffixes.csv",
            8,
            ("f2", "f3", "f4", "f5", "f6", "f7"),
            [10, 3, 500 * 2**20, 8000 * 2**20, 40, 30.25],
            "2026-03-14T10:00:00.25",
        ),
        (
            "device_header_rows.csv",
            4,
            ("DcMs.Watt", "GridMs.Hz", "Coolsys.Tmp"),
            [2100.5, 50.01, 31.2],
            "2026-03-14T10:00",
        ),
        ("labview_long_preamble.lvm", 6, ("force", "acceleration"), [0.51, 1.2], None),
        (
            "repeated_banner.log",
            21,
            ("r", "b", "swpd", "free", "buff", "cache", "si", "so", "bi", "bo"),
            [0, 0, 1000, 500_000, 20_000, 90_000, 0, 0, 0, 10],
            None,
        ),
        ("unpadded_clock.csv", 10, ("CPU [°C]", "Fan [RPM]"), [50.5, 1200], "2026-03-14T10:58:55.1"),
        ("perfmon_offset.csv", 6, PERFMON_FIELDS, [5.25, 4000], "2026-03-14T14:00:00.5"),
        ("workbook.xlsx", 6, ("volume",), [10], "2026-03-14T10:00"),
        ("offset_0530.parquet", 20, ("x",), [0.1257302210933933], "2027-01-01"),
        ("decimal256.parquet", 20, ("x", "y"), [0.1257302210933933, 0.13], "2027-01-01"),
    ],
)
def test_table_is_read(name, row_count, fields, first_row, first_time):
    table = read_table(CASES_DIRECTORY / name)
    assert (len(table.rows), table.fields) == (row_count, fields)
    assert table.rows[0].tolist() == first_row
    assert (None if table.times is None else table.times[0]) == (first_time and parse_utc(first_time))


def test_unpadded_clock_is_a_time():
    times = read_table(CASES_DIRECTORY / "unpadded_clock.csv").times
    assert times[[3, 7]].tolist() == [parse_utc("2026-03-14T10:59:01.1"), parse_utc("2026-03-14T11:00:01.1")]


def test_undetected_encoding_loses_no_row():
    path = CASES_DIRECTORY / "perfmon_cp1251.csv"
    assert read_table(path).rows.shape == (6, 2)
    assert "Память" in read_table(path, encoding="cp1251").fields[1]


def test_tag_column_separates_series():
    streams = Counter(read_table(CASES_DIRECTORY / "influx_tags.csv").streams)
    assert streams == {f"{field},host={host}": 4 for field in ("user", "system") for host in ("web1", "web2")}


def test_unit_prefixes_are_scaled():
    values = read_table(CASES_DIRECTORY / "scaled_units.csv").rows[:, 0]
    assert values.tolist() == [820e3, 905e3, 1020e3, 870e3, 48_000e3, 860e3, 640, 890e3]


def test_surge_in_a_larger_unit_is_flagged(replay):
    verdicts, _ = replay(CASES_DIRECTORY / "scaled_units_surge.csv")
    assert verdicts["flag"][800:850].sum() == 50


@pytest.mark.parametrize(("modification_date", "year"), [("2026-03-20", 2026), ("2026-02-01", 2025)])
def test_missing_year_precedes_the_modification_time(tmp_path, modification_date, year):
    path = shutil.copy(CASES_DIRECTORY / "yearless_date.csv", tmp_path)
    os.utime(path, (0, parse_utc(modification_date)))
    times = read_table(path).times
    assert times.tolist() == [parse_utc(f"{year}-03-14T10:00:0{second}") for second in range(6)]


def test_log_zone_abbreviation_is_applied(replay):
    verdicts, _ = replay(CASES_DIRECTORY / "zone_abbreviation.log")
    assert verdicts["time"][0].timestamp() == parse_utc("2026-07-14T08:00")


def test_ambiguous_log_zone_abbreviation_names_timezone_option(replay, write_file):
    content = (CASES_DIRECTORY / "zone_abbreviation.log").read_text().replace("CEST", "IST")
    path = write_file(content, "app.log")
    assert "--timezone" in replay(path)[1]
    verdicts, stderr = replay(path, "--timezone", "Asia/Kolkata")
    assert verdicts["time"][0].timestamp() == parse_utc("2026-07-14T04:30")
    assert "--timezone" not in stderr


def test_colour_codes_are_not_part_of_templates(replay, tmp_path):
    replay(CASES_DIRECTORY / "coloured.log", "--templates", tmp_path / "templates.csv")
    templates = pl.read_csv(tmp_path / "templates.csv")["template"]
    assert len(templates) == 600
    assert not templates.str.contains(r"\x1b|\[\d*m").any()


def test_coloured_first_line_of_a_pipe_loses_no_later_line(monkeypatch):
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, (CASES_DIRECTORY / "coloured_first_line.log").read_bytes())
    later_lines = [f"INFO: request {number}" for number in range(100)]
    with os.fdopen(read_descriptor) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        chunks = iter(FileReader("-", FileOptions(format="log", is_live=True)))
        assert len(next(chunks).lines) == 1
        os.write(write_descriptor, "\n".join(later_lines).encode())
        os.close(write_descriptor)
        assert [line for chunk in chunks for line in chunk.lines] == later_lines

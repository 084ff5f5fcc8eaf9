import numpy as np
import polars as pl
import pytest

from streamdet.errors import AmbiguousValueError
from streamdet.timestamps.column_parser import TimestampColumnParser
from streamdet.timestamps.line_parser import LogTimestampParser, LogTimestampState
from tests.ingest.file_reading import parse_utc

NOW = parse_utc("2026-06-01")


def parse_cells(cells, name="time", **options):
    return TimestampColumnParser([name], now=NOW, **options).parse(pl.DataFrame({name: cells})).tolist()


@pytest.mark.parametrize(
    "cell",
    [
        "2026-3-14 9:5:1",
        "2026-03-14 10:05:01 CET",
        "2026-03-14 05:05:01 EDT",
        "2026-03-14 14:35:01 +05:30",
        "2026-03-14 10:05:01 +0100 CET",
        "2026-03-14T10:05:01+01:00[Europe/Berlin]",
        "Sat Mar 14 2026 10:05:01 GMT+0100 (Central European Standard Time)",
        "Sat Mar 14 10:05:01 CET 2026",
        "14/Mar/2026:02:05:01 -0700",
        "March 14th 2026, 9:05:01 a.m.",
        "09:05:01 14/03/2026",
        "2026-03-14_09-05-01",
        "2026年3月14日 9:05:01",
        "14.03.2026 09:05:01 - 14.03.2026 09:20:01",
        "Mar 14 09:05:01",
        "14.03. 09:05:01",
        "03/14  09:05:01",
    ],
)
def test_each_format_gives_the_same_time(cell):
    assert parse_cells([cell]) == [parse_utc("2026-03-14T09:05:01")]


def test_iso_dates_may_be_mixed_with_another_format():
    assert parse_cells(["2026-03-13", "14/03/2026"]) == [parse_utc("2026-03-13"), parse_utc("2026-03-14")]


def test_two_digit_year_first_is_inferred_from_the_steps():
    assert parse_cells(["26/03/14", "26/03/15", "26/03/16"])[0] == parse_utc("2026-03-14")


def test_date_order_stays_open_until_a_frame_decides_it():
    parser = TimestampColumnParser(["time"])
    parser.parse(pl.DataFrame({"time": ["03/03/2026 23:59"]}))
    assert parser.parse(pl.DataFrame({"time": ["03/04/2026 00:00"]}))[0] == parse_utc("2026-03-04")


def test_missing_year_follows_the_rule_of_logs():
    cells = ["Dec 31 23:59:59", "Jan 1 00:00:00", "Mar 1 00:00:00"]
    line_parser = LogTimestampParser(LogTimestampState(), timezone=None, date_order=None)
    expected = [parse_utc(text) for text in ("2025-12-31T23:59:59", "2026-01-01", "2026-03-01")]
    assert parse_cells(cells) == [line_parser.split_line(cell, NOW)[0] for cell in cells] == expected


def test_time_of_day_continues_past_midnight():
    assert parse_cells(["23:59:59", "00:00:00", "00:00:01"]) == [86_399, 86_400, 86_401]


def test_elapsed_clock_may_exceed_24_hours():
    assert parse_cells(["24:00:00", "25:30:00"]) == [86_400, 91_800]


def test_serial_days_are_distinguished_from_elapsed_seconds():
    assert parse_cells(["46095.5", "46095.51"])[0] == parse_utc("2026-03-14T12:00")
    assert parse_cells(["46095", "46096"]) == [46_095, 46_096]


@pytest.mark.parametrize(
    ("name", "seconds"), [("Time (ms)", 0.5), ("time_us", 0.0005), ("Time [min]", 30_000)]
)
def test_elapsed_unit_from_column_name(name, seconds):
    assert parse_cells(["0", "500"], name) == [0, seconds]


@pytest.mark.parametrize(
    ("name", "options", "utc_hour"),
    [
        ("Time, GMT-08:00", {}, 18),
        ("Time (UTC+1)", {}, 9),
        ("Time (CET)", {}, 9),
        ("time_UTC", {"header_text": "Time zone: Europe/Berlin"}, 10),
        ("Time", {"header_text": "Time zone: America/New_York"}, 14),
        ("(PDH-CSV 4.0) (W. Europe Standard Time)(-60)", {}, 9),
        ("Time (UTC+1)", {"timezone": "+02:00"}, 8),
    ],
)
def test_zone_in_the_header_is_applied(name, options, utc_hour):
    assert parse_cells(["2026-03-14 10:00"], name, **options) == [parse_utc(f"2026-03-14T{utc_hour:02}:00")]


@pytest.mark.parametrize(("zone", "utc_hour"), [("America/Chicago", 16), ("Asia/Shanghai", 2)])
def test_ambiguous_abbreviation_requires_timezone(zone, utc_hour):
    cells = ["2026-01-14 10:00 CST"]
    with pytest.raises(AmbiguousValueError, match=r"'CST'.*--timezone"):
        parse_cells(cells)
    assert parse_cells(cells, timezone=zone) == [parse_utc(f"2026-01-14T{utc_hour:02}:00")]


@pytest.mark.parametrize(
    ("clocks", "expected_steps"),
    [
        ("1:00 2:00 2:00 3:00", [60, 60, 60]),
        ("1:00 1:00 2:00 2:00 2:30 2:30 2:00 2:00 3:00", [0, 60, 0, 30, 0, 30, 0, 60]),  # Two streams
    ],
)
def test_repeated_hour_is_resolved_by_row_order(clocks, expected_steps):
    times = parse_cells([f"2026-10-25 {clock}" for clock in clocks.split()], timezone="Europe/Berlin")
    assert (np.diff(times) / 60).tolist() == expected_steps

"""The time zones of data frames. tests/api/test_frames.py covers their values."""

from datetime import timedelta, timezone

import pandas as pd
import polars as pl
import pyarrow
import pytest

from streamdet.ingest.tables.dataframes import FrameReader

VALUES = pd.DataFrame({"flow": [1.0, 2.0, 3.0]})
UTC_TIMES = pd.date_range("2026-03-14", periods=3, freq="s", tz="UTC")
EPOCH_SECONDS = [time.timestamp() for time in UTC_TIMES]
FRAME_BUILDERS = {
    "index": VALUES.set_index,
    "column": lambda times: VALUES.assign(time=times),
    "Arrow dtypes": lambda times: VALUES.assign(time=times).convert_dtypes(dtype_backend="pyarrow"),
    "Arrow table": lambda times: pyarrow.table(VALUES.assign(time=times)),
}


@pytest.mark.parametrize("frame_kind", FRAME_BUILDERS)
@pytest.mark.parametrize(
    ("zone", "expected_name"),
    [(None, None), ("Europe/Berlin", "Europe/Berlin"), (timezone(timedelta(hours=5.5)), "+05:30")],
)
def test_zone_is_exposed_and_times_are_utc(frame_kind, zone, expected_name):
    reader = FrameReader()
    _, _, times = reader.read(FRAME_BUILDERS[frame_kind](UTC_TIMES.tz_convert(zone)), None, ())
    assert times.tolist() == EPOCH_SECONDS
    assert reader.timezone == expected_name


def test_zone_of_polars_frame_and_of_time_argument():
    reader = FrameReader()
    reader.read(pl.from_pandas(VALUES.assign(time=UTC_TIMES.tz_convert("Asia/Tokyo"))), None, ())
    assert reader.timezone == "Asia/Tokyo"
    reader.read(VALUES, UTC_TIMES.tz_convert("America/Chicago"), ())
    assert reader.timezone == "America/Chicago"

from decimal import Decimal
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamdet import Detector

ROW_COUNT, FIELDS = 900, ["flow", "amps", "speed", "valve"]
random = np.random.default_rng(0)
ROWS = np.c_[
    random.normal(size=(ROW_COUNT, 2)), random.integers(90, 110, ROW_COUNT), random.random(ROW_COUNT) < 0.3
]
ROWS[800, 1] = 30
ROWS[[5, 700], 2:] = np.nan
SECONDS = 1_767_225_600.0 + np.arange(ROW_COUNT)
DATETIMES = pd.to_datetime(SECONDS, unit="s")
PLAIN = pd.DataFrame(ROWS, columns=FIELDS)
NULLABLE = PLAIN.astype({"flow": "Float64", "speed": "Int64", "valve": "boolean"})
TIMED = NULLABLE.assign(site="north", taken=DATETIMES, stream="pump-1", seq=range(ROW_COUNT))
FRAMES = {
    "a DatetimeIndex": PLAIN.set_index(DATETIMES),
    "a DatetimeIndex with a zone": NULLABLE.set_index(DATETIMES.tz_localize("UTC").tz_convert("Asia/Tokyo")),
    "nullable types, text and a time": TIMED,
    "Arrow types": TIMED.convert_dtypes(dtype_backend="pyarrow"),
    "objects": TIMED.astype(object),
    "categories": TIMED.astype({"site": "category", "speed": "category", "stream": "category"}),
    "times as text": PLAIN.assign(Timestamp=DATETIMES.strftime("%Y-%m-%d %H:%M:%S")),
    "epoch milliseconds": PLAIN.assign(time=(1000 * SECONDS).astype(int)),
    "an error mark among numbers": TIMED.assign(speed=NULLABLE.speed.astype("string").fillna("ERR")),
    "on and off": TIMED.assign(valve=PLAIN.valve.map({0: "off", 1: "on"})),
    "decimals": TIMED.assign(speed=[None if x != x else Decimal(x) for x in PLAIN.speed]),
    "polars": pl.from_pandas(TIMED),
    "polars with decimals, lists and categories": pl.from_pandas(TIMED).with_columns(
        pl.col("speed").cast(pl.Decimal(9, 2)), pl.col("site").cast(pl.Categorical), tags=pl.lit(["a"])
    ),
    "an Arrow table": pyarrow.Table.from_pandas(TIMED),
}


@pytest.fixture(scope="module")
def expected():
    return Detector().process(ROWS, SECONDS)


@pytest.mark.parametrize("kind", FRAMES)
def test_frame_verdicts_equal_array_verdicts(kind, expected):
    detector = Detector()
    verdicts = detector.process(FRAMES[kind])
    assert list(detector.fields) == FIELDS
    np.testing.assert_array_equal(verdicts.score, expected.score)
    np.testing.assert_array_equal(verdicts.time, SECONDS)
    assert verdicts.causes(800)[0].field == verdicts.cause[800] == "amps"


@pytest.mark.parametrize("kind", ["nullable types, text and a time", "polars"])
@given(
    split_indices=st.lists(st.integers(1, ROW_COUNT), max_size=5), order=st.permutations(list(TIMED.columns))
)
def test_verdicts_are_independent_of_batching_and_column_order(kind, expected, split_indices, order):
    frame, detector, edges = FRAMES[kind], Detector(), [1, *sorted(split_indices), ROW_COUNT]
    parts = [frame[:0], frame[:1], *(frame[order][a:b] for a, b in pairwise(edges))]
    verdicts = [detector.process(part) for part in parts]
    np.testing.assert_array_equal(np.concatenate([part.score for part in verdicts]), expected.score)
    assert [cause for part in verdicts for cause in part.cause].count("amps") == list(expected.cause).count(
        "f2"
    )


@pytest.mark.parametrize(
    "time",
    [
        "when",
        DATETIMES,
        pd.Series(DATETIMES.tz_localize("UTC")),
        pl.Series(DATETIMES),
        SECONDS.tolist(),
        1000 * SECONDS,
    ],
)
def test_time_is_a_column_name_or_values(time):
    frame = PLAIN.assign(logged=DATETIMES + pd.Timedelta("1h"), when=DATETIMES)
    np.testing.assert_array_equal(Detector().process(frame, time).time, SECONDS)


def test_duration_column_is_a_field_with_datetime_index():
    detector = Detector()
    verdicts = detector.process(PLAIN.rename(columns={"flow": "time (ms)"}).set_index(DATETIMES))
    assert (detector.fields[0], verdicts.time[0]) == ("time (ms)", SECONDS[0])


def test_nested_fields_have_dotted_names():
    frame = pl.from_pandas(PLAIN).select("flow", motor=pl.struct("amps", shaft=pl.struct("speed")))
    assert Detector().process(frame.lazy()).cause[800] == "motor.amps"


def test_masked_values_are_missing(expected):
    masked = np.ma.masked_equal(np.nan_to_num(ROWS, nan=-9999), -9999)
    np.testing.assert_array_equal(Detector().process(masked).score, expected.score)


def test_row_with_missing_time_is_scored():
    verdicts = Detector().process(PLAIN.set_index(DATETIMES.where(np.arange(ROW_COUNT) != 3)))
    assert len(verdicts) == ROW_COUNT and np.flatnonzero(np.isnan(verdicts.time)).tolist() == [3]


@pytest.mark.parametrize("library", [pd, pl])
def test_verdicts_convert_to_frame(library):
    frame = library.DataFrame(Detector().process(PLAIN).to_dict())
    assert (frame["cause"][800], frame["flag"][800], frame["row"][800]) == ("amps", True, 800)


@pytest.mark.parametrize(
    ("rows", "time", "expected_message"),
    [
        (TIMED[["site", "taken"]], None, "no column holds numbers"),
        (PLAIN[["flow", "flow"]], None, "same name, 'flow'"),
        (PLAIN.assign(stream=np.arange(ROW_COUNT) % 3), None, "names 3 streams"),
        (PLAIN, "when", "no column 'when'"),
        (TIMED, "site", "'north' in the column 'site' is not a time"),
        (PLAIN.assign(time="01/02/2026 10:00"), None, "the day or the month first; convert"),
        (ROWS, "when", "not a data frame"),
        ([{"flow": 1}], None, "table of numbers, or a data frame"),
        (PLAIN, SECONDS[:5], "900 rows, but"),
    ],
)
def test_invalid_frame_error_names_cause(rows, time, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        Detector().process(rows, time)

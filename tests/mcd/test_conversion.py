import numpy as np
import pandas as pd
import polars as pl
import pytest

from streamdet import fast_mcd

ROWS = np.random.default_rng(0).normal([10, 200, 0], [1, 20, 0.1], size=(500, 3))
COLUMNS = dict(zip("abc", ROWS.T, strict=True))
frame_types = pytest.mark.parametrize("frame_type", [pd.DataFrame, pl.DataFrame])


@frame_types
@pytest.mark.parametrize("fitted_frame_type", [pd.DataFrame, pl.DataFrame])
def test_columns_are_matched_by_name_and_extra_ones_are_ignored(fitted_frame_type, frame_type):
    fit = fast_mcd(fitted_frame_type(COLUMNS))
    reordered = frame_type(COLUMNS | {"note": ["text"] * len(ROWS)})[["c", "note", "a", "b"]]
    assert fit.fields == ("a", "b", "c")
    np.testing.assert_array_equal(fit.distances(reordered), fast_mcd(ROWS).distances(ROWS))
    np.testing.assert_array_equal(fit.distances(reordered), fit.distances(ROWS))


def test_single_row_is_matched_by_name_if_it_has_names():
    frame = pd.DataFrame(COLUMNS)
    fit = fast_mcd(frame)
    for row in (frame[["c", "a", "b"]].iloc[0], pd.Series(ROWS[0]), pl.Series(ROWS[0]), ROWS[0].tolist()):
        assert fit.distances(row) == fit.distances(ROWS[:1])


@frame_types
def test_frame_without_a_fitted_column_is_rejected(frame_type):
    frame = frame_type(COLUMNS | {"d": ROWS[:, 1]})
    with pytest.raises(ValueError, match=r"lacks the fitted columns \['b'\]"):
        fast_mcd(frame[["a", "b", "c"]]).p_values(frame[["a", "d", "c"]])


@frame_types
@pytest.mark.parametrize("value", ["pump", np.datetime64("2027-01-01", "ms")])
def test_column_that_is_not_numeric_is_rejected_by_name(frame_type, value):
    with pytest.raises(ValueError, match="column 'tag' must hold numbers"):
        fast_mcd(frame_type(COLUMNS | {"tag": np.full(len(ROWS), value)}))


def test_duplicate_column_name_is_rejected():
    with pytest.raises(ValueError, match="several columns named 'a'"):
        fast_mcd(pd.DataFrame(ROWS, columns=["a", "b", "a"]))


def test_null_gives_a_nan_distance():
    frame = pd.DataFrame(COLUMNS).convert_dtypes()
    fit = fast_mcd(frame)
    frame.loc[1, "b"] = pd.NA
    assert np.isnan(fit.distances(frame[:3])).tolist() == [False, True, False]


def test_warm_start_from_reordered_columns_gives_the_cold_fit():
    frame = pd.DataFrame(COLUMNS)
    warm_fit = fast_mcd(frame, start=fast_mcd(frame[["c", "a", "b"]]))
    np.testing.assert_array_equal(warm_fit.location, fast_mcd(frame).location)

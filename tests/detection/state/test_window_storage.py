import numpy as np
import pytest

from streamdet.detection.state.window import read_window
from streamdet.detection.state.window_storage import MAX_RELATIVE_ERROR, MAX_ROW_AGE, MAX_ROW_OFFSET
from streamdet.detection.windowed.saved import restore_state
from streamdet.storage.snapshot import capture_snapshot, encode_snapshot
from tests.detection.streams import StreamHarness, generate_normal_rows


def read_saved_window(harness):
    scorer = harness.stream.scorer
    state, _ = restore_state(scorer.export_state(), scorer.fields, scorer.settings)
    return read_window(state)


def measure_snapshot_bytes(rows):
    harness = StreamHarness()
    harness.process(rows)
    return len(encode_snapshot(capture_snapshot(harness.stream)))


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-3, 1e9), (1e-60, 0), (1e80, -1e85)])
@pytest.mark.parametrize("first_value", [None, 9.9e37])
def test_window_returns_its_rows_in_any_unit(unit, offset, first_value):
    rows = generate_normal_rows(3000, field_count=11) * unit + offset
    rows[5::7, 3] = np.nan
    rows[0, 0] = first_value or rows[0, 0]
    harness = StreamHarness()
    harness.process(rows)
    features, row_numbers = read_saved_window(harness)
    assert len(features) > 900
    np.testing.assert_allclose(features, rows[row_numbers], rtol=0, atol=2 * MAX_RELATIVE_ERROR * unit)


def test_offset_does_not_enlarge_a_stream():
    rows = generate_normal_rows(3000, field_count=16)
    assert measure_snapshot_bytes(1e9 + 1e-3 * rows) < 0.75 * measure_snapshot_bytes(1e80 * rows)


def test_equal_values_stay_equal():
    rows = (50.37 + generate_normal_rows(6000)).round(1)
    harness = StreamHarness()
    harness.process(rows)
    features, row_numbers = read_saved_window(harness)
    assert len(np.unique(features[:, 0])) == len(np.unique(rows[row_numbers, 0]))


def test_distant_mode_keeps_its_precision():
    rows = generate_normal_rows(6000, field_count=1)
    rows[3000:] += 1e11
    harness = StreamHarness(accept_after=100)
    harness.process(rows[:3150])
    features, row_numbers = read_saved_window(harness)
    assert (row_numbers >= 3000).sum() >= 100
    np.testing.assert_allclose(features, rows[row_numbers], rtol=0, atol=0.01)


def test_field_that_comes_to_rest_is_fitted_without_the_rounding_of_its_offsets():
    rows = 50.37 + generate_normal_rows(30_000, field_count=1)
    rows[1000:] = 3.3
    harness = StreamHarness(window=64, accept_after=100)
    harness.process(rows)
    features, _ = read_saved_window(harness)
    np.testing.assert_allclose(features, 3.3, rtol=1e-13)


def test_row_numbers_continue_past_32_bits():
    rows = generate_normal_rows(2000)
    harness = StreamHarness()
    harness.process(rows[:500])
    scorer = harness.stream.scorer
    saved = scorer.export_state()
    first_row = saved.scalars["row_count"] = MAX_ROW_OFFSET - 100
    harness.stream.replace_scorer(type(scorer)(scorer.fields, scorer.settings, saved))
    harness.process(rows[500:])
    features, row_numbers = read_saved_window(harness)
    is_new = row_numbers >= first_row
    assert row_numbers.max() > MAX_ROW_OFFSET
    assert (row_numbers[~is_new] <= first_row + 1500 - MAX_ROW_AGE).all()
    np.testing.assert_allclose(features[is_new], rows[500 + row_numbers[is_new] - first_row], atol=1e-5)

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamdet.dashboard.series import DownsampledSeries, add_batch, link_series
from streamdet.detection.verdicts import VerdictBatch

SCORES = st.lists(st.floats(0, 100), min_size=1, max_size=300)
FIRST_ROWS = st.integers(0, 10**12)
BATCH_SIZES = st.integers(1, 300)


def add_scores(series, scores, first_row, batch_size):
    """Return the resulting buckets. Each row's time is a tenth of its number."""
    for start in range(0, len(scores), batch_size):
        batch_scores = scores[start : start + batch_size]
        rows = first_row + start + np.arange(len(batch_scores))
        batch = VerdictBatch(["s"], [("x",)], np.array([len(rows)]), np.zeros(len(rows)), rows / 10)
        batch.row[:] = rows
        batch.score[:] = batch_scores
        add_batch(np.array([link_series([series])]), batch)
    return series.get_buckets().tolist()


def compute_expected_buckets(scores, first_row, rows_per_bucket):
    starts = range(0, len(scores), rows_per_bucket)
    peaks = [start + int(np.argmax(scores[start : start + rows_per_bucket])) for start in starts]
    return [[first_row + peak, (first_row + peak) / 10, scores[peak]] for peak in peaks]


@given(SCORES, FIRST_ROWS, BATCH_SIZES)
def test_series_of_all_rows_keeps_each_peak_in_at_least_half_its_buckets(scores, first_row, batch_size):
    series = DownsampledSeries(bucket_count=16, keeps_all=True)
    buckets = add_scores(series, scores, first_row, batch_size)
    assert buckets == compute_expected_buckets(scores, first_row, series.rows_per_bucket)
    assert min(len(scores), 8) <= len(buckets) <= 16


@given(SCORES, FIRST_ROWS, BATCH_SIZES, st.integers(0, 4))
def test_series_of_latest_rows_keeps_the_latest_peaks(scores, first_row, batch_size, shift):
    buckets = add_scores(DownsampledSeries(bucket_count=8, shift=shift), scores, first_row, batch_size)
    assert buckets == compute_expected_buckets(scores, first_row, 2**shift)[-8:]


@given(st.integers(1, 4))
def test_scored_row_outranks_unscored_rows(batch_size):
    series = DownsampledSeries(bucket_count=2, shift=2)
    assert add_scores(series, [np.nan, 0.5, np.nan, 0.2], 0, batch_size) == [[1, 0.1, 0.5]]

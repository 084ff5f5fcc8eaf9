import numpy as np
import pytest

from streamdet.dashboard import score_history
from streamdet.dashboard.series import ROW
from streamdet.detection.verdicts import VerdictBatch


@pytest.mark.parametrize("high_resolution_count", [0, 1])
@pytest.mark.parametrize(("row_count", "first_row"), [(100, -28), (1000, 300), (2000, 1900), (20_000, 5000)])
def test_buckets_since_a_row_are_those_of_all_series(
    row_count, first_row, high_resolution_count, monkeypatch
):
    monkeypatch.setattr(score_history, "HIGH_RESOLUTION_STREAM_COUNT", high_resolution_count)
    batch = VerdictBatch(["s"], [("x",)], np.array([row_count]), np.zeros(row_count), np.zeros(row_count))
    batch.row[:] = np.arange(row_count)
    batch.score[:] = np.random.default_rng(0).random(row_count)
    history = score_history.ScoreHistory()
    history.add_verdicts(batch)
    held_rows = {row for series in history.get_series("s") for row in series.get_buckets()[:, ROW].tolist()}
    rows = history.get_buckets_since("s", first_row)[:, ROW].tolist()
    assert rows == sorted(row for row in held_rows if row >= first_row)

"""A stream is refitted as often as it changes, however slow its rows are."""

import numpy as np
import pytest

from benchmarks.generated_systems import create_times
from streamdet import Detector
from streamdet.detection.windowed.fit_job import FitJob
from tests.detection.streams import generate_normal_rows

HOUR_SECONDS = 3600


@pytest.fixture
def count_fits(monkeypatch):
    """Return a function that gives the number of fits while a new detector processes its arguments."""
    jobs = []
    run_job = FitJob.run
    monkeypatch.setattr(FitJob, "run", lambda job: (jobs.append(job), run_job(job)))

    def count(rows, times=None):
        jobs.clear()
        Detector().process(rows, times)
        return len(jobs)

    return count


def test_young_stream_is_fitted_a_few_times(count_fits):
    assert 3 <= count_fits(generate_normal_rows(1500, field_count=16)) <= 5


def test_slow_stream_is_refitted_daily_only_if_it_has_a_trend(count_fits):
    day_count = 100
    rows = generate_normal_rows(24 * day_count, field_count=2)
    times = create_times(len(rows), HOUR_SECONDS)
    assert count_fits(rows, times) < 0.25 * day_count
    rows[:, 0] += np.linspace(0, 200, len(rows))
    assert count_fits(rows, times) > 0.7 * day_count


def test_hourly_stream_has_scores_after_four_days():
    rows = generate_normal_rows(200, field_count=2)
    scores = Detector().process(rows, create_times(len(rows), HOUR_SECONDS)).score
    assert np.isnan(scores[:96]).all()
    assert not np.isnan(scores[120:]).any()

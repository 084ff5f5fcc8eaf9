"""Outages of a log's volume, judged against its seasonal baseline."""

import numpy as np
import pytest

from benchmarks.generated_logs import DAY, HOUR
from tests.logs.log_harness import LogHarness, format_time, select_flags

BUCKET_SECONDS = 60
NIGHT_RATE = 0.5
FAULT_DAY = 9


def compute_smooth_rate(seconds):
    return NIGHT_RATE + 5 * np.sin((seconds % DAY / HOUR - 6) / 16 * np.pi).clip(min=0) * (
        seconds % DAY > 6 * HOUR
    )


def compute_office_rate(seconds):
    return np.where((seconds % DAY >= 9 * HOUR) & (seconds % DAY < 17 * HOUR), 10 * NIGHT_RATE, NIGHT_RATE)


def run_log(compute_rate, fault_start, fault_end, seed=0, restart_count=0, **settings):
    """Run a log whose rate is NIGHT_RATE between two hours of FAULT_DAY."""
    seconds = np.arange(0, (FAULT_DAY + 2) * DAY, BUCKET_SECONDS)
    hours = seconds / HOUR - 24 * FAULT_DAY
    rates = np.where((fault_start <= hours) & (hours < fault_end), NIGHT_RATE, compute_rate(seconds))
    event_seconds = np.repeat(seconds, np.random.default_rng(seed).poisson(rates))
    log = LogHarness(interval=f"{BUCKET_SECONDS}s", **settings)
    for chunk in np.array_split(event_seconds, restart_count + 1):
        log.add_lines(f"{format_time(second)} INFO handled request" for second in chunk)
        log.restart()
    return log


def get_incident_hours(log):
    """Return the first and last flag of each incident after the first week, in hours of FAULT_DAY."""
    assert log.stream.scorer.get_open_incident() is None
    rows = np.array([(event.first_row, event.last_row) for event in log.events if not event.is_open])
    hours = rows * BUCKET_SECONDS / HOUR - 24 * FAULT_DAY
    return hours[hours[:, 0] > -48].tolist()


@pytest.mark.parametrize(
    ("fault_start", "fault_end", "max_opening_hour"),
    [(12, 14, 12.5), (10, 18, 10.5), (0, 13, 9)],
    ids=["noon", "into the evening", "no morning ramp"],
)
def test_outage_is_one_incident_to_its_end(fault_start, fault_end, max_opening_hour):
    ((first_hour, last_hour),) = get_incident_hours(run_log(compute_smooth_rate, fault_start, fault_end))
    assert fault_start <= first_hour < max_opening_hour
    assert last_hour == pytest.approx(fault_end, abs=0.25)


def test_missing_ramp_is_not_detected_without_the_season():
    log = run_log(compute_smooth_rate, 0, 13, season="off")
    assert not select_flags(log.flags, FAULT_DAY * DAY, FAULT_DAY * DAY + 13 * HOUR)


def test_sharp_daily_edges_are_normal_but_their_absence_is_not():
    ((first_hour, last_hour),) = get_incident_hours(run_log(compute_office_rate, 9, 12))
    assert 9 <= first_hour < 9.5
    assert last_hour == pytest.approx(12, abs=0.25)


def test_restarts_change_no_seasonal_verdict():
    uninterrupted, restarted = (
        run_log(compute_smooth_rate, 12, 14, restart_count=count) for count in (0, 30)
    )
    assert (restarted.scores, restarted.events) == (uninterrupted.scores, uninterrupted.events)

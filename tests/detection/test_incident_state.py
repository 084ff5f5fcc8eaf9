"""When incidents open, escalate and close, and what their events report."""

import numpy as np
import pytest

from benchmarks.generated_systems import HOUR, create_times
from streamdet import Detector
from tests.detection.streams import find_opened, generate_normal_rows

SEEDS = range(5)


def process_shifts(*shifts, seed=0, **settings):
    """Each shift is (start, stop, field index, size), in 4,000 normal rows."""
    rows = generate_normal_rows(4000, seed=seed)
    for start, stop, field, size in shifts:
        rows[start:stop, field] += size
    return Detector(**settings).process(rows, create_times(len(rows), interval_seconds=1))


def list_severities(verdicts):
    return [(event.event, event.severity) for event in verdicts.events]


def test_extreme_fault_opens_a_critical_incident_at_once():
    for seed in SEEDS:
        verdicts = process_shifts((3000, 3003, 0, 100), seed=seed)
        assert list_severities(verdicts) == [("opened", "critical"), ("closed", "critical")]
        assert verdicts.events[0].row == 3000


def test_mild_fault_opens_a_warning_only_when_it_lasts():
    brief_runs = [process_shifts((3000, 3002, 0, 4.5), seed=seed) for seed in SEEDS]
    assert not any(verdicts.events for verdicts in brief_runs)
    for seed in SEEDS:
        verdicts = process_shifts((3000, 3300, 0, 2.5), seed=seed)
        assert list_severities(verdicts) == [("opened", "warning"), ("closed", "warning")]
        assert 3002 < verdicts.events[0].row < 3100


@pytest.mark.parametrize("size", [5, 1e6])
@pytest.mark.parametrize(("interval_seconds", "length", "max_delay_rows"), [(1, 500, 50), (HOUR, 30, 18)])
def test_incident_closes_soon_after_its_fault(size, interval_seconds, length, max_delay_rows):
    stop = 600 + length
    for seed in SEEDS[:3]:
        rows = generate_normal_rows(stop + 100, seed=seed)
        rows[600:stop, 0] += size
        closed = Detector().process(rows, create_times(len(rows), interval_seconds)).events[-1]
        assert closed.event == "closed" and stop <= closed.row <= stop + max_delay_rows


def test_worse_fault_escalates_once():
    for seed in SEEDS:
        verdicts = process_shifts((3000, 3600, 0, 4), (3300, 3600, 0, 100), seed=seed)
        expected = [("opened", "warning"), ("escalated", "critical"), ("closed", "critical")]
        assert list_severities(verdicts) == expected
        assert verdicts.events[1].row == 3300


@pytest.mark.parametrize(("first_size", "second_size"), [(5, 12), (10, 10), (40, 15)])
def test_fault_in_another_field_escalates_with_that_cause(first_size, second_size):
    for seed in SEEDS:
        verdicts = process_shifts((3000, 3600, 0, first_size), (3300, 3600, 4, second_size), seed=seed)
        assert [event.event for event in verdicts.events] == ["opened", "escalated", "closed"]
        escalated = verdicts.events[1]
        assert 3300 <= escalated.row < 3330
        assert escalated.first_row == verdicts.events[0].first_row
        assert "f5" in [cause.field for cause in escalated.causes]


@pytest.mark.parametrize("size", [4, 10, 25, 1000])
def test_steady_fault_does_not_escalate(size):
    runs = [process_shifts((3000, 3900, 0, size), seed=seed) for seed in SEEDS]
    assert sum(event.event == "escalated" for verdicts in runs for event in verdicts.events) <= 1


@pytest.mark.parametrize("method", ["adaptive", "classic"])
@pytest.mark.parametrize(
    ("min_incident", "opened_row"), [(2, 3001), (3, 3002), (10, 3009), (50, 3049), ("2m", 3120), (500, None)]
)
def test_min_incident_is_exact(min_incident, opened_row, method):
    verdicts = process_shifts((3000, 3200, 0, 30), min_incident=min_incident, method=method)
    assert [event.row for event in find_opened(verdicts, 2000)] == ([opened_row] if opened_row else [])


@pytest.mark.parametrize("size", [10, 1e6])
@pytest.mark.parametrize("min_incident", [3, 5, 20, 100])
def test_fault_one_row_shorter_than_min_incident_opens_nothing(min_incident, size):
    for length, incident_count in [(min_incident - 1, 0), (min_incident, 1)]:
        verdicts = process_shifts((3000, 3000 + length, 0, size), min_incident=min_incident)
        assert len(find_opened(verdicts, 2000)) == incident_count


def test_min_incident_is_exact_for_scores_just_above_one():
    rows = generate_normal_rows(3000, field_count=1)
    rows[2500:2520] = 3.7
    verdicts = Detector("classic", min_incident=10).process(rows)
    assert 1 <= verdicts.score[2500:2520].min() <= verdicts.score[2500:2520].max() < 1.5
    assert [event.row for event in find_opened(verdicts)] == [2509]


def test_closed_event_reports_span_peak_and_causes():
    verdicts = process_shifts((3000, 3200, 2, 30))
    closed = verdicts.events[-1]
    assert (closed.first_row, closed.first_time) == (3000, verdicts.time[3000])
    assert 3199 <= closed.last_row < 3215
    assert closed.flags == verdicts.flag[3000 : closed.row].sum()
    assert closed.peak == np.nanmax(verdicts.score)
    (cause,) = closed.causes
    assert (cause.field, cause.value) == ("f3", pytest.approx(30, abs=4))
    assert cause.expected == pytest.approx(0, abs=1)

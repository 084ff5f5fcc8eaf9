"""Lasting and recurring changes become normal, and so do those that an operator marks."""

import numpy as np
import pytest

from benchmarks.generated_systems import (
    DAY,
    HOUR,
    MINUTE,
    create_times,
    generate_service,
    get_irregular_starts,
    get_service_rows,
)
from streamdet import Detector
from tests.detection.streams import StreamHarness, find_opened, generate_normal_rows, list_events

CHANGES = {
    "small shift": lambda rows: rows + np.eye(6)[0] * 4,
    "large shift of all fields": lambda rows: rows + 1000,
    "noise": lambda rows: rows * [5, 1, 1, 1, 1, 1],
    "stuck": lambda rows: rows * [0, 1, 1, 1, 1, 1],
}
OPENED_AND_CLOSED = [("opened", None), ("closed", None)]


def generate_shifted_rows(seed, size, length, field=0):
    """Return 1,000 rows in which `length` rows from row 200 are shifted."""
    rows = generate_normal_rows(1000, seed=seed)
    rows[200 : 200 + length, field] += size
    return rows


@pytest.fixture
def harness():
    harness = StreamHarness()
    harness.process(generate_normal_rows(3000))
    return harness


@pytest.mark.parametrize("start", [1000, 15_000])
@pytest.mark.parametrize("change", CHANGES)
def test_lasting_change_is_accepted_once(change, start):
    rows = generate_normal_rows(start + 6000)
    rows[start:] = CHANGES[change](rows[start:])
    verdicts = Detector().process(rows)
    assert list_events(verdicts.events) == [("opened", None), ("accepted", "lasting")]
    assert verdicts.incident[start + 100 : start + 990].all()
    assert verdicts.flag[start + 1100 :].mean() < 0.007


@pytest.mark.parametrize(
    ("field", "size"), [(0, 8), (0, -25), (3, 6)], ids=["further", "between the levels", "another field"]
)
def test_accepted_shift_does_not_hide_other_faults(field, size):
    for seed in range(3):
        rows = generate_normal_rows(4600, seed=seed)
        rows[3000:, 0] += 50
        rows[4500:, field] += size
        verdicts = Detector().process(rows)
        (incident,) = find_opened(verdicts, 4100)
        assert 4500 <= incident.row < 4530 and incident.causes[0].field == f"f{field + 1}"


@pytest.mark.parametrize("start", [2000, 15_000])
@pytest.mark.parametrize("change", ["small shift", "large shift of all fields"])
def test_mode_is_normal_by_its_fourth_visit(change, start):
    rows = generate_normal_rows(start + 15_000)
    visits = [slice(first, first + 700) for first in range(start, len(rows), 3000)]
    for visit in visits:
        rows[visit] = CHANGES[change](rows[visit])
    verdicts = Detector().process(rows)
    flag_rates = [verdicts.flag[visit].mean() for visit in visits]
    assert min(flag_rates[:2]) > 0.95 and max(flag_rates[3:]) < 0.02, flag_rates
    assert list_events(verdicts.events).count(("accepted", "recurring")) == 1
    assert not verdicts.incident[visits[3].start :].any()


def test_different_faults_are_not_accepted_as_recurring():
    rows = generate_normal_rows(18_000)
    for field in range(5):
        rows[3000 * (field + 1) :][:700, field] += 5
    assert list_events(Detector().process(rows).events) == OPENED_AND_CLOSED * 5


@pytest.mark.parametrize(
    ("field", "size"), [(0, 60), (0, -15), (3, 15)], ids=["larger", "opposite", "another field"]
)
def test_hourly_job_is_accepted_and_does_not_hide_other_faults(field, size):
    rows = generate_normal_rows(12_000)
    for start in range(3000, len(rows), 360):
        rows[start : start + 4, 0] += 15
    rows[11_800:11_804, field] += size
    verdicts = Detector().process(rows, create_times(len(rows), interval_seconds=10))
    assert list_events(verdicts.events).count(("accepted", "recurring")) == 1
    assert [incident.first_row for incident in find_opened(verdicts, 6000)] == [11_800]


def test_accept_after_never_disables_acceptance():
    rows = generate_normal_rows(60_000)
    for start in range(3000, 20_000, 2000):
        rows[start : start + 700, 0] += 5
    rows[25_000:55_000, 1] += 5
    verdicts = Detector(accept_after="never").process(rows)
    assert "accepted" not in {event.event for event in verdicts.events}
    assert verdicts.flag[19_020:19_700].mean() > 0.99 and verdicts.flag[25_020:55_000].mean() > 0.99
    assert verdicts.flag[55_050:].mean() < 0.005


@pytest.mark.parametrize(
    ("settings", "interval_seconds", "expected_row_count"),
    [
        ({}, 0.5, 7200),
        ({}, MINUTE, 1000),
        ({"accept_after": "10m"}, 2, 300),
        ({"accept_after": 2500}, 0.01, 2500),
    ],
)
def test_acceptance_delay(settings, interval_seconds, expected_row_count):
    rows = generate_normal_rows(7000 + expected_row_count)
    rows[3000:, 0] += 8
    verdicts = Detector(**settings).process(rows, create_times(len(rows), interval_seconds))
    (accepted,) = [event for event in verdicts.events if event.event == "accepted"]
    assert accepted.row == pytest.approx(3000 + expected_row_count, abs=5)
    assert verdicts.flag[accepted.row + 100 :].mean() < 0.005


def test_shift_in_hourly_rows_is_accepted_within_a_week():
    for seed in range(3):
        rows = generate_normal_rows(1000, seed=seed)
        rows[600:, 0] += 8
        verdicts = Detector().process(rows, create_times(len(rows), HOUR))
        assert list_events(verdicts.events) == [("opened", None), ("accepted", "lasting")]
        assert DAY < verdicts.events[-1].time - verdicts.time[600] <= 7 * DAY


def test_lasting_change_of_a_seasonal_stream_costs_one_incident():
    for seed in range(3):
        rows, times = generate_service(seed, day_count=35)
        start = get_service_rows(16, 12, 13).start
        rows[start:, :2] *= 2
        fault = get_service_rows(34, 13, 15)
        rows[fault] = rows[get_service_rows(34, 3, 5)]
        verdicts = Detector().process(rows, times)
        events = [event for event in verdicts.events if start <= event.row < fault.start]
        assert list_events(events) == [("opened", None), ("accepted", "lasting")]
        assert find_opened(verdicts, fault.start, fault.stop)


@pytest.mark.parametrize("jump_seconds", [3e7, -3e7])
def test_clock_jump_does_not_change_the_acceptance_delay(jump_seconds):
    rows = generate_normal_rows(9000)
    times = create_times(len(rows), interval_seconds=1)
    rows[5000:, 0] += 6
    times[5500:] += jump_seconds
    accepted = Detector().process(rows, times).events[-1]
    assert (accepted.event, accepted.row) == ("accepted", pytest.approx(5000 + HOUR, abs=110))


@pytest.mark.parametrize(("size", "length"), [(20, 5), (20, 300), (4, 300)])
def test_ended_incident_marked_normal_does_not_recur(harness, size, length):
    _, events = harness.process(generate_shifted_rows(1, size, length))
    assert list_events(events) == OPENED_AND_CLOSED
    harness.mark(events[-1], "normal")
    assert harness.process(generate_shifted_rows(2, size, length))[1] == []


@pytest.mark.parametrize(
    ("field", "size"),
    [(0, 100), (0, -20), (3, 20), (0, 4)],
    ids=["larger", "opposite", "other field", "smaller"],
)
def test_mark_normal_does_not_hide_other_faults(harness, field, size):
    _, events = harness.process(generate_shifted_rows(1, size=20, length=50))
    harness.mark(events[-1], "normal")
    _, events = harness.process(generate_shifted_rows(2, size, length=100, field=field))
    assert list_events(events) == OPENED_AND_CLOSED


@pytest.mark.parametrize("marked_row", [220, 500])
def test_open_incident_marked_normal_is_accepted_at_once(harness, marked_row):
    rows = generate_shifted_rows(1, size=20, length=800)
    _, events = harness.process(rows[:marked_row])
    assert list_events(harness.mark(events[-1], "normal")) == [("accepted", "operator")]
    flags, events = harness.process(rows[marked_row:])
    assert events == [] and flags.mean() < 0.02


def test_open_incident_marked_fault_is_never_accepted(harness):
    rows = generate_normal_rows(4000, seed=1)
    rows[:3500, 0] += 10
    _, events = harness.process(rows[:100])
    harness.mark(events[-1], "fault")
    flags, events = harness.process(rows[100:])
    assert list_events(events) == [("closed", None)]
    assert flags[:3400].all()


def test_incident_marked_fault_is_not_accepted_as_recurring(harness):
    _, events = harness.process(generate_shifted_rows(1, size=10, length=400))
    harness.mark(events[-1], "fault")
    for seed in range(2, 8):
        _, events = harness.process(generate_shifted_rows(seed, size=10, length=400))
        assert list_events(events) == OPENED_AND_CLOSED


def test_mark_fault_undoes_an_acceptance(harness):
    rows = generate_normal_rows(2600, seed=1)
    rows[:2000, 0] += 10
    _, events = harness.process(rows[:1500])
    assert events[-1].event == "accepted"
    harness.mark(events[-1], "fault")
    flags, events = harness.process(rows[1500:])
    assert list_events(events) == OPENED_AND_CLOSED
    assert flags[20:500].mean() > 0.95 and flags[550:].mean() < 0.01


def test_mark_fault_undoes_mark_normal(harness):
    _, events = harness.process(generate_shifted_rows(1, size=20, length=10))
    harness.mark(events[-1], "normal")
    harness.mark(events[-1], "fault")
    _, events = harness.process(generate_shifted_rows(2, size=20, length=10))
    assert list_events(events) == OPENED_AND_CLOSED


def test_frequent_irregular_fault_in_fast_rows_is_not_accepted():
    starts = get_irregular_starts(seed=0, first_row=3000, count=30, mean_spacing=900)
    rows = generate_normal_rows(starts[-1] + 200)
    for start in starts:
        rows[start : start + 150, 0] += 10
    verdicts = Detector().process(rows, create_times(len(rows), interval_seconds=0.02))
    assert list_events(verdicts.events) == OPENED_AND_CLOSED * len(starts)

"""Daily and weekly seasons, time zones and clock changes."""

from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from benchmarks.generated_systems import (
    CPU,
    DISK_WRITES,
    LATENCY,
    REQUESTS,
    SERVICE_ROWS_PER_DAY,
    generate_service,
    get_service_rows,
)
from streamdet import Detector
from tests.detection.streams import find_opened

SEEDS = range(3)
# Europe/Berlin changes its clock on day 20 after each of these Mondays.
SPRING = datetime(2026, 3, 9, tzinfo=UTC).timestamp()
AUTUMN = datetime(2026, 10, 5, tzinfo=UTC).timestamp()
CLOCK_CHANGE_ROW = 20 * SERVICE_ROWS_PER_DAY


def replace_rows(rows, target, source):
    """Put healthy rows at the wrong time."""
    rows[target] = rows[source]
    return target


def inject_night_traffic(rows, day):
    return replace_rows(rows, get_service_rows(day, 13, 15), source=get_service_rows(day - 1, 3, 5))


def inject_absent_backup(rows, day):
    return replace_rows(rows, get_service_rows(day, 2, 3), source=get_service_rows(day, 0, 1))


def inject_untimely_backup(rows, day):
    return replace_rows(rows, get_service_rows(day, 23, 24), source=get_service_rows(day, 2, 3))


@pytest.mark.parametrize(("weekend_factor", "period"), [(1, "daily"), (0.3, "weekly")])
def test_model_lists_the_season_of_each_field(weekend_factor, period):
    for seed in SEEDS:
        detector = Detector()
        detector.process(*generate_service(seed, 23, weekend_factor=weekend_factor))
        assert detector.model.seasons == {"f1": period, "f2": period, "f4": "daily"}


@pytest.mark.parametrize("weekend_factor", [1, 0.3])
def test_false_incident_rate_of_a_seasonal_service(weekend_factor):
    runs = [Detector().process(*generate_service(seed, 35, weekend_factor=weekend_factor)) for seed in SEEDS]
    first_week_end = 7 * SERVICE_ROWS_PER_DAY
    # The backup is known to be scheduled only at its third night.
    assert np.mean([len(find_opened(verdicts, stop=first_week_end)) for verdicts in runs]) <= 3
    assert np.mean([len(find_opened(verdicts, first_week_end)) for verdicts in runs]) <= 1


@pytest.mark.parametrize(
    ("inject", "fields"),
    [(inject_night_traffic, {"f1", "f2"}), (inject_absent_backup, {"f4"}), (inject_untimely_backup, {"f4"})],
)
@pytest.mark.parametrize("day", [9, 23])
def test_usual_values_at_an_unusual_time_open_an_incident(inject, fields, day):
    for seed in SEEDS:
        rows, times = generate_service(seed, day + 3)
        fault = inject(rows, day)
        verdicts = Detector().process(rows, times)
        (incident,) = find_opened(verdicts, fault.start)  # The fault leaves no echo on the next days.
        assert incident.row < fault.start + 6
        assert incident.causes[0].field in fields
        assert incident.causes[0].channel == "season"


def test_weekend_traffic_on_a_weekday_opens_an_incident():
    for seed in SEEDS:
        rows, times = generate_service(seed, 24, weekend_factor=0.3)
        fault = replace_rows(rows, get_service_rows(23, 0, 24), source=get_service_rows(19, 0, 24))
        assert find_opened(Detector().process(rows, times), fault.start, get_service_rows(23, 0, 11).stop)


def test_outage_on_the_third_day_opens_an_incident():
    for seed in SEEDS:
        rows, times = generate_service(seed, 3)
        fault = get_service_rows(2, 13, 14)
        rows[fault, [REQUESTS, CPU, LATENCY]] = [0, 5, 0]
        assert find_opened(Detector().process(rows, times), fault.start, fault.start + 3)


def test_expected_follows_the_season_throughout_a_fault():
    healthy, times = generate_service(seed=0, day_count=17)
    rows = healthy.copy()
    fault = replace_rows(rows, get_service_rows(16, 13, 16), source=get_service_rows(15, 3, 6))
    verdicts = Detector().process(rows, times)
    assert verdicts.incident[fault][2:].all()
    for field in (REQUESTS, CPU):
        assert verdicts.expected[fault, field] == pytest.approx(healthy[fault, field], rel=0.25)


def test_backup_that_is_absent_on_several_nights_is_a_fault_each_time():
    rows, times = generate_service(seed=0, day_count=32)
    faults = [inject_absent_backup(rows, day) for day in (12, 15, 21, 22, 30)]
    verdicts = Detector().process(rows, times)
    assert [len(find_opened(verdicts, fault.start, fault.stop)) for fault in faults] == [1] * len(faults)


def test_new_nightly_job_becomes_normal_within_a_week():
    rows, times = generate_service(seed=0, day_count=30)
    for day in range(14, 30):
        rows[get_service_rows(day, 22, 22.5), DISK_WRITES] += 200
    verdicts = Detector().process(rows, times)
    assert find_opened(verdicts, 14 * SERVICE_ROWS_PER_DAY, 15 * SERVICE_ROWS_PER_DAY)
    assert ("accepted", "recurring") in [(event.event, event.reason) for event in verdicts.events]
    assert not find_opened(verdicts, 21 * SERVICE_ROWS_PER_DAY)


def test_season_off_ignores_the_calendar():
    rows, times = generate_service(seed=0, day_count=17)
    fault = inject_absent_backup(rows, day=16)
    detector = Detector(season="off")
    verdicts = detector.process(rows, times)
    assert not detector.model.seasons
    assert not verdicts.incident[fault].any()


@pytest.mark.parametrize("start_time", [SPRING, AUTUMN], ids=["spring", "autumn"])
@pytest.mark.parametrize(("timezone", "max_incident_count"), [("Europe/Berlin", 0), (None, 1)])
def test_incident_count_after_a_clock_change(start_time, timezone, max_incident_count):
    incident_counts = []
    for seed in SEEDS:
        rows, times = generate_service(seed, 34, timezone="Europe/Berlin", start_time=start_time)
        fault = inject_night_traffic(rows, day=33)
        verdicts = Detector(timezone=timezone).process(rows, times)
        incident_counts.append(len(find_opened(verdicts, CLOCK_CHANGE_ROW, fault.start)))
        assert find_opened(verdicts, fault.start, fault.stop)
    assert np.mean(incident_counts) <= max_incident_count + 1 / len(SEEDS), incident_counts


def test_zone_of_a_frame_is_the_default_timezone():
    rows, times = generate_service(seed=0, day_count=23, timezone="Europe/Berlin", start_time=SPRING)
    local_times = pl.from_epoch(pl.Series("time", times.astype(int))).dt.convert_time_zone("Europe/Berlin")
    frame_scores = Detector().process(pl.DataFrame(rows).with_columns(local_times)).score
    np.testing.assert_array_equal(frame_scores, Detector(timezone="Europe/Berlin").process(rows, times).score)


def test_season_survives_a_gap_and_a_wrong_time():
    rows, times = generate_service(seed=0, day_count=24)
    fault = inject_night_traffic(rows, day=23)
    times[12 * SERVICE_ROWS_PER_DAY] += 1e9
    gap = get_service_rows(15, 7, 24 * 3 + 13)
    verdicts = Detector().process(np.delete(rows, gap, axis=0), np.delete(times, gap))
    opened_times = [incident.time for incident in find_opened(verdicts, 12 * SERVICE_ROWS_PER_DAY + 50)]
    assert opened_times == [pytest.approx(times[fault.start], abs=1800)]

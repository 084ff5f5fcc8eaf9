import numpy as np
import pytest

from streamdet.engine.maintenance import is_expired, update_activity
from streamdet.engine.status import get_status
from streamdet.engine.status_table import StatusTable
from tests.engine.harness import EngineHarness, generate_faulty_rows, generate_normal_rows

DAY = 86_400


@pytest.mark.parametrize(("gap", "quiet_by"), [(1, 301), (3600, 11 * 3600)])
def test_quiet_threshold_follows_the_arrival_interval(gap, quiet_by):
    harness = EngineHarness()
    for now in range(gap, 30 * gap, gap):
        update_activity(stream := harness.feed_rows("s", generate_normal_rows(1)), now)
    update_activity(stream, now + quiet_by / 2)
    assert get_status(stream).state != "quiet"
    update_activity(stream, now + quiet_by)
    assert get_status(stream).state == "quiet"


@pytest.mark.parametrize(
    ("settings", "idle", "quiet", "expired"),
    [
        ({}, 21 * DAY, True, False),
        ({}, 31 * DAY, True, True),
        ({"quiet_after": "off", "expire_after": "never"}, 999 * DAY, False, False),
        ({"quiet_after": "2s"}, 3, True, False),
        ({"expire_after": "0s"}, 1, False, True),
    ],
)
def test_idle_stream_becomes_quiet_and_then_expires(settings, idle, quiet, expired):
    stream = EngineHarness(detector=settings).feed_rows("s", generate_normal_rows(1))
    update_activity(stream, 1)
    update_activity(stream, 1 + idle)
    assert (is_expired(stream), StatusTable([stream]).is_quiet[0]) == (expired, quiet)


def test_idle_time_survives_a_restart_and_excludes_downtime():
    harness = EngineHarness()
    stream = harness.feed_rows("s", generate_normal_rows(1))
    update_activity(stream, 1)
    update_activity(stream, 20 * DAY)
    harness.restart()
    assert not harness.engine.advance_time(harness.engine.streams["s"], 500 * DAY, 0.0)
    assert harness.engine.advance_time(harness.engine.streams["s"], 511 * DAY, 0.0)
    assert not harness.engine.streams


def test_late_and_repeated_rows_are_scored_in_arrival_order():
    orderly, muddled, times = EngineHarness(), EngineHarness(), 1.7e9 + np.arange(1000.0)
    orderly.feed_rows("s", generate_normal_rows(1000), times=times.copy())
    times[600:605] -= 50
    times[700:720] = times[700]
    stream = muddled.feed_rows("s", generate_normal_rows(1000), times=times)
    assert muddled.verdicts == orderly.verdicts
    assert "5 rows came with an earlier time" in get_status(stream).notes[-1]


@pytest.mark.parametrize("jump", [-365 * DAY, 365 * DAY])
def test_clock_jump_neither_advances_nor_prevents_acceptance(jump):
    harness, rows, times = (
        EngineHarness(detector={"accept_after": "10m"}),
        generate_faulty_rows(3200, 2000, 3200),
        np.arange(3200.0),
    )
    times[2100:] += jump
    harness.feed_rows("s", rows, times=1.7e9 + times)
    (accepted,) = (incident for incident in harness.incidents["s"] if incident.event == "accepted")
    assert 2580 <= accepted.row <= 2720


def test_an_automatic_acceptance_stays_in_status_until_it_is_confirmed():
    harness = EngineHarness(detector={"accept_after": 200})
    harness.feed_rows("s", generate_faulty_rows(3000, 2000, 3000))
    harness.restart()
    stream = harness.engine.streams["s"]
    assert "a change in f2 was accepted automatically" in get_status(stream).notes[-1]
    harness.engine.apply_command(stream, "accept")
    assert get_status(stream).notes == []


def test_status_says_why_a_stream_or_a_field_is_not_scored():
    harness, rows = EngineHarness(detector={"warmup": 400}), generate_normal_rows(600)
    rows[:, 2] = np.nan
    assert get_status(harness.feed_rows("s", rows[:100])).notes == [
        "not scoring: warm-up needs 300 more rows"
    ]
    assert get_status(harness.feed_rows("s", rows[100:])).notes == ["too few values to score f3"]


def test_status_predicts_the_shorter_warm_up_of_a_slow_stream():
    harness = EngineHarness()
    times = 1.7e9 + 3600.0 * np.arange(150)
    assert get_status(harness.feed_rows("s", generate_normal_rows(50), times=times[:50])).notes == [
        "not scoring: warm-up needs 46 more rows"
    ]
    assert (
        get_status(harness.feed_rows("s", generate_normal_rows(100, seed=1), times=times[50:])).state
        == "scoring"
    )


def test_seasonal_history_counts_against_the_memory_limit():
    harness = EngineHarness()
    stream = harness.feed_rows("s", generate_normal_rows(3000), times=1.7e9 + 60.0 * np.arange(3000))
    initial_bytes = harness.engine.registry.bytes
    harness.engine.advance_time(stream, 1.0, 0.0)
    assert harness.engine.registry.bytes > initial_bytes + 30_000


def test_restored_stream_keeps_its_timezone_unless_the_settings_give_one():
    harness = EngineHarness(detector={"timezone": "Asia/Tokyo"})
    harness.feed_rows("s", generate_normal_rows(10))
    for detector, expected in (({}, "Asia/Tokyo"), ({"timezone": "UTC"}, "UTC")):
        harness.restart(detector=detector)
        assert harness.engine.streams["s"].settings.timezone == expected


def test_a_spike_shows_in_the_recent_score_for_one_to_two_minutes():
    harness = EngineHarness()
    stream, peaks = harness.feed_rows("s", generate_faulty_rows(1000, 990, 991)), []
    harness.feed_rows("s", generate_normal_rows(300, seed=1) / 2)
    for now in (1, 61, 121):
        update_activity(stream, now)
        harness.feed_rows("s", generate_normal_rows(1, seed=now) / 2)
        peaks.append(StatusTable([stream]).score[0])
    assert peaks[0] == peaks[1] > 1 > peaks[2]

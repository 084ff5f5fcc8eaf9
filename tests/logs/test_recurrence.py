"""Which repeated deviations become normal, and how that is announced."""

import numpy as np
import pytest

from benchmarks.generated_logs import HOUR, NORMAL_SOURCES, MessageSource, generate_lines
from tests.logs.log_harness import LogHarness, get_templates, select_flags, split_lines_at

FAILURE = "payment <*> failed"


def create_burst(start, duration=180, text="payment {n} failed"):
    return MessageSource("WARN", text, 0.5, start, start + duration, follows_load=False)


def generate_irregular_starts(seed):
    return 2 * HOUR + np.cumsum(np.random.default_rng(seed).uniform(0.5, 2, 10)) * HOUR


@pytest.mark.parametrize("seed", range(3))
def test_irregular_burst_opens_an_incident_every_time(seed):
    starts = generate_irregular_starts(seed)
    sources = [*NORMAL_SOURCES, *map(create_burst, starts)]
    log = LogHarness(generate_lines(int(starts[-1]) + HOUR, sources, seed, scale=0.5))
    assert [get_templates(select_flags(log.incidents, start, start + 180)) for start in starts] == [
        [FAILURE]
    ] * 10


@pytest.mark.parametrize("seed", range(3))
def test_irregular_outage_opens_an_incident_every_time(seed):
    starts = generate_irregular_starts(seed)

    def is_muted(source, seconds):
        return ((starts[:, None] <= seconds) & (seconds < starts[:, None] + 300)).any(axis=0)

    log = LogHarness(
        generate_lines(int(starts[-1]) + HOUR, NORMAL_SOURCES, seed, scale=0.5, is_muted=is_muted)
    )
    assert [len(select_flags(log.incidents, start, start + 300)) for start in starts] == [1] * 10


def test_scheduled_burst_is_accepted_but_not_off_schedule():
    starts = [*range(2 * HOUR, 10 * HOUR, HOUR), 10.4 * HOUR]
    log = LogHarness(generate_lines(11 * HOUR, [*NORMAL_SOURCES, *map(create_burst, starts)], seed=0))
    assert [round(incident.second / HOUR, 1) for incident in log.incidents] == [2, 3, 4, 10.4]
    assert [event.reason for event in log.events if event.event == "accepted"] == ["recurring"]


def test_lasting_burst_is_announced_as_accepted_and_its_end_is_no_silence():
    log = LogHarness(generate_lines(8 * HOUR, [*NORMAL_SOURCES, create_burst(2 * HOUR, 4 * HOUR)], seed=0))
    assert [(event.event, event.reason) for event in log.events if event.event != "escalated"] == [
        ("opened", None),
        ("accepted", "lasting"),
    ]


def test_burst_marked_as_normal_is_quiet_but_another_is_not():
    bursts = [
        create_burst(2 * HOUR),
        create_burst(3.3 * HOUR),
        create_burst(4 * HOUR, text="slow query took {n} ms"),
    ]
    earlier, later = split_lines_at(generate_lines(5 * HOUR, NORMAL_SOURCES + bursts, seed=0), 3 * HOUR)
    log = LogHarness(earlier)
    log.engine.mark_incident(log.stream, log.events[-1], "normal")
    log.add_lines(later)
    assert get_templates(log.incidents) == [FAILURE, "slow query took <*>"]


def test_marking_as_a_fault_undoes_an_acceptance():
    lines = generate_lines(7 * HOUR, [*NORMAL_SOURCES, create_burst(2 * HOUR, np.inf)], seed=0)
    earlier, later = split_lines_at(lines, 4 * HOUR)
    log = LogHarness(earlier)
    log.engine.mark_incident(log.stream, log.events[-1], "fault")
    log.add_lines(later)
    assert [event.event for event in log.events if event.event != "escalated"] == [
        "opened",
        "accepted",
        "opened",
    ]

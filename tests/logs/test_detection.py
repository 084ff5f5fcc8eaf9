"""Flags and incidents in generated logs."""

from itertools import batched

import numpy as np
import pytest

from benchmarks.generated_logs import (
    DAY,
    HOUR,
    NORMAL_SOURCES,
    MessageSource,
    generate_lines,
    generate_releases,
    generate_service_log,
)
from streamdet.engine.status import get_status
from streamdet.records import Block, LogLines
from tests.logs.log_harness import LogHarness, format_time, get_templates, select_flags, split_lines_at

BURST = MessageSource("WARN", "payment {n} failed", 1.0, 1.5 * HOUR, 1.5 * HOUR + 300, follows_load=False)
BURST_LINES = generate_lines(2 * HOUR, [*NORMAL_SOURCES, BURST], seed=0)


@pytest.mark.parametrize(("seed", "scale"), [(0, 1), (1, 1), (2, 0.3), (3, 4)])
def test_burst_new_message_and_silence_are_flagged_with_their_templates(seed, scale):
    spans = {
        "payment <*> failed": (4 * HOUR, 4 * HOUR + 300),
        "switched to standby database <*>": (7 * HOUR, 7 * HOUR + 300),
        "payment <*> succeeded": (10 * HOUR, 10 * HOUR + 900),
    }
    burst_span, new_span, (silence_start, silence_end) = spans.values()
    faults = [
        MessageSource("WARN", "payment {n} failed", 1.0, *burst_span, follows_load=False),
        MessageSource("INFO", "switched to standby database db-{n}", 0.2, *new_span),
    ]

    def is_muted(source, seconds):
        return ("succeeded" in source.text) & (silence_start <= seconds) & (seconds < silence_end)

    log = LogHarness(generate_lines(12 * HOUR, NORMAL_SOURCES + faults, seed, scale=scale, is_muted=is_muted))

    for template, span in spans.items():
        assert set(get_templates(select_flags(log.flags, *span))) == {template}
    burst, silence = log.incidents
    assert (burst.template, silence.template) == ("payment <*> failed", "payment <*> succeeded")
    assert burst.count > 5 * burst.expected
    assert silence.count == 0 < silence.expected
    false_flag_count = len(log.flags) - sum(len(select_flags(log.flags, *span)) for span in spans.values())
    assert false_flag_count < 0.01 * (len(log.scores) - 150)


def test_daily_releases_open_no_incident_but_one_new_error_does():
    error_second = 12 * DAY + 20 * HOUR
    sources = NORMAL_SOURCES + generate_releases(14, seed=0)
    hours = list(generate_service_log(14 * DAY, sources, seed=0, scale=0.15))
    hours[error_second // HOUR].insert(
        0, f"{format_time(error_second)} ERROR [main] ledger checksum mismatch"
    )

    log = LogHarness(line for lines in hours for line in lines)

    assert get_templates(select_flags(log.incidents, 7 * DAY)) == ["ledger checksum mismatch"]


def test_every_new_error_opens_an_incident():
    texts = ["disk full", "lost the lock on orders", "bad certificate", "pool exhausted", "index is corrupt"]
    errors = [
        MessageSource("ERROR", text, 0.2, hour * HOUR, hour * HOUR + 60) for hour, text in enumerate(texts, 3)
    ]
    log = LogHarness(generate_lines(9 * HOUR, NORMAL_SOURCES + errors, seed=0))
    assert get_templates(log.incidents) == texts


def test_stopped_log_is_flagged_until_it_is_accepted():
    log = LogHarness(generate_lines(3 * HOUR, NORMAL_SOURCES, seed=0))
    log.advance_time(20.0)
    assert not select_flags(log.flags, 3 * HOUR - 60)
    log.advance_time(150.0)
    assert [(incident.template, incident.count) for incident in log.incidents] == [("(all lines)", 0)]

    for hour in range(1, 49):
        log.advance_time(hour * HOUR)
    assert all(score >= 1 for second, score in log.scores.items() if second > 3 * HOUR + 120)
    assert len(log.events) <= 2
    assert "(all lines)" in get_status(log.stream).notes[0]

    log.engine.apply_command(log.stream, "accept")
    log.advance_time(49 * HOUR)
    assert not select_flags(log.flags, 51 * HOUR)


def test_downtime_is_not_a_silence():
    earlier, later = split_lines_at(BURST_LINES, 4800)
    log = LogHarness(earlier[:-500])
    log.engine.resume_aggregators(1000.0)
    log.advance_time(1020.0)
    log.add_lines(later[:300])
    assert log.scores
    assert not log.flags


def test_hourly_job_becomes_routine_and_hides_no_other_burst():
    job = [
        MessageSource("INFO", "archived shard {n}", 2.0, hour * HOUR, hour * HOUR + 120, follows_load=False)
        for hour in range(12)
    ]
    burst = MessageSource("WARN", "slow query took {n} ms", 0.6, 10.5 * HOUR, 10.5 * HOUR + 300)
    log = LogHarness(generate_lines(12 * HOUR, [*NORMAL_SOURCES, *job, burst], seed=0))
    assert get_templates(select_flags(log.incidents, 4 * HOUR)) == ["slow query took <*>"]


@pytest.mark.parametrize(("settings", "stays_flagged"), [({}, False), ({"accept_after": "never"}, True)])
def test_lasting_burst_is_accepted_unless_accept_after_is_never(settings, stays_flagged):
    lines = generate_lines(5 * HOUR, [*NORMAL_SOURCES, BURST._replace(end=np.inf)], seed=0)
    earlier, later = split_lines_at(lines, 4 * HOUR)
    log = LogHarness(earlier, **settings)
    assert (len(select_flags(log.flags, 4 * HOUR - 1000)) > 50) == stays_flagged

    log.engine.apply_command(log.stream, "accept")
    log.add_lines(later)
    assert len(select_flags(log.flags, 4 * HOUR)) < 5


@pytest.mark.parametrize("duration", [300, 7 * HOUR])
def test_incident_has_its_total_count_bucket_length_and_examples(duration):
    seconds = sorted([*range(50, 10 * HOUR, 100), *range(2 * HOUR, 2 * HOUR + duration)])
    lines = [f"{format_time(second)} WARN payment {second} failed" for second in seconds]
    log = LogHarness(lines, accept_after="never")
    closed = log.events[-1]
    (cause,) = closed.causes
    assert closed.event == "closed"
    assert (cause.total_count, cause.bucket_seconds) == (duration + duration // 100, 10)
    assert len(set(cause.examples)) == 3
    assert set(cause.examples) <= set(lines)


def test_new_error_during_a_burst_escalates_the_incident():
    burst = BURST._replace(end=2 * HOUR)
    error = MessageSource("ERROR", "ledger is corrupt", 5, burst.start + 600, burst.start + 660)
    log = LogHarness(generate_lines(2 * HOUR, [*NORMAL_SOURCES, burst._replace(rate=0.4), error], seed=0))
    opened, *escalations = log.events
    assert (opened.severity, opened.causes[0].field) == ("warning", "payment <*> failed")
    assert ("escalated", "critical", "ledger is corrupt") in [
        (event.event, event.severity, event.causes[0].field) for event in escalations
    ]


def test_restarts_change_no_verdict_or_incident():
    uninterrupted = LogHarness(BURST_LINES)
    restarted = LogHarness()
    for lines in batched(BURST_LINES, 400, strict=False):
        restarted.add_lines(lines)
        restarted.restart()
    assert uninterrupted.events
    assert (restarted.scores, restarted.events) == (uninterrupted.scores, uninterrupted.events)


def test_rows_and_lines_cannot_share_a_stream():
    log = LogHarness(BURST_LINES[:10])
    (rejection,) = log.engine.process(Block("app", None, np.ones((2, 5)))).rejections
    assert rejection.reason == "wrong_kind"
    log.engine.process(Block("pump", None, np.ones((2, 3))))
    (rejection,) = log.engine.process(LogLines("pump", ["one"])).rejections
    assert rejection.reason == "wrong_kind"

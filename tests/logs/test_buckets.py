"""LogAggregator: batching, saved state, the clock and the limits."""

import random
from itertools import pairwise

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.generated_logs import DAY, HOUR, NORMAL_SOURCES, START_TIME, MessageSource, generate_lines
from streamdet.logs import LogAggregator, LogState
from streamdet.logs.buckets import GAP_BUCKETS_PER_EVENT, INITIAL_GAP_BUCKETS, MAX_BLOCK_ROWS, MAX_GAP_BUCKETS
from streamdet.logs.templates import MAX_TEMPLATE_COUNT
from tests.logs.log_harness import format_time

FRAGMENTS = [
    *("2026-03-14 15:09:26", "Feb 30 25:61:61", "99/99/99 1:1:1", "9999999999", "1999999999999", "+99:99"),
    *("<999>1 ", "<27>1 - a b c d - ", "2026-03-14T15:09:26Z stdout P ", "2026-03-14T15:09:26Z stdout F "),
    *('{"msg":', '{"time":', '{"log":', '{"fields":', 'm value="', '"', "}", "[]", "1e99", "null", "a="),
    *(" ", "\t", "\x1b[0m", "ERROR", "\ud800", "٣"),
]


def concatenate_blocks(blocks):
    """Return a table with the times in column 0."""
    return np.concatenate([np.column_stack([block.times, block.rows]) for block in blocks])


def get_bucket_seconds(*event_seconds):
    log = LogAggregator("log")
    blocks = [*log.add_lines(f"{format_time(second)} INFO tick" for second in event_seconds), *log.finish()]
    assert log.input_count == len(event_seconds)
    assert max(len(block.rows) for block in blocks) <= MAX_BLOCK_ROWS
    return (concatenate_blocks(blocks)[:, 0] - START_TIME).tolist()


def generate_random_text(rng, word_count):
    return " ".join("".join(rng.choices("ghijklmnop", k=rng.randint(1, 2))) for _ in range(word_count))


@pytest.mark.parametrize("seed", range(4))
def test_rows_are_independent_of_batching_and_restores(seed):
    rng = random.Random(seed)
    faults = [
        MessageSource("ERROR", "disk {n} is full", 0.5, start=1200, end=1260),
        MessageSource("INFO", "sent to {name} ok", 1, start=900),
    ]
    lines = generate_lines(HOUR // 2, NORMAL_SOURCES + faults, seed)
    irregular_lines = [generate_random_text(rng, rng.randint(2, 5)) for _ in range(2500)]
    for line in irregular_lines + ["2031-01-01 00:00:00 far ahead"] * 5:
        lines.insert(rng.randrange(len(lines)), line)
    reference = LogAggregator("log", bucket_seconds=2)
    expected = concatenate_blocks([*reference.add_lines(lines), *reference.finish()])

    boundaries = rng.sample(range(len(lines)), 60)
    boundaries += [index + 1 for index, line in enumerate(lines) if "far ahead" in line]
    log = LogAggregator("log", bucket_seconds=2)
    blocks = []
    for start, end in pairwise([0, *sorted(boundaries), None]):
        blocks += log.add_lines(lines[start:end])
        state = msgspec.msgpack.decode(msgspec.msgpack.encode(log.export_state()), type=LogState)
        log = LogAggregator("log", bucket_seconds=2, state=state)

    assert expected[:, 1:].any()
    np.testing.assert_array_equal(concatenate_blocks([*blocks, *log.finish()]), expected)
    assert msgspec.msgpack.encode(log.export_state()) == msgspec.msgpack.encode(reference.export_state())


def test_late_line_counts_in_the_open_bucket():
    assert get_bucket_seconds(0, 25, 3, 31) == [0, 10, 20, 30]


def test_one_wrong_timestamp_does_not_move_the_clock():
    assert get_bucket_seconds(0, 10**8, 11) == [0, 10]


def test_many_late_lines_set_the_clock_back():
    assert get_bucket_seconds(5000, *[0] * 30, 10) == [5000, 0, 10]


def test_gap_in_a_busy_log_gives_at_most_a_day_of_rows():
    seconds = get_bucket_seconds(*[0] * 200, 10**8, 10**8 + 10)
    assert len(seconds) == MAX_GAP_BUCKETS + 2
    assert seconds[-2:] == [10**8, 10**8 + 10]


def test_rows_of_repeated_gaps_are_proportional_to_the_events():
    seconds = get_bucket_seconds(*range(0, 14 * DAY, DAY))
    assert len(seconds) <= INITIAL_GAP_BUCKETS + 14 * GAP_BUCKETS_PER_EVENT
    assert set(seconds) >= set(range(0, 14 * DAY, DAY))


def test_log_with_a_line_every_ten_minutes_gives_every_row():
    assert get_bucket_seconds(*range(0, DAY + 1, 600)) == list(range(0, DAY + 1, 10))


def test_lines_without_timestamps_use_their_arrival_time():
    log = LogAggregator("log")
    blocks = [*log.add_lines(["tick"], 1003.0), *log.add_lines(["tick"], 1021.0), *log.advance_time(1065.0)]
    assert concatenate_blocks(blocks)[:, 0].tolist() == [1000, 1010, 1020]


def test_bucket_is_a_hundred_events_without_any_time():
    log = LogAggregator("log")
    times = concatenate_blocks([*log.add_lines(["tick"] * 250), *log.finish()])[:, 0]
    np.testing.assert_equal(times, [np.nan] * 3)


def test_eviction_bounds_the_templates_and_keeps_frequent_ones():
    rng = random.Random(0)
    log = LogAggregator("log")
    list(log.add_lines(["the frequent message"] * 10))
    list(log.add_lines(generate_random_text(rng, 9) for _ in range(10 * MAX_TEMPLATE_COUNT)))
    assert log.template_count <= MAX_TEMPLATE_COUNT
    oldest = log.export_state().templates[0]
    assert (oldest.text, oldest.event_count) == ("the frequent message", 10)


@given(
    st.lists(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=4), max_size=8).map("".join), max_size=20)
)
def test_any_text_gives_finite_rows_and_a_state_that_can_be_saved(lines):
    log = LogAggregator("log", bucket_seconds=10**6)
    blocks = list(log.add_lines(line.encode(errors="replace").decode() for line in lines))
    log = LogAggregator("log", bucket_seconds=10**6, state=log.export_state())
    assert all(np.isfinite(block.rows).all() for block in [*blocks, *log.finish()])
    assert log.input_count <= len(lines)

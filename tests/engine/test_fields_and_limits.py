from random import Random

import numpy as np
import pytest

from streamdet.engine.registry import WIDTH_MISMATCHES_BEFORE_RESET
from streamdet.ingest.decoder import MessageDecoder
from tests.engine.harness import EngineHarness, generate_normal_rows
from tests.mutations import generate_mutated_message

ABC = ("a", "b", "c")


def test_fields_are_matched_by_name_and_an_absent_one_is_missing():
    plain, shuffled, rows = EngineHarness(), EngineHarness(), generate_normal_rows(700)
    rows[650:, 1] = np.nan
    plain.feed_rows("s", rows, ABC)
    shuffled.feed_rows("s", rows[:600], ABC)
    shuffled.feed_rows("s", rows[600:650, ::-1].copy(), ABC[::-1])
    for row in rows[650:]:
        shuffled.engine.add_row(("s", ("c", "a"), row[[2, 0]].tobytes(), np.nan, None))
    shuffled.drain_backlog()
    assert shuffled.verdicts == plain.verdicts


def test_new_field_is_added_without_a_new_warm_up():
    harness = EngineHarness()
    harness.feed_rows("s", generate_normal_rows(600), ABC)
    assert harness.feed_rows("s", generate_normal_rows(10, 4), (*ABC, "d")).fields == (*ABC, "d")
    assert np.isfinite(harness.get_scores("s")[600:]).all()


def test_unnamed_values_of_another_width_are_rejected_until_they_persist():
    harness = EngineHarness()
    stream = harness.feed_rows("s", generate_normal_rows(600))
    for _ in range(WIDTH_MISMATCHES_BEFORE_RESET - 1):
        harness.feed_rows("s", generate_normal_rows(1, 5))
    assert (len(stream.fields), harness.get_rejection_counts()) == (
        3,
        {"wrong_width": WIDTH_MISMATCHES_BEFORE_RESET - 1},
    )
    assert len(harness.feed_rows("s", generate_normal_rows(1, 5)).fields) == 5


@pytest.mark.parametrize(
    ("limits", "name", "fields", "reason"),
    [
        ({"streams": 1}, "second", ABC, "too_many_streams"),
        ({"fields": 3}, "second", (*ABC, "d"), "too_many_fields"),
        ({"fields": 3}, "first", ("d",), "too_many_fields"),
        ({"name_length": 5}, "second", ABC, "bad_name"),
        ({"name_length": 5}, "first", ("longer",), "bad_name"),
        ({}, "", ABC, "bad_name"),
        ({}, "\ud800", ABC, "bad_name"),
        ({"memory_mb": 1}, "second", tuple(map(str, range(200))), "memory"),
        ({"memory_mb": 1}, "first", tuple(map(str, range(200))), "memory"),
    ],
)
def test_rows_past_a_limit_are_counted_and_have_no_other_effect(limits, name, fields, reason):
    harness = EngineHarness(limits=limits)
    harness.feed_rows("first", generate_normal_rows(5), ABC)
    harness.feed_rows(name, generate_normal_rows(7, len(fields)), fields)
    assert harness.feed_rows("first", generate_normal_rows(5), ABC).fields == ABC
    assert harness.get_rejection_counts() == {reason: 7}
    assert {name: len(verdicts) for name, verdicts in harness.verdicts.items()} == {"first": 10}


def test_removed_stream_releases_its_memory():
    harness = EngineHarness()
    harness.engine.registry.remove_stream(harness.feed_rows("s", generate_normal_rows(5)))
    assert harness.engine.registry.bytes == 0


def test_gaps_in_seq_are_counted_but_a_producer_restart_is_not():
    harness = EngineHarness()
    for seq in (100, 110, 125, 0, 10):
        harness.feed_rows("s", generate_normal_rows(10), seq=seq)
    assert harness.engine.lost_rows == 5


def test_mutated_messages_do_not_affect_another_stream():
    alone, beside, random = EngineHarness(), EngineHarness(defers_fits=True), Random(1)
    alone.feed_rows("healthy", generate_normal_rows(1000))
    for rows in np.split(generate_normal_rows(1000), 100):
        for _ in range(100):
            MessageDecoder().decode([generate_mutated_message(random)], beside.engine)
        beside.feed_rows("healthy", rows)
    assert beside.verdicts["healthy"] == alone.verdicts["healthy"]
    assert len(beside.get_rejection_counts()) >= 6

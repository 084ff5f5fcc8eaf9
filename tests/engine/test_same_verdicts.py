from functools import cache

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from streamdet import Detector
from streamdet.records import Block
from tests.engine.harness import EngineHarness, generate_faulty_rows, generate_normal_rows

COUNT, WIDENS_AT = 2400, 900
TIMES = 1.7e9 + np.arange(COUNT, dtype=float)
SETTINGS = {
    "detector": {"window": 512, "warmup": 100, "accept_after": 200},
    "stream": [{"match": "classic", "method": "classic"}],
}
ROWS = {
    "passing": generate_faulty_rows(COUNT, 700, 780),
    "lasting": generate_faulty_rows(COUNT, 1200, COUNT, seed=1),
    "gappy": np.where(
        generate_normal_rows(COUNT, seed=2) > 1.3, np.nan, generate_faulty_rows(COUNT, 1500, 1560, seed=3)
    ),
    "classic": generate_faulty_rows(COUNT, 300, 340, seed=4),
    "widening": generate_normal_rows(COUNT, seed=5),
    "worsening": generate_faulty_rows(COUNT, 1000, 1150, seed=6),
}
ROWS["worsening"][1080:1150] += 100


def create_blocks(name, first, end):
    narrow = min(max(first, WIDENS_AT), end) if name == "widening" else first
    yield Block(name, ("a", "b"), ROWS[name][first:narrow, :2].copy(), TIMES[first:narrow])
    yield Block(name, ("a", "b", "c"), ROWS[name][narrow:end], TIMES[narrow:end])


@cache
def run_without_restart():
    harness = EngineHarness(**SETTINGS)
    for name in ROWS:
        for block in create_blocks(name, 0, COUNT):
            harness.engine.add_block(block)
    harness.drain_backlog()
    return harness


def test_reference_run_has_incidents_and_matches_detector():
    events = {
        incident.event for incidents in run_without_restart().incidents.values() for incident in incidents
    }
    assert events == {"opened", "escalated", "closed", "accepted"}
    expected = Detector(**SETTINGS["detector"]).process(ROWS["lasting"], TIMES).score
    np.testing.assert_array_equal(run_without_restart().get_scores("lasting"), expected)


@settings(max_examples=25)
@given(
    cuts=st.sets(st.integers(1, COUNT - 1), min_size=1, max_size=4),
    defers_fits=st.booleans(),
    seed=st.integers(0),
)
def test_restarts_late_fits_and_interleaving_change_no_verdict(cuts, defers_fits, seed):
    harness, random, first = EngineHarness(defers_fits, **SETTINGS), np.random.default_rng(seed), 0
    for cut in [*sorted(cuts), COUNT]:
        while first < cut:
            end, as_rows = min(first + random.choice([1, 7, 60, 400]), cut), random.random() < 0.3
            for block in (
                block
                for name in random.permutation(list(ROWS))
                for block in create_blocks(str(name), first, end)
            ):
                if as_rows:
                    for row, time in zip(block.rows, block.times, strict=True):
                        harness.engine.add_row((block.stream, block.fields, row.tobytes(), time, None))
                else:
                    harness.engine.add_block(block)
                if harness.executor.tasks and random.random() < 0.4:
                    harness.finish_fit()
            first = end
        harness.restart()
    harness.drain_backlog()
    assert harness.verdicts == run_without_restart().verdicts
    assert harness.incidents == run_without_restart().incidents


def test_verdicts_passed_on_early_are_those_returned_and_precede_the_incident():
    harness = EngineHarness(defers_fits=True, **SETTINGS)
    engine = harness.engine
    scores = []
    events = []
    opened_counts_by_row = {}

    def record_verdicts(batch):
        scores.extend(batch.score)
        opened_count = engine.streams["worsening"].incidents.opened_count
        opened_counts_by_row.update(dict.fromkeys(batch.row.tolist(), opened_count))

    for first in range(0, COUNT, 6):
        for block in create_blocks("worsening", first, first + 6):
            engine.add_block(block)
        while harness.executor.tasks:
            harness.executor.tasks.pop()()
        events += [event.incident for event in engine.flush(on_verdicts=record_verdicts).incident_events]

    np.testing.assert_array_equal(scores, run_without_restart().get_scores("worsening"))
    assert events == run_without_restart().incidents["worsening"]
    assert opened_counts_by_row[events[0].row] == 0


def test_late_fit_delays_only_its_own_stream():
    harness = EngineHarness(defers_fits=True)
    harness.engine.add_block(Block("held", None, generate_normal_rows(1000)))
    harness.engine.add_block(Block("free", None, generate_normal_rows(50)))
    harness.flush()
    assert len(harness.verdicts["free"]) == 50
    assert harness.engine.backlog_rows == 1000 - len(harness.verdicts["held"]) > 0
    harness.drain_backlog()
    assert (len(harness.verdicts["held"]), harness.engine.backlog_bytes) == (1000, 0)

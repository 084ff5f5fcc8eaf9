from itertools import count

import numpy as np
import pytest

from streamdet.engine.pipeline import MAX_NARROW_FIELDS
from streamdet.records import Block
from tests.engine.harness import EngineHarness, generate_normal_rows

WIDE_FIELD_COUNT = MAX_NARROW_FIELDS + 2


def create_clock(step_seconds=0.004):
    """Return a clock that advances each time it is read."""
    return count(step=step_seconds).__next__


def count_rows(output, name):
    return sum(
        row_count
        for batch in output.verdicts
        for stream, row_count in zip(batch.streams, batch.row_counts, strict=True)
        if stream == name
    )


@pytest.mark.parametrize("shape", [(300, WIDE_FIELD_COUNT), (200_000, 3)])
def test_expensive_block_is_sliced_and_delays_no_other_stream(shape):
    harness = EngineHarness(clock=create_clock())
    engine = harness.engine
    engine.add_block(Block("expensive", None, generate_normal_rows(*shape)))
    scored_counts = []
    while engine.backlog_rows:
        assert engine.has_runnable_streams and engine.backlog_stream_count == 1
        assert engine.backlog_seconds > 0
        output = engine.process(Block("neighbour", None, generate_normal_rows(1)))
        assert count_rows(output, "neighbour") == 1
        scored_counts.append(count_rows(output, "expensive"))
    assert sum(scored_counts) == shape[0] and max(scored_counts) < shape[0] / 4
    assert (engine.backlog_bytes, engine.backlog_stream_count, engine.backlog_seconds) == (0, 0, 0)


def test_backlogs_are_scored_round_robin():
    harness = EngineHarness(clock=create_clock())
    for name in "abc":
        harness.engine.add_block(Block(name, None, generate_normal_rows(300, WIDE_FIELD_COUNT)))
    outputs = [harness.flush() for _ in range(9)]
    assert len({sum(count_rows(output, name) for output in outputs) for name in "abc"}) == 1


@pytest.mark.parametrize("seed", range(3))
def test_time_slices_change_no_verdict(seed):
    random = np.random.default_rng(seed)
    names = tuple(f"k{index}" for index in range(WIDE_FIELD_COUNT + 10))
    # The stream starts narrow, and becomes wide as keys appear.
    blocks = [
        Block("s", names[:width], generate_normal_rows(random.integers(1, 60), width, seed=width))
        for width in range(MAX_NARROW_FIELDS - 3, len(names))
    ]
    settings = {"detector": {"warmup": 200}}
    unsliced = EngineHarness(**settings)
    sliced = EngineHarness(defers_fits=True, clock=create_clock(), **settings)
    for block in blocks:
        unsliced.engine.add_block(block)
        sliced.engine.add_block(block)
        if random.random() < 0.3:
            sliced.restart()
    sliced.drain_backlog()
    assert sliced.verdicts == unsliced.verdicts


def test_wrong_width_is_rejected_on_arrival_while_rows_wait_for_a_fit():
    harness = EngineHarness(defers_fits=True)
    harness.engine.process(Block("s", None, generate_normal_rows(1000)))
    output = harness.engine.process(Block("s", None, generate_normal_rows(7, field_count=5)))
    assert harness.engine.backlog_rows
    assert [(rejection.reason, rejection.row_count) for rejection in output.rejections] == [
        ("wrong_width", 7)
    ]

import time

import numpy as np
import pytest

from streamdet.engine.pipeline import MAX_NARROW_FIELDS
from streamdet.records import RowBatch
from tests.engine.harness import EngineHarness, generate_normal_rows

ROW_COUNT = 4000
FIELDS = ("a", "b", "c")
SETTINGS = {
    "detector": {"window": 512, "warmup": 100},
    "stream": [{"match": "s0", "method": "classic"}, {"match": "s1", "interval": "10s"}],
}


def generate_interleaved_rows(random, stream_count):
    """Return a batch with a fault in every stream, whose `seqs` skip ahead and restart at times."""
    stream_indices = random.integers(stream_count, size=ROW_COUNT)
    rows = generate_normal_rows(ROW_COUNT)
    rows[3000:3400, 1] += 20
    seqs = np.zeros(ROW_COUNT, int)
    for index in range(stream_count):
        steps = random.choice([1, 5, -3], size=np.sum(stream_indices == index), p=[0.96, 0.02, 0.02])
        seqs[stream_indices == index] = 100 + steps.cumsum()
    names = [f"s{index}" for index in stream_indices]
    return RowBatch(names, FIELDS, rows, 1.7e9 + np.arange(ROW_COUNT), seqs.tolist())


def add_single_row(engine, batch, index):
    values = batch.rows[index].tobytes()
    engine.add_row((batch.streams[index], batch.fields, values, batch.times[index], batch.seqs[index]))


@pytest.mark.parametrize("stream_count", [4, 300])
@pytest.mark.parametrize("seed", range(3))
def test_batches_give_the_results_of_single_rows_across_late_fits_and_restarts(seed, stream_count):
    random = np.random.default_rng(seed)
    rows = generate_interleaved_rows(random, stream_count)
    expected = EngineHarness(**SETTINGS)
    for index in range(ROW_COUNT):
        add_single_row(expected.engine, rows, index)

    harness = EngineHarness(defers_fits=True, **SETTINGS)
    lost_row_count = 0
    start = 0
    while start < ROW_COUNT:
        part = slice(start, start + random.choice([1, 20, 500]))
        start = part.stop
        batch = RowBatch(rows.streams[part], FIELDS, rows.rows[part], rows.times[part], rows.seqs[part])
        for index in harness.engine.add_row_batch(batch):
            add_single_row(harness.engine, batch, index)
        if harness.executor.tasks and random.random() < 0.5:
            harness.finish_fit()
        if stream_count < 10 and random.random() < 0.2:
            lost_row_count += harness.engine.lost_rows
            harness.restart()
    harness.drain_backlog()

    assert harness.verdicts == expected.verdicts
    assert harness.incidents == expected.incidents
    assert lost_row_count + harness.engine.lost_rows == expected.engine.lost_rows > 0
    assert harness.engine.backlog_bytes == 0


@pytest.mark.parametrize("clock", [None, time.monotonic])
def test_batches_of_wide_rows_give_the_results_of_blocks(clock):
    rows = generate_normal_rows(1200, field_count=MAX_NARROW_FIELDS + 1)
    expected = EngineHarness()
    harness = EngineHarness(clock=clock)
    for offset, name in enumerate("ab"):
        expected.feed_rows(name, rows[offset::2])
        harness.feed_rows(name, rows[offset : offset + 1])
    for part in np.array_split(rows[2:].reshape(-1, 2, rows.shape[1]), 7):
        names = ["a", "b"] * len(part)
        batch = RowBatch(names, None, np.concatenate(part), np.full(len(names), np.nan), None)
        assert harness.engine.add_row_batch(batch) == []
        assert bool(harness.engine.backlog_rows) == bool(clock)
        harness.flush()
    while harness.engine.has_runnable_streams:
        harness.flush()
    assert harness.verdicts == expected.verdicts

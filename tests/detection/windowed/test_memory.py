import gc
import tracemalloc

import numpy as np
import pytest

from streamdet.config.schema import Settings
from streamdet.dashboard import score_history
from streamdet.engine.engine import Engine
from streamdet.records import Block
from tests.detection.streams import generate_normal_rows

STREAM_COUNT = 8
ROW_COUNT = 4500


def measure_stream_bytes(rows, times):
    """Return the bytes that a stream and its score history hold, and those counted against the limit."""
    engine = Engine(Settings())
    scores = score_history.ScoreHistory()

    def add_stream(name):
        for batch in engine.process(Block(name, None, rows, times)).verdicts:
            scores.add_verdicts(batch)
        engine.registry.update_memory_usage(engine.streams[name])

    add_stream("fills the caches")
    gc.collect()
    tracemalloc.start()
    try:
        for index in range(STREAM_COUNT):
            add_stream(f"s{index}")
        gc.collect()
        held_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    return held_bytes / STREAM_COUNT, engine.registry.bytes / len(engine.streams)


@pytest.mark.parametrize(
    ("field_count", "row_count", "unit", "interval_seconds"),
    [
        (1, ROW_COUNT, 1, None),
        (16, ROW_COUNT, 1, None),
        (16, 100, 1, None),
        (16, ROW_COUNT, 1e80, None),
        (4, ROW_COUNT, 1, 60),
    ],
)
def test_counted_memory_matches_what_is_held(field_count, row_count, unit, interval_seconds, monkeypatch):
    monkeypatch.setattr(score_history, "HIGH_RESOLUTION_STREAM_COUNT", 0)
    times = interval_seconds and interval_seconds * np.arange(row_count, dtype=float)
    held_bytes, counted_bytes = measure_stream_bytes(
        unit * generate_normal_rows(row_count, field_count), times
    )
    assert counted_bytes == pytest.approx(held_bytes, rel=0.1, abs=6000)

import pytest

from streamdet.daemon.backpressure import MAX_SOURCE_EXCESS_BYTES, MAX_TOTAL_EXCESS_BYTES, Backpressure
from streamdet.records import Block
from tests.engine.harness import EngineHarness, generate_normal_rows

ROW_BYTES = 3 * 8
LARGE_ROWS = generate_normal_rows(2 * MAX_SOURCE_EXCESS_BYTES // ROW_BYTES)


@pytest.fixture
def harness():
    return EngineHarness(defers_fits=True)


def send_rows(harness, backpressure, source, rows):
    """Return whether the source was admitted. Each source has a stream of its own."""
    if not backpressure.admits(source):
        return False
    with backpressure.attribute_growth(source):
        harness.engine.process(Block(source, None, rows))
    return True


def test_only_the_source_that_fills_the_backlog_is_paused(harness):
    backpressure = Backpressure(harness.engine)
    while send_rows(harness, backpressure, "flood", LARGE_ROWS):
        pass
    assert harness.engine.is_backlog_full
    assert all(send_rows(harness, backpressure, "healthy", generate_normal_rows(10)) for _ in range(60))
    while harness.engine.is_backlog_full:
        harness.executor.tasks.pop(0)()
        harness.engine.flush()
    assert backpressure.admits("flood")


def test_many_sources_cannot_grow_a_full_backlog_without_bound(harness):
    backpressure = Backpressure(harness.engine)
    while send_rows(harness, backpressure, "flood", LARGE_ROWS):
        pass
    full_bytes = harness.engine.backlog_bytes
    for index in range(100):
        send_rows(harness, backpressure, f"source-{index}", LARGE_ROWS)
    assert harness.engine.backlog_bytes - full_bytes < MAX_TOTAL_EXCESS_BYTES + LARGE_ROWS.nbytes

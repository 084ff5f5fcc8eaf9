"""`python -m tests.storage.test_mutated_snapshots COUNT` tries more mutations than the test does."""

import faulthandler
import sys
import warnings
from pathlib import Path
from random import Random

import msgspec
import numpy as np
import pytest

from streamdet.engine.status import get_status
from streamdet.engine.status_table import StatusTable
from streamdet.records import LogLines
from streamdet.storage.envelope import DamagedSnapshotError
from streamdet.storage.snapshot import decode_snapshot
from tests.engine.harness import EngineHarness, encode_stream, generate_faulty_rows
from tests.snapshot_mutations import mutate_snapshot

START_TIME = 1.8e9


class DaemonHarness(EngineHarness):
    """Like the daemon, it drops a stream that raises an exception."""

    context_rows = 10
    isolate_failures = True

    def flush(self):
        super().flush()
        self.engine.remove_failed_streams()


def load_snapshots():
    """Return each format 1 fixture, and its conversion to the current format."""
    fixtures = [path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.snapshot"))]
    return fixtures + [encode_stream(decode_snapshot(data)) for data in fixtures]


def exercise_stream(stream):
    """Do to a restored stream what a daemon does."""
    harness = DaemonHarness(detector=msgspec.to_builtins(stream.settings), limits={"memory_mb": 10**6})
    engine = harness.engine
    engine.now = START_TIME
    engine.add_stream(stream)
    get_status(stream)
    for step in range(2):
        if engine.advance_time(stream, 1.0 + step, START_TIME):
            return
    if stream.log:
        engine.process(LogLines(stream.name, [f"{START_TIME + 7 * step} job failed" for step in range(100)]))
    else:
        fields = stream.aggregator.fields if stream.aggregator else stream.fields
        rows = np.resize(generate_faulty_rows(600, 100, 200), (600, max(len(fields), 1)))
        harness.feed_rows(stream.name, rows, fields or None, START_TIME + np.arange(600) / 8)
    harness.flush()
    StatusTable(engine.streams.values())
    for survivor in list(engine.streams.values()):
        get_status(survivor)
        encode_stream(survivor)
        engine.apply_command(survivor, "accept")


def run_mutations(seeds, report=lambda description: None):
    """Return how many mutated snapshots were reported as damaged."""
    snapshots = load_snapshots()
    damaged_count = 0
    for seed in seeds:
        data, description = mutate_snapshot(snapshots[seed % len(snapshots)], Random(seed))
        report(f"seed {seed}: {description}")
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            try:
                stream = decode_snapshot(data)
            except DamagedSnapshotError:
                damaged_count += 1
            else:
                exercise_stream(stream)
    return damaged_count


def test_mutated_snapshot_is_reported_as_damaged_or_crashes_nothing():
    assert 30 < run_mutations(range(150), report=print) < 135


def test_interval_count_that_would_overflow_is_reported_as_damaged():
    harness = EngineHarness(detector={"interval": "1s"})
    harness.feed_rows("s", generate_faulty_rows(5, 0, 0), None, START_TIME + np.arange(5))
    stream = harness.engine.streams["s"]
    stream.aggregator.input_count = 2**64 - 1
    with pytest.raises(DamagedSnapshotError, match="input_count"):
        decode_snapshot(encode_stream(stream))


if __name__ == "__main__":
    faulthandler.enable()
    print(run_mutations(range(int(sys.argv[1])), report=print), "snapshots were reported as damaged")

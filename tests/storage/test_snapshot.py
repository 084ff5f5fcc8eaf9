import numpy as np
import pytest

from streamdet.records import Block
from streamdet.storage.envelope import DamagedSnapshotError, NewerSnapshotError, wrap_body
from streamdet.storage.format_2 import FORMAT_NUMBER
from streamdet.storage.snapshot import decode_snapshot
from tests.engine.harness import EngineHarness, encode_stream, generate_faulty_rows, generate_normal_rows


def test_truncation_or_a_flipped_bit_is_reported_as_damage():
    data = encode_stream(EngineHarness().feed_rows("s", generate_normal_rows(600)))
    for index in [*range(24), *range(24, len(data), 997)]:
        for damaged in (data[:index], data[:index] + bytes([data[index] ^ 1]) + data[index + 1 :]):
            with pytest.raises(DamagedSnapshotError):
                decode_snapshot(damaged)


def test_newer_format_is_not_reported_as_damage():
    with pytest.raises(NewerSnapshotError):
        decode_snapshot(wrap_body(FORMAT_NUMBER + 1, b""))


def test_snapshot_runs_no_fit_and_includes_deferred_rows():
    rows = generate_faulty_rows(1500, 1200, 1250)
    unbroken = EngineHarness()
    unbroken.feed_rows("s", rows)
    harness = EngineHarness(defers_fits=True)
    harness.engine.add_block(Block("s", None, rows))
    harness.restart()
    assert len(harness.verdicts["s"]) < 1200 and len(harness.executor.tasks) == 1
    harness.drain_backlog()
    assert (harness.verdicts, harness.incidents) == (unbroken.verdicts, unbroken.incidents)


@pytest.mark.parametrize(
    "change",
    [{"window": 256}, {"window": 9000}, {"method": "classic"}, {"false_alarm_rate": 1e-4}, {"seed": 3}],
)
def test_changed_settings_keep_the_history(change):
    harness, rows = EngineHarness(), generate_faulty_rows(3000, 2900, 2920)
    harness.feed_rows("s", rows[:2000])
    harness.restart(detector=change)
    settings = harness.feed_rows("s", rows[2000:]).settings
    scores = harness.get_scores("s")
    assert all(getattr(settings, key) == value for key, value in change.items())
    assert np.isfinite(scores[2000:]).all()
    assert (scores[2000:2900] >= 1).mean() < 0.03 < 0.9 < (scores[2900:2920] >= 1).mean()

"""`active_when`, and gaps in time."""

import numpy as np
import pytest

from streamdet import Detector
from streamdet.engine.status import get_status
from tests.engine.harness import EngineHarness, generate_normal_rows

RUNNING = {"field": "f1", "above": 50}


def generate_shift_rows(days):
    """600 rows on, then 2,000 off."""
    rows = generate_normal_rows(2600 * days)
    on = np.arange(len(rows)) % 2600 < 600
    return np.where(on[:, None], rows + 100, 0.0), on


@pytest.mark.parametrize(("settle", "rows_lost"), [(0, 0), (25, 25), ("2m", 12)])
def test_rows_are_not_scored_while_off_or_settling(settle, rows_lost):
    rows, on = generate_shift_rows(3)
    rows[5200 : 5200 + rows_lost, 1] = 0
    rows[4000:4100, 0] = np.nan
    verdicts = Detector(active_when=RUNNING | {"settle": settle}).process(rows, 10.0 * np.arange(len(rows)))
    scored = on & (np.arange(len(rows)) % 2600 >= rows_lost)
    assert (np.isfinite(verdicts.score) == scored)[600:].all() and not verdicts.events


def test_rows_that_were_off_are_not_learnt():
    rows, _ = generate_shift_rows(4)
    rows[8000:8050, 1] = 0
    assert Detector(active_when=RUNNING).process(rows).flag[8000:8050].all()


def test_inactive_period_neither_closes_nor_accepts_an_incident():
    rows, _ = generate_shift_rows(4)
    rows[5600:8100, 1] += 9
    events = Detector(active_when=RUNNING).process(rows).events
    assert [(event.event, event.row // 2600) for event in events] == [("opened", 2), ("closed", 3)]


def test_status_says_off_also_after_a_restart_and_names_a_field_that_is_absent():
    harness = EngineHarness(detector={"active_when": RUNNING})
    harness.feed_rows("pump", generate_shift_rows(1)[0]).counters.idle_seconds = 1e5
    harness.feed_rows("oven", generate_normal_rows(5, 1), ("heat",))
    harness.restart()
    pump, oven = map(get_status, harness.engine.streams.values())
    assert (pump.state, len(pump.notes)) == ("off", 1) and "'f1'" in oven.notes[-1]


@pytest.mark.parametrize("seed", range(3))
def test_drift_during_a_gap_is_not_a_spike(seed):
    walk, times = generate_normal_rows(20_000, seed=seed).cumsum(axis=0), np.arange(20_000.0)
    kept = np.r_[:3000, 10_000:10_020]
    assert Detector().process(walk[kept]).flag[3000]
    verdicts = Detector().process(walk[kept], times[kept])
    assert {verdicts.channel(index) for index in range(3000, len(kept))} <= {None, "level"}

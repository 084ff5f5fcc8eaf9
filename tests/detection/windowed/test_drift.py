import numpy as np
import pytest

from benchmarks.generated_systems import generate_service
from streamdet import Detector
from tests.detection.streams import generate_normal_rows


def compute_drift(rows, times=None):
    detector = Detector()
    detector.process(rows, times)
    return detector.drift


def test_slow_wear_shows_as_drift():
    wear = np.r_[np.zeros(10_000), np.linspace(0, 8, 70_000)]
    rows = generate_normal_rows(len(wear))
    assert compute_drift(rows) < 0.5
    rows[:, 0] += wear
    assert compute_drift(rows) > 3  # The window averages over most of the wear.


@pytest.mark.parametrize("start_day", [0, 15])
def test_memory_leak_shows_as_drift(start_day):
    rows, times = generate_service(seed=0, day_count=60)
    days = (times - times[0]) / 86_400
    memory = 500 + 5 * generate_normal_rows(len(rows), field_count=1, seed=1)[:, 0]
    assert compute_drift(np.c_[rows, memory], times) < 1
    assert compute_drift(np.c_[rows, memory + 3 * (days - start_day).clip(min=0)], times) > 3


def test_ended_fault_leaves_no_drift():
    rows = generate_normal_rows(12_000)
    rows[8000:8900, 0] += 1000
    assert compute_drift(rows) < 0.5


def test_random_walks_show_no_drift():
    drifts = []
    for seed in range(10):
        rows = generate_normal_rows(20_000, field_count=2, seed=seed)
        rows[:, 0] = rows[:, 0].cumsum()
        drifts.append(compute_drift(rows))
    assert np.mean(np.array(drifts) < 1) >= 0.8

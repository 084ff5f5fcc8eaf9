import numpy as np
import pytest

from streamdet.detection.adaptive.day_store import DayStore
from streamdet.detection.seasonal_baseline import HISTORY_DAYS

BUCKET_COUNT = 144


def generate_day(seed=0):
    """The fields are a tiny cycle, a cycle far from 0, a constant, and one without values."""
    random = np.random.default_rng(seed)
    cycle = np.sin(np.linspace(0, 2 * np.pi, BUCKET_COUNT)) + random.normal(0, 0.1, BUCKET_COUNT)
    means = np.outer(cycle, [1e-20, 1, 0, np.nan]) + np.array([0, 1000, 3.3, 0])
    half_ranges = np.outer(random.random(BUCKET_COUNT), [1e-20, 1, 0, np.nan])
    buckets = np.stack([means, half_ranges], axis=1).astype(np.float32)
    buckets[:10] = np.nan
    return buckets


def create_store(buckets_by_day):
    store = DayStore()
    store.allocate(BUCKET_COUNT, field_count=4)
    for day, buckets in buckets_by_day.items():
        store.select_day(day)
        store.write_current_day(buckets)
    return store


@pytest.mark.parametrize("outlier", [1e4, 9.9e37])
def test_day_keeps_its_detail_beside_an_outlier(outlier):
    buckets = generate_day()
    buckets[50, 0, 1] = outlier
    _, (stored,) = create_store({7: buckets}).read_days()
    for field, amplitude in enumerate([1e-20, 1, 0, 0]):
        np.testing.assert_allclose(stored[11:50, :, field], buckets[11:50, :, field], 0, 1e-3 * amplitude)
    np.testing.assert_array_equal(np.isnan(stored), np.isnan(buckets))


def test_ordinary_days_take_half_their_size():
    days = {day: generate_day(seed=day) for day in range(HISTORY_DAYS)}
    assert create_store(days).nbytes < 0.55 * sum(buckets.nbytes for buckets in days.values())


def test_new_day_replaces_the_least_recently_selected():
    store = create_store({day: generate_day(seed=day) for day in range(HISTORY_DAYS)})
    np.testing.assert_allclose(store.select_day(0), generate_day(seed=0), atol=1e-3)
    assert np.isnan(store.select_day(1000)).all()
    days, _ = store.read_days()
    assert days == [1000, 0, *range(HISTORY_DAYS - 1, 1, -1)]

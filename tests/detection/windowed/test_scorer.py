"""Verdicts do not depend on batching, restarts, units or previews, and any numbers can be scored."""

from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import generated
from benchmarks.generated_systems import generate_service, get_service_rows
from streamdet import Detector
from tests.detection.streams import generate_normal_rows

both_methods = pytest.mark.parametrize("method", ["adaptive", "classic"])


def generate_eventful_service():
    """Return 30 days with a clock change, a seasonal fault, a new nightly job and a lasting change."""
    start_time = datetime(2026, 3, 16, tzinfo=UTC).timestamp()
    rows, times = generate_service(0, 30, weekend_factor=0.5, timezone="Europe/Berlin", start_time=start_time)
    rows[get_service_rows(9, 13, 15)] = rows[get_service_rows(9, 3, 5)]
    for day in range(16, 30):
        rows[get_service_rows(day, 22, 22.5), 3] += 200
    rows[get_service_rows(23, 0, 24).start :, 2] += 30
    rows[::37, 1] = np.nan
    return rows, times


def assert_same_verdicts(parts, whole):
    for name in ("score", "distance", "flag", "incident", "expected"):
        np.testing.assert_array_equal(
            np.concatenate([getattr(part, name) for part in parts]), getattr(whole, name), err_msg=name
        )
    assert [event for part in parts for event in part.events] == whole.events


@both_methods
@settings(max_examples=12)
@given(seed=st.integers(0, 1000), boundaries=st.lists(st.integers(1, 4999), max_size=12, unique=True))
def test_verdicts_are_independent_of_batching(method, seed, boundaries):
    generate = generated.HEALTHY_GENERATORS[seed % len(generated.HEALTHY_GENERATORS)]
    rows = generate(np.random.default_rng(seed), 5000)
    rows = generated.inject_fault(rows, "shift of 5σ", start=2000, length=seed * 2)
    detector = Detector(method, window=512)
    parts = [detector.process(batch) for batch in np.split(rows, sorted(boundaries))]
    assert_same_verdicts(parts, Detector(method, window=512).process(rows))


@pytest.mark.parametrize("timezone", [None, "Europe/Berlin"])
@pytest.mark.parametrize("interruption", ["batch", "restart", "preview"])
def test_seasonal_verdicts_are_independent_of_interruptions(interruption, timezone, tmp_path):
    rows, times = generate_eventful_service()
    whole = Detector(timezone=timezone).process(rows, times)
    assert "accepted" in {event.event for event in whole.events}
    random_rows = np.random.default_rng(0).integers(1, len(rows), 30).tolist()
    midnight_rows = [288 * 3, 288 * 3 + 1, 288 * 14]
    boundaries = sorted(
        {*random_rows, *midnight_rows, *(event.row + 1 for event in whole.events)} - {len(rows)}
    )
    detector = Detector(timezone=timezone)
    parts = []
    for indices in np.split(np.arange(len(rows)), boundaries):
        parts.append(detector.process(rows[indices], times[indices]))
        if interruption == "restart":
            detector.save(tmp_path / "detector")
            detector = Detector.load(tmp_path / "detector")
        elif interruption == "preview":
            detector.process(3 * rows[indices], times[indices] + 86_400, learn=False)
    assert_same_verdicts(parts, whole)


@both_methods
@pytest.mark.parametrize("generate", [*generated.HEALTHY_GENERATORS, generated.generate_many_switches])
def test_verdicts_are_independent_of_units(method, generate):
    rows = generated.inject_fault(generate(np.random.default_rng(0), 4200), "shift of 5σ", 4000, 100)
    exponents = np.resize([30, 0, -17, 5], rows.shape[1])
    verdicts = Detector(method).process(rows)
    np.testing.assert_array_equal(Detector(method).process(rows * 2.0**exponents).score, verdicts.score)
    if method == "adaptive":
        assert (Detector().process(rows * 10.0 ** (exponents // 3)).flag != verdicts.flag).mean() < 0.002


@pytest.mark.parametrize(("factor", "offset"), [([1e9, 1e-6, 3.6, 1], 0), (1, [1e9, -273.15, 1e6, 0])])
def test_seasonal_verdicts_are_independent_of_units(factor, offset):
    rows, times = generate_eventful_service()
    flags = Detector().process(rows, times).flag
    assert (Detector().process(rows * factor + offset, times).flag != flags).mean() < 0.002


@both_methods
@settings(max_examples=15)
@given(seed=st.integers(0, 10_000))
def test_any_numbers_have_finite_scores_and_flags_have_causes(method, seed):
    random = np.random.default_rng(seed)
    choices = np.array([0, 1, -1, 1e-300, 1e300, -1e38, np.nan, np.inf, 3.7])
    probabilities = random.dirichlet(np.full(len(choices), 0.3), (4, 3))
    phases = [[random.choice(choices, 300, p=weights) for weights in phase] for phase in probabilities]
    rows = np.hstack(phases).T
    times = 1.7e9 + 1800 * np.arange(len(rows)) if seed % 2 else None
    verdicts = Detector(method, warmup=100, window=256, accept_after=100).process(rows, times)
    is_scored = np.isfinite(rows).any(axis=1).cumsum() > 100
    assert np.isfinite(verdicts.score[is_scored]).all() and np.isfinite(verdicts.distance[is_scored]).all()
    assert all(verdicts.causes(row) for row in np.flatnonzero(verdicts.flag))


@both_methods
def test_fields_are_added_and_removed_without_a_new_warmup(method):
    frame = pl.DataFrame(generate_normal_rows(10_050, 4), schema=list("abcd"))
    detector = Detector(method)
    detector.process(frame[:4000].select("a", "b", "c"))
    later = detector.process(frame[4000:10_000].select("d", "c", "a"))
    assert np.isfinite(later.score).all() and later.flag.mean() < 0.005
    faulty = detector.process(frame[10_000:].select("a", "c", pl.col("d") + 9))
    assert faulty.flag.all() and faulty.causes(0)[0].field == "d"


@both_methods
def test_fewer_rows_than_fields_give_a_usable_model(method):
    rows = generate_normal_rows(60, 50)
    rows[59] += 50
    verdicts = Detector(method, warmup=30).process(rows)
    assert verdicts.flag[59] and np.isfinite(verdicts.score[30:]).all()


@pytest.mark.parametrize(
    ("invalid_settings", "expected_message"),
    [
        ({"windw": 5}, "did you mean 'window'"),
        ({"method": "x"}, "method"),
        ({"accept_after": "soon"}, "not a duration"),
        ({"timezone": "Europe/Berln"}, "Europe/Berln"),
        ({"fields": {"f1": {"valid": [100, 0]}}}, "minimum < maximum"),
    ],
)
def test_error_names_the_invalid_setting(invalid_settings, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        Detector(**invalid_settings)

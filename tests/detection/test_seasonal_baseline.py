import numpy as np
import pytest

from streamdet.detection.seasonal_baseline import fit_seasonal_baseline

BUCKET_COUNT = 24
DAILY_SHAPE = 50 + 40 * np.sin(2 * np.pi * np.arange(BUCKET_COUNT) / BUCKET_COUNT)
WEEKDAYS = (6 - np.arange(21)) % 7  # the latest day first, which is a Sunday
SEEDS = range(5)


def generate_means(seed, weekday_factors=(1,) * 7):
    """Return [day, bucket] with a noise of 1."""
    levels = np.outer(np.take(weekday_factors, WEEKDAYS), DAILY_SHAPE)
    return levels + np.random.default_rng(seed).normal(size=levels.shape)


def fit_series(*series):
    means = np.stack(series, axis=-1)
    return fit_seasonal_baseline(means, np.zeros_like(means), WEEKDAYS[: len(means)])


def compute_naive_medians(means, comparable_weekdays, depth):
    """Return each bucket's median over its latest `depth` values on `comparable_weekdays`."""
    columns = means[np.isin(WEEKDAYS, comparable_weekdays)].T
    return [np.median(column[~np.isnan(column)][:depth]) for column in columns]


@pytest.mark.parametrize(
    ("weekday_factors", "groups", "depth", "period_days"),
    [
        ([1] * 7, [range(7)], 7, 1),
        ([1, 1, 1, 1, 1, 0.4, 0.4], [range(5), range(5, 7)], 6, 7),
        ([1, 2, 3, 4, 5, 6, 7], [[weekday] for weekday in range(7)], 3, 7),
    ],
    ids=["daily", "weekends", "each weekday"],
)
def test_baseline_is_the_median_of_comparable_days(weekday_factors, groups, depth, period_days):
    for seed in SEEDS:
        means = generate_means(seed, weekday_factors)
        means[seed + 2, ::3] = np.nan
        baseline = fit_series(means)
        assert baseline.period_days.tolist() == [period_days]
        for group in groups:
            for weekday in group:
                expected = compute_naive_medians(means, group, depth)
                np.testing.assert_allclose(baseline.mean[weekday, :, 0], expected)


@pytest.mark.parametrize("day_count", [3, 7, 21])
def test_noise_and_constants_have_no_season(day_count):
    noise = np.random.default_rng(0).normal(size=(100, day_count, BUCKET_COUNT))
    baseline = fit_series(*noise, np.full_like(noise[0], 3), np.full_like(noise[0], np.nan))
    assert np.count_nonzero(baseline.period_days[:-2]) <= 2
    assert not baseline.period_days[-2:].any()
    assert np.isnan(baseline.mean[..., baseline.period_days == 0]).all()


def test_standard_deviation_matches_the_error_on_a_new_day():
    random = np.random.default_rng(0)
    means = DAILY_SHAPE * (1 + 0.1 * random.normal(size=(50, len(WEEKDAYS) + 1, BUCKET_COUNT)))
    baseline = fit_series(*means[:, 1:])
    residuals = (means[:, 0].T - baseline.mean[0]) / baseline.standard_deviation[0]
    for is_selected in (DAILY_SHAPE < 30, DAILY_SHAPE > 70):
        assert residuals[is_selected].std() == pytest.approx(1, abs=0.25)


def test_faulty_day_does_not_move_the_baseline():
    healthy = generate_means(seed=0)
    faulty = healthy.copy()
    faulty[1, 5:12] = 1e6
    expected = fit_series(healthy)
    baseline = fit_series(faulty)
    np.testing.assert_allclose(baseline.mean, expected.mean, atol=2)
    assert (baseline.standard_deviation < 3 * expected.standard_deviation).all()


def test_series_are_fitted_independently():
    series = [generate_means(0), 1e6 * generate_means(1, [1, 1, 1, 1, 1, 0.2, 0.2])]
    together = fit_series(*series)
    for index, means in enumerate(series):
        for joint, single in zip(together, fit_series(means), strict=True):
            np.testing.assert_allclose(joint[..., index], single[..., 0])


def test_weekends_keep_their_baseline_when_an_incident_hid_the_latest():
    means = generate_means(seed=0, weekday_factors=[1, 1, 1, 1, 1, 0.4, 0.4])
    means[[0, 1, 7, 8]] = np.nan
    np.testing.assert_allclose(fit_series(means).mean[5, :, 0], 0.4 * DAILY_SHAPE, atol=3)

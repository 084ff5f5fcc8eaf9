import numpy as np
import pytest

from streamdet.detection.scaling import standardize_features


def compute_naive_scale(values):
    center = np.sort(values)[len(values) // 2]
    deviations = np.sort(abs(values[values != center] - center))
    median, tail = (deviations[int(quantile * (len(deviations) - 1) + 0.5)] for quantile in (0.5, 0.9))
    return center, np.clip(tail / 2, 1.4826 * median, 100 * median)


@pytest.mark.parametrize("seed", range(5))
def test_center_and_scale_are_order_statistics_of_the_present_values(seed):
    random = np.random.default_rng(seed)
    shape = (300 + seed, 1)
    mostly_zero = random.exponential(size=shape) * (random.random(shape) < 0.3)
    features = np.hstack([random.normal(size=shape), random.standard_cauchy(shape), mostly_zero])
    features[random.random(features.shape) < 0.2] = np.nan
    columns, scalings = standardize_features(features, angle_period=np.zeros(3))
    for values, column, scaling in zip(features.T, columns, scalings, strict=True):
        center, scale = compute_naive_scale(values[~np.isnan(values)])
        assert (scaling["center"], scaling["scale"]) == pytest.approx((center, scale))
        np.testing.assert_allclose(column, (values - center) / scale)


def test_constant_is_modelled_and_a_field_without_values_is_not():
    features = np.tile([0, 7, np.nan], (100, 1))
    columns, scalings = standardize_features(features, angle_period=np.zeros(3))
    assert scalings["is_modelled"].tolist() == scalings["is_constant"].tolist() == [True, True, False]
    assert not columns[:2].any()

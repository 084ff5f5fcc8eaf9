import numba
import numpy as np
import pytest

from streamdet.numerics.conditional import compute_conditionals


@numba.njit
def call_kernel(precision, deviations, scratch, means, standard_deviations):
    """`compute_conditionals` is inlined, so only another kernel can call it."""
    return compute_conditionals(precision, deviations, scratch, means, standard_deviations)


def compute_naive_conditional(covariance, deviations, index):
    others = [other for other in np.flatnonzero(~np.isnan(deviations)) if other != index]
    coefficients = np.linalg.solve(covariance[np.ix_(others, others)], covariance[others, index])
    variance = covariance[index, index] - coefficients @ covariance[others, index]
    return coefficients @ deviations[others], np.sqrt(variance)


@pytest.mark.parametrize("width", [8, 24])
@pytest.mark.parametrize("missing_count", [0, 1, 5, 7, 8])
def test_conditionals_match_regression_on_the_present_values(width, missing_count):
    random = np.random.default_rng(missing_count)
    covariance = np.cov(random.normal(size=(width, width)) @ random.normal(size=(width, 4 * width)))
    covariance += 0.1 * np.eye(width)
    precision = np.linalg.inv(covariance)
    original_precision = precision.copy()
    deviations = random.normal(size=width)
    deviations[random.choice(width, missing_count, replace=False)] = np.nan
    outputs = np.empty((2, width))

    squared_distance, log_determinant_change = call_kernel(
        precision, deviations, np.empty_like(precision), *outputs
    )

    expected = [compute_naive_conditional(covariance, deviations, index) for index in range(width)]
    np.testing.assert_allclose(outputs.T, expected, atol=1e-9)
    present = np.flatnonzero(~np.isnan(deviations))
    marginal = covariance[np.ix_(present, present)]
    assert squared_distance == pytest.approx(
        deviations[present] @ np.linalg.solve(marginal, deviations[present])
    )
    expected_change = np.linalg.slogdet(marginal).logabsdet - np.linalg.slogdet(covariance).logabsdet
    assert log_determinant_change == pytest.approx(expected_change)
    np.testing.assert_array_equal(precision, original_precision)

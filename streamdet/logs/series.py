"""The rate and dispersion of one series of event counts, and the residuals of a bucket against them.

Counts are sparse and skewed, so each becomes a Poisson deviance residual, divided by the series' dispersion.
"""

import math
from typing import Any

import numpy as np

from streamdet.logs.recurrence import EPISODE_RESIDUAL
from streamdet.numerics.jit import jit

# A series is the counts of one template, or of the whole log. Durations are in buckets.
SERIES_DTYPE = np.dtype(
    [
        ("count", "<f8"),  # in the open bucket
        ("level", "<f8"),
        ("age", "<f8"),  # buckets learnt
        ("rate", "<f8"),
        ("dispersion", "<f8"),  # mean squared residual
        ("residual_ewma", "<f8"),
        ("deficit_deviance", "<f8"),  # these three are sums over the current run of low counts
        ("deficit_expected", "<f8"),
        ("deficit_duration", "<f8"),
        ("active_duration", "<f8"),
        ("anomalous_duration", "<f8"),
        ("novelty_remaining", "<f8"),
        ("novelty_hold_remaining", "<f8"),
        ("probation_remaining", "<f8"),
        ("acceptance_time", "<f8"),  # of the last automatic acceptance
        ("rate_before_acceptance", "<f8"),
    ]
)
Series = Any  # one record of SERIES_DTYPE, whose fields numba exposes as attributes

RESIDUAL_EWMA_SPAN = 6
# A deficit ends by a CUSUM test of the expected rate against this fraction of it.
RECOVERY_RATE_RATIO = 1 / 8
MAX_RECOVERY_DEVIANCE = 50.0  # the evidence that ends a deficit of any length


@jit(allocates=False, inline=True)
def _compute_residual(count: float, expected: float) -> float:
    """Return the Poisson deviance residual."""
    expected = max(expected, 1e-3)
    deviance = 2 * (count * math.log(count / expected) - count + expected) if count else 2 * expected
    return math.copysign(math.sqrt(max(deviance, 0.0)), count - expected)


@jit(allocates=False, inline=True)
def _compute_scale(series: Series) -> float:
    """Return the residuals' standard deviation. A high rate varies by 10%, far above Poisson noise."""
    return math.sqrt(max(series.dispersion, 1.0) + 0.01 * series.rate)


@jit(allocates=False, python_callable=False)
def update_rise(series: Series, expected: float) -> float:
    """Return the larger of this bucket's residual and the standardised EWMA of the residuals, at least 0."""
    residual = _compute_residual(series.count, expected) / _compute_scale(series)
    series.residual_ewma += (min(max(residual, -3.0), 3.0) - series.residual_ewma) / RESIDUAL_EWMA_SPAN
    if series.count > 1.5 * expected:
        residual = max(residual, series.residual_ewma * math.sqrt(2 * RESIDUAL_EWMA_SPAN - 1))
    return max(residual, 0.0)


@jit(allocates=False, python_callable=False)
def update_deficit(series: Series, expected: float) -> float:
    """Return the residual of the current run of buckets with at most half the expected count."""
    scale = _compute_scale(series)
    if 2 * series.count <= expected:
        series.deficit_deviance += (_compute_residual(series.count, expected) / scale) ** 2
        series.deficit_expected += expected
        series.deficit_duration += 1
        return math.sqrt(series.deficit_deviance)
    # A significant deficit survives the occasional high count that a low rate also gives.
    log_likelihood_ratio = (
        -series.count * math.log(RECOVERY_RATE_RATIO) - (1 - RECOVERY_RATE_RATIO) * expected
    )
    deviance = min(series.deficit_deviance, MAX_RECOVERY_DEVIANCE) - 2 * log_likelihood_ratio / scale**2
    if deviance > EPISODE_RESIDUAL**2:
        series.deficit_deviance = deviance
    else:
        series.deficit_deviance = series.deficit_expected = series.deficit_duration = 0.0
    return math.sqrt(series.deficit_deviance)


@jit(allocates=False, python_callable=False)
def learn_count(series: Series) -> None:
    """Update the rate, over the last 100 events or 60 buckets if that is longer, and the dispersion."""
    series.age += 1
    if series.age > 1:
        squared_residual = _compute_residual(series.count, series.rate) ** 2
        clipped = min(squared_residual, 9 * _compute_scale(series) ** 2)
        series.dispersion += (clipped - series.dispersion) / min(series.age, 720)
    series.rate += (series.count - series.rate) / min(series.age, max(100 / max(series.rate, 0.01), 60.0))


@jit(allocates=False, python_callable=False)
def accept_series(series: Series, time: float) -> None:
    series.acceptance_time = time
    series.rate_before_acceptance = series.rate
    reset_series(series)


@jit(allocates=False, python_callable=False)
def reset_series(series: Series) -> None:
    """Estimate the rate anew, starting at the series' next event."""
    series.age = series.rate = series.residual_ewma = 0.0
    series.active_duration = series.anomalous_duration = 0.0
    series.deficit_deviance = series.deficit_expected = series.deficit_duration = 0.0

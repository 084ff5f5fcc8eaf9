"""Correction factors that make the covariance of a central subset unbiased for normal data."""

import math
from typing import NamedTuple

from scipy.special import chdtr, chdtri


class BiasCurves(NamedTuple):
    """The relative small-sample bias of the MCD for n rows of p fields, as power laws.

    The coefficients are those fitted by Pison, Van Aelst and Willems (2002).
    """

    one_field: tuple[float, float]  # (a, b) in exp(a) / n^b
    two_fields: tuple[float, float]
    at_2p_squared: tuple[float, float]  # (c, e) in c / p^e, the bias at n = 2p²
    at_3p_squared: tuple[float, float]


# Keyed by (reweighted, support_fraction).
_BIAS_CURVES = {
    (False, 0.5): BiasCurves(
        (0.262024, 0.604757), (0.673293, 0.691366), (1.427646, 1.262633), (1.061411, 1.289080)
    ),
    (False, 0.875): BiasCurves(
        (-0.351585, 1.016466), (0.446538, 1.066908), (0.455179, 1.111925), (0.294241, 1.096493)
    ),
    (True, 0.5): BiasCurves(
        (1.110981, 1.518289), (3.111017, 1.914011), (1.028426, 1.676599), (0.268003, 1.359686)
    ),
    (True, 0.875): BiasCurves(
        (-0.660468, 0.889396), (0.794736, 1.100819), (0.544482, 1.259945), (0.343791, 1.251590)
    ),
}
MAX_BIAS = 0.9  # The fitted curves exceed 1 when n is close to p.


def compute_chi_squared_threshold(degrees_of_freedom: int, tail_probability: float) -> float:
    """Return the squared Mahalanobis distance that normal rows exceed with `tail_probability`."""
    return float(chdtri(max(degrees_of_freedom, 1), tail_probability))


def compute_consistency_factor(field_count: int, retained_fraction: float) -> float:
    """Return `α / F[χ²(p+2)](q)`, where q is the χ²(p) quantile at α = `retained_fraction`.

    It corrects the covariance of the central fraction α of a normal sample (Croux and Haesbroeck, 1999).
    """
    threshold = compute_chi_squared_threshold(field_count, 1 - retained_fraction)
    return retained_fraction / float(chdtr(max(field_count, 1) + 2, threshold))


def _compute_bias(row_count: int, field_count: int, curves: BiasCurves) -> float:
    if field_count <= 2:
        intercept, exponent = curves.two_fields if field_count == 2 else curves.one_field
        return math.exp(intercept - exponent * math.log(row_count))
    bias_at_2p_squared, bias_at_3p_squared = (
        scale / field_count**exponent for scale, exponent in (curves.at_2p_squared, curves.at_3p_squared)
    )
    exponent = math.log(row_count / (2 * field_count**2), 1.5)
    return float(bias_at_2p_squared * (bias_at_3p_squared / bias_at_2p_squared) ** exponent)


def compute_small_sample_factor(
    row_count: int, field_count: int, support_fraction: float, *, reweighted: bool
) -> float:
    """Return the finite-sample correction, interpolating the bias linearly in `support_fraction`."""
    bias_at_half = _compute_bias(row_count, field_count, _BIAS_CURVES[reweighted, 0.5])
    bias_at_seven_eighths = _compute_bias(row_count, field_count, _BIAS_CURVES[reweighted, 0.875])
    if support_fraction <= 0.875:
        bias = bias_at_half + (bias_at_seven_eighths - bias_at_half) * (support_fraction - 0.5) / 0.375
    else:
        bias = bias_at_seven_eighths * (1 - support_fraction) / 0.125
    return 1 / (1 - min(bias, MAX_BIAS))

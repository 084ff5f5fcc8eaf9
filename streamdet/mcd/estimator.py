"""Fast-MCD: subset search, bias correction and reweighting."""

import warnings
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from streamdet.mcd.conversion import convert_to_matrix, get_column_names
from streamdet.mcd.corrections import (
    compute_chi_squared_threshold,
    compute_consistency_factor,
    compute_small_sample_factor,
)
from streamdet.mcd.discrete import (
    MIN_LEVEL_FRACTION,
    DiscreteField,
    find_discrete_fields,
    standardize_within_levels,
    widen_to_cover_levels,
)
from streamdet.mcd.fit import Fit
from streamdet.mcd.moments import (
    compute_squared_distances,
    create_subset_moments,
    finalize_covariance,
    fit_subset,
)
from streamdet.mcd.search import DEFAULT_INITIAL_SUBSET_COUNT, SearchOptions, find_support
from streamdet.numerics.array_types import Float64Array

REWEIGHTING_QUANTILE = 0.975
MIN_DISTANCE_OUTSIDE_SUBSPACE = 1e3


def fast_mcd(
    rows: ArrayLike,
    support_fraction: float | None = None,
    reweight: bool = True,
    seed: int = 0,
    start: Fit | None = None,
    *,
    initial_subset_count: int = DEFAULT_INITIAL_SUBSET_COUNT,
    resolution: ArrayLike | None = None,
) -> Fit:
    """Estimate location and covariance from the h rows whose covariance has the minimum determinant.

    Args:
        rows: n rows of p finite values, as an array or a pandas or polars data frame.
        support_fraction: h / n, from 0.5 to 1. h is at least the default, (n + p + 1) // 2.
            `support_fraction=1, reweight=False` gives the mean and the sample covariance.
        reweight: Whether to refit to all rows within the 97.5% χ² quantile of the raw estimate.
        seed: The seed of the random initial subsets.
        start: An earlier fit to start from, instead of random subsets.
        initial_subset_count: The maximum number of random initial subsets.
        resolution: The minimum conditional standard deviation of each field, for quantized values. By
            default, the reweighted estimate detects discrete fields and covers their frequent values.

    >>> rows = np.random.default_rng(0).normal(size=(1000, 3))
    >>> rows[:300] += 8
    >>> fit = fast_mcd(rows)
    >>> bool(abs(fit.location).max() < 0.1), int((fit.distances(rows) > 6).sum())
    (True, 300)
    """
    column_names = get_column_names(rows)
    matrix = convert_to_matrix(rows, column_names)
    _validate_arguments(matrix, support_fraction, start, initial_subset_count)
    if start is not None and column_names and start.fields not in (None, column_names):
        start = None  # Its estimate has other columns or another order.
    options = SearchOptions(seed, initial_subset_count, start._raw_moments if start else None)

    if resolution is not None or not reweight:
        fit = _fit_continuous(matrix, support_fraction, options, reweight=reweight, resolution=resolution)
    else:
        if discrete_fields := find_discrete_fields(matrix):
            fit = _fit_mixed(matrix, discrete_fields, support_fraction, options)
        else:
            fit = _fit_continuous(matrix, support_fraction, options)
        _warn_about_exact_fit(fit, matrix)
    return replace(fit, fields=column_names) if column_names else fit


def _get_subset_size(row_count: int, field_count: int, support_fraction: float | None = None) -> int:
    min_subset_size = min(row_count, (row_count + field_count + 1) // 2)
    return max(min_subset_size, int((support_fraction or 0) * row_count + 1e-9))


def _fit_continuous(
    rows: Float64Array,
    support_fraction: float | None,
    options: SearchOptions,
    *,
    reweight: bool = True,
    resolution: ArrayLike | None = None,
) -> Fit:
    row_count, field_count = rows.shape
    min_subset_size = _get_subset_size(row_count, field_count)
    subset_size = _get_subset_size(row_count, field_count, support_fraction)
    # The small-sample factors are tabulated on a scale where min_subset_size is 0.5 and row_count is 1.
    nominal_fraction = 1.0
    if subset_size < row_count:
        nominal_fraction = 0.5 + 0.5 * (subset_size - min_subset_size) / (row_count - min_subset_size)

    min_variances = np.full(field_count, 0.0 if resolution is None else resolution, np.float64) ** 2
    raw_moments = create_subset_moments(min_variances)
    support = find_support(rows, subset_size, raw_moments, options)
    log_determinant, rank = finalize_covariance(field_count, subset_size, raw_moments)
    correction_factor = compute_consistency_factor(rank, subset_size / row_count)
    correction_factor *= compute_small_sample_factor(row_count, rank, nominal_fraction, reweighted=False)

    moments = raw_moments
    if reweight:
        threshold = correction_factor * compute_chi_squared_threshold(rank, 1 - REWEIGHTING_QUANTILE)
        squared_distances = compute_squared_distances(rows, raw_moments.location, raw_moments.whitener)
        inlier_indices = np.flatnonzero(squared_distances <= threshold)
        if len(inlier_indices) == 0:  # Possible if the raw fit is degenerate.
            inlier_indices = np.flatnonzero(support)
        moments = create_subset_moments(min_variances)
        _, rank = fit_subset(rows, inlier_indices, moments)
        correction_factor = compute_consistency_factor(rank, REWEIGHTING_QUANTILE)
        correction_factor *= compute_small_sample_factor(row_count, rank, nominal_fraction, reweighted=True)
    return Fit(support, log_determinant, rank, moments, correction_factor, raw_moments, field_count)


def _fit_mixed(
    rows: Float64Array,
    discrete_fields: list[DiscreteField],
    support_fraction: float | None,
    options: SearchOptions,
) -> Fit:
    """Fit all fields to the rows that are inliers in every discrete field and in the continuous ones."""
    row_count, field_count = rows.shape
    is_inlier = np.logical_and.reduce([field.is_inlier for field in discrete_fields])
    correction_factor = 1.0
    if len(discrete_fields) < field_count:
        residuals = convert_to_matrix(standardize_within_levels(rows, discrete_fields))
        residual_fit = _fit_continuous(residuals, support_fraction, options._replace(warm_start=None))
        is_inlier &= residual_fit.p_values(residuals) >= 1 - REWEIGHTING_QUANTILE
        correction_factor = residual_fit._correction_factor
    if not is_inlier.any():
        return _fit_continuous(rows, support_fraction, options)
    moments = create_subset_moments(np.zeros(field_count))
    _, rank = fit_subset(rows, np.flatnonzero(is_inlier), moments)
    widen_to_cover_levels(rows[is_inlier], discrete_fields, moments)

    squared_distances = compute_squared_distances(rows, moments.location, moments.whitener)
    nearest_indices = np.argsort(squared_distances, kind="stable")
    support = np.zeros(row_count, np.bool_)
    support[nearest_indices[: _get_subset_size(row_count, field_count, support_fraction)]] = True
    raw_moments = create_subset_moments(np.zeros(field_count))
    log_determinant, _ = fit_subset(rows, np.flatnonzero(support), raw_moments)
    return Fit(support, log_determinant, rank, moments, correction_factor, raw_moments, field_count)


def _warn_about_exact_fit(fit: Fit, rows: Float64Array) -> None:
    field_count = rows.shape[1]
    if fit.rank == field_count:
        return
    outside_fraction = np.mean(fit.distances(rows) > MIN_DISTANCE_OUTSIDE_SUBSPACE)
    if outside_fraction > MIN_LEVEL_FRACTION:
        warnings.warn(
            f"the covariance is singular (rank {fit.rank} of {field_count}), and the {outside_fraction:.0%} "
            "of rows outside its subspace are outliers; increase support_fraction to include them",
            stacklevel=3,
        )


def _validate_arguments(
    rows: Float64Array, support_fraction: float | None, start: Fit | None, initial_subset_count: int
) -> None:
    if len(rows) == 0:
        raise ValueError("rows is empty; at least one row is required")
    if not np.isfinite(rows).all():
        row_index, field = np.argwhere(~np.isfinite(rows))[0]
        raise ValueError(f"rows must be finite; row {row_index}, field {field} is {rows[row_index, field]}")
    if support_fraction is not None and not 0.5 <= support_fraction <= 1:
        raise ValueError(f"support_fraction must be between 0.5 and 1; got {support_fraction}")
    if start is not None and len(start.location) != rows.shape[1]:
        raise ValueError(f"start has {len(start.location)} fields, but rows has {rows.shape[1]}")
    if initial_subset_count < 1:
        raise ValueError(f"initial_subset_count must be at least 1; got {initial_subset_count}")

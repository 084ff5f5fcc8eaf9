"""Fields dominated by repeated values, such as an on/off signal or a mostly zero count.

The minimum determinant is zero for a subset that holds one value of such a field, so the plain MCD makes
every other value an outlier. Following the treatment of binary regressors by Hubert and Rousseeuw (1997),
outliers are instead identified in the continuous fields, separately for each level of the discrete ones.
"""

import math
from typing import NamedTuple

import numpy as np

from streamdet.mcd.moments import MAX_DEVIATION, SubsetMoments, finalize_covariance
from streamdet.numerics.array_types import BoolArray, Float64Array

# A level is a value that occurs in at least this fraction of the rows, and at least this often.
MIN_LEVEL_FRACTION = 0.01
MIN_LEVEL_COUNT = 5
# A field is discrete if its mode and all its levels cover these fractions of the rows...
MIN_MODE_FRACTION = 0.25
MIN_LEVEL_COVERAGE = 0.9
# ...or if its mode alone covers this fraction and the other values are continuous ("zero-inflated").
MIN_INFLATED_MODE_FRACTION = 0.45
MAX_MAD_MULTIPLE = 6.0  # A value that is no level is an outlier beyond this distance from the mode.
MAX_LEVEL_Z_SCORE = 2.0
SCREENING_SAMPLE_SIZE = 200


class DiscreteField(NamedTuple):
    column: int
    levels: Float64Array  # In descending order of frequency.
    is_inlier: BoolArray  # For each row, whether its value in this field is plausible.
    is_zero_inflated: bool


def find_discrete_fields(rows: Float64Array) -> list[DiscreteField]:
    # Sorting a sample rules out most fields: they have no run of equal values of half MIN_MODE_FRACTION.
    sample = np.sort(rows[:: len(rows) // SCREENING_SAMPLE_SIZE + 1], axis=0)
    run_length = math.ceil(len(sample) * MIN_MODE_FRACTION / 2)
    has_long_run = (sample[run_length:] == sample[:-run_length]).any(axis=0)
    fields = [
        field for column in np.flatnonzero(has_long_run) if (field := _analyze_field(rows, int(column)))
    ]
    if sum(field.is_zero_inflated for field in fields) == rows.shape[1]:
        return []  # One point amid continuous rows is the MCD's exact fit.
    return fields


def _get_min_level_count(row_count: int) -> int:
    return max(MIN_LEVEL_COUNT, math.ceil(MIN_LEVEL_FRACTION * row_count))


def _analyze_field(rows: Float64Array, column: int) -> DiscreteField | None:
    values = rows[:, column]
    min_level_count = _get_min_level_count(len(values))
    distinct_values, counts = np.unique(values, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    mode_count = counts[order[0]]
    if min(mode_count, len(values) - mode_count) < min_level_count:
        return None

    levels = distinct_values[order[counts[order] >= min_level_count]]
    is_level = np.isin(values, levels)
    is_categorical = mode_count >= MIN_MODE_FRACTION * len(values) and is_level.mean() >= MIN_LEVEL_COVERAGE
    if not is_categorical and mode_count < MIN_INFLATED_MODE_FRACTION * len(values):
        return None
    deviations = np.abs(values - levels[0])
    is_inlier = is_level | (deviations <= MAX_MAD_MULTIPLE * np.median(deviations[deviations > 0]))
    return DiscreteField(column, levels, is_inlier, is_zero_inflated=len(levels) == 1)


def standardize_within_levels(rows: Float64Array, discrete_fields: list[DiscreteField]) -> Float64Array:
    """Return the continuous columns, centered and scaled by their median and MAD within each level.

    A row whose discrete value is no level is standardized like the rows at the mode.
    """
    continuous_rows = np.delete(rows, [field.column for field in discrete_fields], axis=1)
    for field in discrete_fields:
        standardized_rows = np.empty_like(continuous_rows)
        for rank, level in enumerate(field.levels):
            is_at_level = rows[:, field.column] == level
            medians = np.median(continuous_rows[is_at_level], axis=0)
            mads = np.median(np.abs(continuous_rows[is_at_level] - medians), axis=0)
            selection = slice(None) if rank == 0 else is_at_level
            standardized_rows[selection] = (continuous_rows[selection] - medians) / np.where(
                mads > 0, mads, 1
            )
        continuous_rows = standardized_rows
    return continuous_rows


def widen_to_cover_levels(
    inlier_rows: Float64Array, discrete_fields: list[DiscreteField], moments: SubsetMoments
) -> None:
    """Increase the variance of each discrete field until its frequent values are within MAX_LEVEL_Z_SCORE.

    `moments` must be those of `inlier_rows`. The variance is added along the regression of the other fields
    on the discrete one, so their conditional distribution does not change.
    """
    row_count, field_count = inlier_rows.shape
    # Half the minimum, because some rows of each level are outliers in other fields.
    frequent_count = min(_get_min_level_count(row_count) // 2, row_count)
    for field in discrete_fields:
        deviations = np.abs(inlier_rows[:, field.column] - moments.location[field.column]).clip(
            max=MAX_DEVIATION
        )
        required_variance = (
            np.partition(deviations, -frequent_count)[-frequent_count] / MAX_LEVEL_Z_SCORE
        ) ** 2
        factor = moments.factor[:field_count, :field_count]
        covariances = factor.T @ factor[:, field.column]
        variance = covariances[field.column]
        if required_variance > variance:
            slopes = covariances / variance
            added_covariance = (required_variance - variance) * np.outer(slopes, slopes)
            moments.scatter[:field_count, :field_count] += (row_count - 1) * added_covariance
            finalize_covariance(field_count, row_count, moments)

"""Conditional and marginal distributions of a Gaussian, from its precision matrix."""

import math

from streamdet.numerics.array_types import Float64Array
from streamdet.numerics.jit import jit
from streamdet.numerics.simd import (
    LANE_INDICES,
    LANES,
    Vector,
    is_any,
    load,
    multiply_add,
    reduce_sum,
    splat,
    sqrt,
    store,
    where,
)


@jit(allocates=False, python_callable=False)
def _sweep(matrix: Float64Array, pivot_index: int) -> float:
    """Apply the symmetric sweep operator (Goodnight, 1979) in place, and return the pivot."""
    width = len(matrix)
    pivot = matrix[pivot_index, pivot_index]
    inverse_pivot = 1 / pivot
    for row in range(width):
        if row != pivot_index:
            factor = matrix[row, pivot_index] * inverse_pivot
            for offset in range(0, width, LANES):
                pivot_row = load(matrix, (pivot_index, offset))
                store(matrix, (row, offset), multiply_add(load(matrix, (row, offset)), -factor, pivot_row))
            matrix[row, pivot_index] = factor
    for offset in range(0, width, LANES):
        store(matrix, (pivot_index, offset), load(matrix, (pivot_index, offset)) * inverse_pivot)
    matrix[pivot_index, pivot_index] = -inverse_pivot
    return float(pivot)


@jit(allocates=False, python_callable=False)
def _marginalize(precision: Float64Array, deviations: Float64Array, matrix: Float64Array) -> float:
    """Write `precision`, swept on the missing values, to `matrix`. Return the log of the pivots' product."""
    width = len(precision)
    for row in range(width):
        for offset in range(0, width, LANES):
            store(matrix, (row, offset), load(precision, (row, offset)))
    log_product = 0.0
    for index in range(width):
        if math.isnan(deviations[index]):
            log_product += math.log(_sweep(matrix, index))
    return log_product


@jit(allocates=False, inline=True)
def multiply_vector(matrix: Float64Array, vector: Float64Array) -> Vector:
    """Return the product of `vector` and a square `matrix` of LANES rows."""
    product = splat(0.0)
    for index in range(LANES):
        product = multiply_add(product, vector[index], load(matrix, (index, 0)))
    return product


@jit(allocates=False, inline=True)
def compute_distance(
    precision: Float64Array, deviations: Float64Array, scratch: Float64Array, products: Float64Array
) -> tuple[float, float, Float64Array]:
    """Measure `deviations`, a row minus the location, which has NaN for a missing value.

    `precision` and `scratch` are square, and padded to LANES. The cost is quadratic in the width, for each
    missing value.

    Returns the squared Mahalanobis distance of the present values; the log-determinant of their covariance
    minus that of the full covariance; and the swept precision, whose product with them is in `products`.
    """
    width = len(precision)
    has_missing = False
    for offset in range(0, width, LANES):
        values = load(deviations, (offset,))
        has_missing |= is_any(~(values == values))
    matrix = scratch if has_missing else precision
    log_determinant_change = _marginalize(precision, deviations, scratch) if has_missing else 0.0
    squared_distance = 0.0
    for offset in range(0, width, LANES):
        product = splat(0.0)
        for index in range(width):
            if not (has_missing and math.isnan(deviations[index])):
                product = multiply_add(product, deviations[index], load(matrix, (index, offset)))
        store(products, (offset,), product)
        values = load(deviations, (offset,))
        squared_distance += reduce_sum(where(values == values, values * product, 0.0))
    return max(squared_distance, 0.0), log_determinant_change, matrix


@jit(allocates=False, inline=True)
def compute_conditionals(
    precision: Float64Array,
    deviations: Float64Array,
    scratch: Float64Array,
    means: Float64Array,
    standard_deviations: Float64Array,
) -> tuple[float, float]:
    """Write each coordinate's mean and standard deviation given the other coordinates that are present.

    The first three arguments and the two results are those of `compute_distance`.
    """
    squared_distance, log_determinant_change, matrix = compute_distance(precision, deviations, scratch, means)
    for offset in range(0, len(precision), LANES):
        # The diagonal holds a present coordinate's precision, and minus a missing one's variance.
        diagonal = splat(0.0)
        for lane in range(LANES):
            diagonal = where(
                load(LANE_INDICES, (0,)) == lane, load(matrix, (offset + lane, offset)), diagonal
            )
        values = load(deviations, (offset,))
        product = load(means, (offset,))
        is_present = values == values
        variance = where(is_present, 1 / diagonal, -diagonal)
        store(means, (offset,), where(is_present, values - product * variance, -product))
        store(standard_deviations, (offset,), sqrt(variance))
    return squared_distance, log_determinant_change

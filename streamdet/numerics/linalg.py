"""Dense linear algebra on matrices whose width is zero-padded to a multiple of LANES.

Every sum has a fixed order, so the result for a row does not depend on the other rows of its block.
"""

import math

import numpy as np

from streamdet.numerics.array_types import Float64Array
from streamdet.numerics.jit import jit
from streamdet.numerics.simd import LANES, load, multiply_add, reduce_sum, splat, store

# A field is collinear if the preceding fields leave less than this fraction of its variance unexplained.
COLLINEARITY_TOLERANCE = 1e-10


@jit(allocates=False)
def round_up_to_lanes(count: int) -> int:
    """Return the smallest multiple of LANES that is at least `count`."""
    return (count + LANES - 1) // LANES * LANES


@jit()
def allocate_aligned_matrix(row_count: int, column_count: int) -> Float64Array:
    """Allocate a zero matrix that starts on a cache line: `allocate_aligned` for use inside kernels."""
    size = row_count * column_count
    buffer = np.zeros(size + LANES)
    offset = -(buffer.ctypes.data // buffer.itemsize) % LANES
    return buffer[offset : offset + size].reshape(row_count, column_count)


@jit(allocates=False)
def add_outer_products(
    block: Float64Array, row_count: int, field_count: int, weight: float, scatter: Float64Array
) -> None:
    """Add `weight · row rowᵀ` to the upper triangle of `scatter` for each of `block[:row_count]`."""
    padded_width = block.shape[1]
    for first_field in range(0, field_count, 4):  # Four Vector accumulators fit in AVX2's registers.
        for column_offset in range(first_field // LANES * LANES, padded_width, LANES):
            sum_0 = sum_1 = sum_2 = sum_3 = splat(0.0)
            for row_index in range(row_count):
                values = load(block, (row_index, column_offset))
                factors = block[row_index, first_field:]
                sum_0 = multiply_add(sum_0, factors[0], values)
                sum_1 = multiply_add(sum_1, factors[1], values)
                sum_2 = multiply_add(sum_2, factors[2], values)
                sum_3 = multiply_add(sum_3, factors[3], values)
            for field_offset, products in enumerate((sum_0, sum_1, sum_2, sum_3)):
                index = (first_field + field_offset, column_offset)
                store(scatter, index, multiply_add(load(scatter, index), weight, products))


@jit(allocates=False)
def compute_whitened_norms(
    block: Float64Array, row_count: int, field_count: int, whitener: Float64Array, norms: Float64Array
) -> None:
    """Write `|row · whitener|²` to `norms` for each of `block[:row_count]`; `whitener` is upper triangular.

    Rows are processed four at a time, so `block` and `norms` need up to three entries past `row_count`.
    """
    for first_row in range(0, row_count, 4):
        row_0 = block[first_row]
        row_1 = block[first_row + 1]
        row_2 = block[first_row + 2]
        row_3 = block[first_row + 3]
        squares_0 = squares_1 = squares_2 = squares_3 = splat(0.0)
        for column_offset in range(0, field_count, LANES):
            whitened_0 = whitened_1 = whitened_2 = whitened_3 = splat(0.0)
            for field in range(min(column_offset + LANES, field_count)):
                weights = load(whitener, (field, column_offset))
                whitened_0 = multiply_add(whitened_0, row_0[field], weights)
                whitened_1 = multiply_add(whitened_1, row_1[field], weights)
                whitened_2 = multiply_add(whitened_2, row_2[field], weights)
                whitened_3 = multiply_add(whitened_3, row_3[field], weights)
            squares_0 = multiply_add(squares_0, whitened_0, whitened_0)
            squares_1 = multiply_add(squares_1, whitened_1, whitened_1)
            squares_2 = multiply_add(squares_2, whitened_2, whitened_2)
            squares_3 = multiply_add(squares_3, whitened_3, whitened_3)
        norms[first_row] = reduce_sum(squares_0)
        norms[first_row + 1] = reduce_sum(squares_1)
        norms[first_row + 2] = reduce_sum(squares_2)
        norms[first_row + 3] = reduce_sum(squares_3)


@jit(allocates=False)
def compute_cholesky(
    matrix: Float64Array, field_count: int, min_variances: Float64Array
) -> tuple[float, int]:
    """Overwrite a covariance, given by its upper triangle, with the factor U for which it equals UᵀU.

    Each field's variance conditional on the preceding fields is raised to `min_variances[field]` if it is
    smaller. This regularizes a singular covariance; such fields do not count towards the rank.

    Returns the log-determinant and the rank.
    """
    log_determinant = 0.0
    rank = 0
    for field in range(field_count):
        first_column = field // LANES * LANES
        min_variance = min_variances[field] + COLLINEARITY_TOLERANCE * abs(matrix[field, field])
        for column_offset in range(first_column, field_count, LANES):
            explained = splat(0.0)
            for earlier_field in range(field):
                factor_row = load(matrix, (earlier_field, column_offset))
                explained = multiply_add(explained, matrix[earlier_field, field], factor_row)
            store(matrix, (field, column_offset), load(matrix, (field, column_offset)) - explained)

        conditional_variance = matrix[field, field]
        is_independent = conditional_variance > min_variance
        pivot = math.sqrt(conditional_variance if is_independent else min_variance)
        scale = 1 / pivot if is_independent else 0.0
        for column_offset in range(first_column, field_count, LANES):
            store(matrix, (field, column_offset), load(matrix, (field, column_offset)) * scale)
        for earlier_field in range(field):
            matrix[field, earlier_field] = 0.0
        matrix[field, field] = pivot
        log_determinant += 2 * math.log(pivot)
        rank += is_independent
    return log_determinant, rank


@jit(allocates=False)
def invert_factor(factor: Float64Array, field_count: int, whitener: Float64Array) -> None:
    """Write the inverse of the upper triangular `factor` to `whitener`, whose lower triangle must be zero."""
    for field in range(field_count - 1, -1, -1):
        inverse_pivot = 1 / factor[field, field]
        for column_offset in range(field // LANES * LANES, field_count, LANES):
            products = splat(0.0)
            for later_field in range(field + 1, min(column_offset + LANES, field_count)):
                inverse_row = load(whitener, (later_field, column_offset))
                products = multiply_add(products, factor[field, later_field], inverse_row)
            store(whitener, (field, column_offset), products * -inverse_pivot)
        whitener[field, field] = inverse_pivot

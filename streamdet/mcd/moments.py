"""The mean and covariance of a subset of rows, and Mahalanobis distances from them."""

from typing import NamedTuple

import numpy as np

from streamdet.numerics.array_types import Float64Array, Int64Array
from streamdet.numerics.jit import jit
from streamdet.numerics.linalg import (
    add_outer_products,
    allocate_aligned_matrix,
    compute_cholesky,
    compute_whitened_norms,
    invert_factor,
    round_up_to_lanes,
)
from streamdet.numerics.simd import LANES, load, load_partial, maximum, minimum, splat, store

BLOCK_ROW_COUNT = 64  # Rows are centered in blocks that fit in the L1 cache.
RELATIVE_RESOLUTION = 2.0**-40  # A standard deviation below this fraction of the mean is rounding error.
MIN_VARIANCE = 1e-60  # The variance floor of a field that is always zero.
MAX_DEVIATION = 1e100  # Deviations are clipped to this magnitude so that their squares are finite.


class SubsetMoments(NamedTuple):
    """A subset's location and covariance, and the sums they derive from. Widths are padded to LANES."""

    location: Float64Array
    factor: Float64Array  # The upper triangular Cholesky factor: covariance = factorᵀ factor.
    whitener: Float64Array  # The inverse of `factor`.
    origin: Float64Array  # Sums are of deviations from this row, which keeps them well conditioned.
    sums: Float64Array
    scatter: Float64Array  # The sum of outer products; only the upper triangle is valid.
    min_variances: Float64Array  # The caller's floor for each conditional variance.
    variance_floors: Float64Array  # Scratch: min_variances plus the rounding error at `location`.
    block: Float64Array  # Scratch: BLOCK_ROW_COUNT centered rows.


@jit(nogil=False)
def create_subset_moments(min_variances: Float64Array) -> SubsetMoments:
    """Allocate zeroed moments for `len(min_variances)` fields."""
    width = round_up_to_lanes(len(min_variances))
    vectors = allocate_aligned_matrix(5, width)
    moments = SubsetMoments(
        location=vectors[0],
        factor=allocate_aligned_matrix(width, width),
        whitener=allocate_aligned_matrix(width, width),
        origin=vectors[1],
        sums=vectors[2],
        scatter=allocate_aligned_matrix(width, width),
        min_variances=vectors[3],
        variance_floors=vectors[4],
        block=allocate_aligned_matrix(BLOCK_ROW_COUNT, width),
    )
    for field in range(len(min_variances)):
        moments.min_variances[field] = min_variances[field] + MIN_VARIANCE
    return moments


@jit(allocates=False, inline=True)
def _center_rows(
    rows: Float64Array, row_indices: Int64Array, center: Float64Array, block: Float64Array
) -> None:
    """Write `rows[row_indices] - center`, clipped and zero-padded, to `block`."""
    for column_offset in range(0, block.shape[1], LANES):
        center_values = load(center, (column_offset,))
        for index in range(len(row_indices)):
            deviations = load_partial(rows, (row_indices[index], column_offset)) - center_values
            store(block, (index, column_offset), minimum(maximum(deviations, -MAX_DEVIATION), MAX_DEVIATION))


@jit(allocates=False)
def add_rows(rows: Float64Array, row_indices: Int64Array, sign: float, moments: SubsetMoments) -> None:
    """Add `rows[row_indices]` to the sums if `sign` is 1, or subtract them if it is -1."""
    field_count = rows.shape[1]
    for block_start in range(0, len(row_indices), BLOCK_ROW_COUNT):
        block_indices = row_indices[block_start : block_start + BLOCK_ROW_COUNT]
        _center_rows(rows, block_indices, moments.origin, moments.block)
        add_outer_products(moments.block, len(block_indices), field_count, sign, moments.scatter)
        for column_offset in range(0, len(moments.sums), LANES):
            block_sums = splat(0.0)
            for index in range(len(block_indices)):
                block_sums += load(moments.block, (index, column_offset))
            store(moments.sums, (column_offset,), load(moments.sums, (column_offset,)) + sign * block_sums)


@jit(allocates=False)
def finalize_covariance(field_count: int, row_count: int, moments: SubsetMoments) -> tuple[float, int]:
    """Compute `location`, `factor` and `whitener` from the sums of `row_count` rows.

    Returns the log-determinant and the rank of the sample covariance.
    """
    normalization = 1 / max(row_count - 1, 1)
    for field in range(field_count):
        mean_deviation = moments.sums[field] / row_count
        moments.location[field] = moments.origin[field] + mean_deviation
        rounding_error = RELATIVE_RESOLUTION * min(abs(moments.location[field]), MAX_DEVIATION)
        moments.variance_floors[field] = rounding_error**2 + moments.min_variances[field]
        for column_offset in range(field // LANES * LANES, field_count, LANES):
            scatter = load(moments.scatter, (field, column_offset))
            centered_scatter = scatter - mean_deviation * load(moments.sums, (column_offset,))
            store(moments.factor, (field, column_offset), centered_scatter * normalization)
    log_determinant, rank = compute_cholesky(moments.factor, field_count, moments.variance_floors)
    invert_factor(moments.factor, field_count, moments.whitener)
    return log_determinant, rank


@jit(allocates=False)
def fit_subset(rows: Float64Array, row_indices: Int64Array, moments: SubsetMoments) -> tuple[float, int]:
    """Overwrite `moments` with those of `rows[row_indices]`. Returns the log-determinant and the rank."""
    for column_offset in range(0, len(moments.sums), LANES):
        store(moments.origin, (column_offset,), load_partial(rows, (row_indices[0], column_offset)))
        store(moments.sums, (column_offset,), 0.0)
        for field in range(column_offset + LANES):
            store(moments.scatter, (field, column_offset), 0.0)
    add_rows(rows, row_indices, sign=1.0, moments=moments)
    return finalize_covariance(rows.shape[1], len(row_indices), moments)


@jit(allocates=False)
def write_squared_distances(
    rows: Float64Array,
    row_indices: Int64Array,
    location: Float64Array,
    whitener: Float64Array,
    block: Float64Array,
    squared_distances: Float64Array,
) -> None:
    """Write the squared Mahalanobis distances of `rows[row_indices]` to `squared_distances`.

    The length of `squared_distances` must be padded to LANES. `block` is scratch, as in SubsetMoments.
    """
    for block_start in range(0, len(row_indices), BLOCK_ROW_COUNT):
        block_indices = row_indices[block_start : block_start + BLOCK_ROW_COUNT]
        _center_rows(rows, block_indices, location, block)
        compute_whitened_norms(
            block, len(block_indices), rows.shape[1], whitener, squared_distances[block_start:]
        )


@jit()
def compute_squared_distances(
    rows: Float64Array, location: Float64Array, whitener: Float64Array
) -> Float64Array:
    """Return the squared Mahalanobis distance of each row. `location` and `whitener` are padded to LANES."""
    squared_distances = np.empty(round_up_to_lanes(len(rows)))
    block = allocate_aligned_matrix(BLOCK_ROW_COUNT, len(location))
    write_squared_distances(rows, np.arange(len(rows)), location, whitener, block, squared_distances)
    return squared_distances[: len(rows)]

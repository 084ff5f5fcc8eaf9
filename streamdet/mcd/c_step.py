"""The concentration step (C-step): refit to the h rows nearest to the current fit.

A C-step never increases the covariance determinant (Rousseeuw and Van Driessen, 1999, theorem 1). It stops
at poor local minima, though, because a row in the subset pulls the fit towards itself. Ranking those rows by
their leave-one-out distances approximates the exchange criterion of Hawkins (1994), and reaches lower
determinants from far fewer initial subsets.
"""

import numpy as np

from streamdet.mcd.moments import SubsetMoments, fit_subset, write_squared_distances
from streamdet.numerics.array_types import BoolArray, Float64Array, Int64Array
from streamdet.numerics.jit import jit
from streamdet.numerics.linalg import round_up_to_lanes
from streamdet.numerics.statistics import select_kth_smallest

# With few rows per field, the full correction finds subsets so overfitted that the published small-sample
# factors no longer apply. This cap on p / h keeps the determinant close to that of the paper's search.
MAX_MEAN_LEVERAGE = 0.07


@jit(allocates=False, python_callable=False)
def _convert_to_leave_one_out(
    squared_distances: Float64Array, support: BoolArray, leverage_scale: float
) -> None:
    """Divide the distance of each row in `support` by 1 − its leverage, as if the fit had omitted it."""
    for index in range(len(support)):
        determinant_ratio = 1 - support[index] * leverage_scale * squared_distances[index]
        squared_distances[index] /= determinant_ratio if determinant_ratio > 1e-3 else 1e-3


@jit(allocates=False, python_callable=False)
def _select_rows(
    squared_distances: Float64Array,
    threshold: float,
    row_indices: Int64Array,
    support: BoolArray,
    subset: Int64Array,
) -> None:
    """Write the nearest rows to the mask `support` and the list `subset[:-1]`, whose last item is scratch.

    `threshold` is the largest distance to select. Ties are broken by the lower index.
    """
    excess_count = 1 - len(subset)
    for index in range(len(support)):
        support[index] = squared_distances[index] <= threshold
        excess_count += squared_distances[index] <= threshold
    index = len(support)
    while excess_count > 0:
        index -= 1
        if squared_distances[index] == threshold:
            support[index] = False
            excess_count -= 1
    count = 0
    for index in range(len(support)):
        subset[count] = row_indices[index]
        count += support[index]


@jit()
def run_c_steps(
    rows: Float64Array,
    row_indices: Int64Array,
    initial_subsets: Int64Array,
    subset_size: int,
    moments: SubsetMoments,
    max_steps: int,
    tolerance: float,
) -> tuple[Int64Array, Float64Array]:
    """Apply C-steps within `rows[row_indices]` to each of `initial_subsets`, lists of indices into `rows`.

    A run ends after `max_steps`, or when the log-determinant changes by `tolerance` or less. `moments` is
    scratch. Returns the best subset of each run, and its log-determinant.
    """
    best_subsets = np.zeros((len(initial_subsets), subset_size), np.int64)
    best_log_determinants = np.zeros(len(initial_subsets))
    padded_distances = np.zeros(round_up_to_lanes(len(row_indices)))
    squared_distances = padded_distances[: len(row_indices)]
    support = np.zeros(len(row_indices), np.bool_)
    subset_buffer = np.zeros(subset_size + 1, np.int64)
    subset = subset_buffer[:subset_size]
    leverage_scale = min(1 / subset_size, MAX_MEAN_LEVERAGE / rows.shape[1])

    for run in range(len(initial_subsets)):
        log_determinant, _ = fit_subset(rows, initial_subsets[run], moments)
        if initial_subsets.shape[1] != subset_size:
            log_determinant = np.inf  # Determinants of subsets of different sizes are not comparable.
        threshold = 1.5 * rows.shape[1]
        uses_leave_one_out = True
        for step in range(max_steps):
            write_squared_distances(
                rows, row_indices, moments.location, moments.whitener, moments.block, padded_distances
            )
            if step > 0 and uses_leave_one_out:
                _convert_to_leave_one_out(squared_distances, support, leverage_scale)
            threshold = select_kth_smallest(squared_distances, subset_size, initial_pivot=threshold)
            _select_rows(squared_distances, threshold, row_indices, support, subset_buffer)
            previous_log_determinant = log_determinant
            log_determinant, _ = fit_subset(rows, subset, moments)

            if step == 0 or log_determinant < best_log_determinants[run]:
                best_log_determinants[run] = log_determinant
                for index in range(subset_size):
                    best_subsets[run, index] = subset[index]
            if abs(previous_log_determinant - log_determinant) <= tolerance:
                break
            # Exchanging many rows at once can overshoot. Plain C-steps then guarantee convergence.
            uses_leave_one_out &= log_determinant < previous_log_determinant
    return best_subsets, best_log_determinants

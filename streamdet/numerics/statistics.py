"""Order statistics. Selection counts values against a pivot, which vectorizes; partitioning does not."""

import numpy as np

from streamdet.numerics.array_types import Float64Array
from streamdet.numerics.jit import jit
from streamdet.numerics.simd import LANES, load, maximum, minimum, reduce_max, reduce_sum, splat, where

# After this many consecutive pivots on the same side of the result, interpolation is considered stalled.
MAX_SAME_SIDE_PIVOTS = 3


@jit(allocates=False, python_callable=False)
def _compare_with_pivot(values: Float64Array, pivot: float) -> tuple[int, float, float]:
    """Return the number of values <= `pivot`, the maximum of those, and the minimum of the others."""
    vectorized_length = len(values) // LANES * LANES
    lane_counts = splat(0.0)
    lane_maxima = splat(-np.inf)
    lane_minima = splat(np.inf)
    for offset in range(0, vectorized_length, LANES):
        chunk = load(values, (offset,))
        is_below = chunk <= pivot
        lane_counts += is_below
        lane_maxima = maximum(lane_maxima, where(is_below, chunk, -np.inf))
        lane_minima = minimum(lane_minima, where(is_below, np.inf, chunk))

    count = int(reduce_sum(lane_counts))
    max_below = reduce_max(lane_maxima)
    min_above = -reduce_max(0.0 - lane_minima)
    for value in values[vectorized_length:]:
        count += value <= pivot
        max_below = max(max_below, value if value <= pivot else -np.inf)
        min_above = min(min_above, np.inf if value <= pivot else value)
    return count, max_below, min_above


@jit(allocates=False)
def select_kth_smallest(values: Float64Array, k: int, initial_pivot: float) -> float:
    """Return the k-th smallest of `values`, counting from 1, by interpolation search.

    `values` must not contain NaN and is not modified. An `initial_pivot` near the result saves passes.
    """
    lower_bound = -np.inf
    upper_bound = np.inf
    lower_rank = 0  # The number of values < lower_bound.
    upper_rank = len(values)  # The number of values <= upper_bound.
    same_side_count = 0  # Consecutive pivots that were too high (positive) or too low (negative).
    relative_step = 0.0
    sample_index = 0
    pivot = initial_pivot
    while True:
        count, max_below, min_above = _compare_with_pivot(values, pivot)
        if count == k:
            return max_below
        if count == k - 1:
            return min_above
        if count > k:
            upper_bound = max_below
            upper_rank = count
            same_side_count = max(same_side_count, 0) + 1
        else:
            lower_bound = min_above
            lower_rank = count
            same_side_count = min(same_side_count, 0) - 1
        if lower_bound == upper_bound:
            return lower_bound

        bracket_width = upper_bound - lower_bound
        if abs(same_side_count) >= MAX_SAME_SIDE_PIVOTS:
            # A pivot sampled from the values makes progress whatever their distribution.
            for _ in range(len(values)):
                sample_index = sample_index + 1 if sample_index + 1 < len(values) else 0
                if lower_bound <= values[sample_index] < upper_bound:
                    break
            pivot = values[sample_index]
            same_side_count //= 2
        elif bracket_width < np.inf:
            pivot = lower_bound + bracket_width * (k - lower_rank - 0.5) / (upper_rank - lower_rank)
        else:
            # The result is not bracketed yet, so the step grows geometrically.
            relative_step = 4 * relative_step + 3 * abs(count - k) / len(values)
            pivot += abs(pivot) * (-min(relative_step, 0.9) if count > k else relative_step)
        if not lower_bound <= pivot < upper_bound:
            pivot = lower_bound if lower_bound > -np.inf else np.nextafter(upper_bound, -np.inf)

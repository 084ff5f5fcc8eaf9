"""Initial subsets for the search: random ones, and the rows nearest to the coordinatewise median."""

import math

import numpy as np

from streamdet.mcd.moments import MAX_DEVIATION, RELATIVE_RESOLUTION
from streamdet.numerics.array_types import Float64Array, Int64Array

MAX_MEDIAN_SAMPLE_SIZE = 256
# Enough random subsets are drawn that, at this contamination, all of them contain an outlier this rarely.
DESIGN_CONTAMINATION = 0.45
FAILURE_PROBABILITY = 0.002
MIN_SUBSET_COUNT = 80  # Even clean data has several local minima to choose from.


def get_required_subset_count(field_count: int) -> float:
    """Return how many random subsets of p + 1 rows are needed for one of them to be free of outliers."""
    clean_probability = (1 - DESIGN_CONTAMINATION) ** min(field_count + 1, 100)
    return max(math.log(FAILURE_PROBABILITY) / math.log1p(-clean_probability), MIN_SUBSET_COUNT)


def draw_random_subsets(
    random: np.random.Generator, row_indices: Int64Array, subset_count: int, subset_size: int
) -> Int64Array:
    """Draw subsets without replacement, by cutting random permutations of `row_indices` into pieces."""
    subsets_per_permutation = len(row_indices) // subset_size
    permutation_count = math.ceil(subset_count / subsets_per_permutation)
    permutations = row_indices[random.random((permutation_count, len(row_indices))).argsort(axis=1)]
    subsets = permutations[:, : subsets_per_permutation * subset_size].reshape(-1, subset_size)
    return np.ascontiguousarray(subsets[:subset_count])


def compute_squared_distances_from_median(rows: Float64Array, min_variances: Float64Array) -> Float64Array:
    """Return each row's squared Euclidean distance from the median, in units of each field's MAD.

    The MAD omits the values that equal the median, so that it is positive for a quantized field.
    """
    sample = rows[:: len(rows) // MAX_MEDIAN_SAMPLE_SIZE + 1]
    medians = np.sort(sample, axis=0)[len(sample) // 2]
    deviations = np.sort(np.abs(sample - medians), axis=0)
    zero_counts = (deviations == 0).sum(axis=0)
    mads = deviations[(zero_counts + len(sample) - 1) // 2, np.arange(rows.shape[1])]
    scales = mads + RELATIVE_RESOLUTION * np.abs(medians) + np.sqrt(min_variances)
    z_scores = np.minimum(np.abs(rows - medians), MAX_DEVIATION) / scales
    return np.asarray(np.einsum("ij,ij->i", z_scores, z_scores))

"""The search for the h-subset with the minimum covariance determinant (Rousseeuw and Van Driessen, 1999).

It uses the paper's selective iteration and nested extensions: each stage gives the remaining candidates
more C-steps or more rows, and discards most of them. The stages run in small partitions, then in a larger
subsample (the paper's merged set), and then in the full set.
"""

import math
from typing import NamedTuple

import numpy as np

from streamdet.mcd.c_step import run_c_steps
from streamdet.mcd.initialization import (
    compute_squared_distances_from_median,
    draw_random_subsets,
    get_required_subset_count,
)
from streamdet.mcd.moments import (
    MAX_DEVIATION,
    SubsetMoments,
    compute_squared_distances,
    finalize_covariance,
    fit_subset,
)
from streamdet.numerics.array_types import BoolArray, Float64Array, Int64Array
from streamdet.numerics.statistics import select_kth_smallest

DEFAULT_INITIAL_SUBSET_COUNT = 500
PARTITION_COUNT = 4
MIN_PARTITION_SIZE = 50
MAX_PARTITION_SIZE = 240
MIN_PARTITION_ROWS_PER_FIELD = 6
SURVIVOR_RATIO = 10  # One random subset in this many gets more than one C-step.
MERGED_BASE_SIZE = 300
MERGED_ROWS_PER_FIELD = 50
SUBSAMPLE_RATIO = 8  # A very large data set first converges on this many times fewer rows.
# After convergence on a subsample this large, one C-step on all rows is within about 0.01 of the minimum.
SUFFICIENT_ROWS_PER_COVARIANCE_ENTRY = 1000
MIN_PARTITIONED_ROW_COUNT = 200  # A smaller data set is cheap to search in full.
MAX_C_STEPS = 200
STRICT_TOLERANCE = 1e-9  # Subsets whose log-determinants differ by less are considered equal.
# The last C-steps exchange a few borderline rows. A large data set has no plateaus, so it may stop earlier.
LOOSE_TOLERANCE = 1e-3
LARGE_SET_TOLERANCE = 0.025  # All later steps together gain about a tenth of the last one.
MIN_LARGE_ROW_COUNT = 5000


class SearchOptions(NamedTuple):
    seed: int
    initial_subset_count: int = DEFAULT_INITIAL_SUBSET_COUNT  # The maximum; few fields need fewer.
    warm_start: SubsetMoments | None = None  # An earlier estimate, which replaces the random subsets.


class Candidates(NamedTuple):
    """Distinct subsets, in ascending order of their log-determinants."""

    subsets: Int64Array
    log_determinants: Float64Array


def find_support(
    rows: Float64Array, subset_size: int, moments: SubsetMoments, options: SearchOptions
) -> BoolArray:
    """Return the mask of the best subset of `subset_size` rows, and leave its fit in `moments`."""
    row_count, field_count = rows.shape
    if subset_size == row_count:
        subset = np.arange(row_count)
        fit_subset(rows, subset, moments)
    elif field_count == 1 and 2 * subset_size > row_count:
        subset = solve_univariate_mcd(rows[:, 0], subset_size)
        fit_subset(rows, subset, moments)
    else:
        subset = SubsetSearch(rows, subset_size, moments, options).find_best_subset()
    support = np.zeros(row_count, np.bool_)
    support[subset] = True
    return support


def solve_univariate_mcd(values: Float64Array, subset_size: int) -> Int64Array:
    """Return the exact MCD subset for one field: the contiguous sorted values with the minimum variance."""
    order = np.argsort(values, kind="stable")
    # As subset_size exceeds half the values, every contiguous subset contains this index. Summing outwards
    # from it keeps an extreme value out of the sums of the subsets that exclude it.
    common_index = len(values) - subset_size
    deviations = np.clip(values[order] - values[order[common_index]], -MAX_DEVIATION, MAX_DEVIATION)

    def compute_subset_sums(terms: Float64Array) -> Float64Array:
        left_sums = np.append(np.cumsum(terms[:common_index][::-1])[::-1], 0.0)
        right_sums = np.cumsum(terms[common_index:])[subset_size - 1 - common_index :]
        return np.asarray(left_sums + right_sums)

    scatters = compute_subset_sums(deviations**2) - compute_subset_sums(deviations) ** 2 / subset_size
    first_index = int(np.argmin(scatters))
    return np.sort(order[first_index : first_index + subset_size])


class SubsetSearch:
    """One search over `rows`."""

    def __init__(
        self, rows: Float64Array, subset_size: int, moments: SubsetMoments, options: SearchOptions
    ) -> None:
        self._rows = rows
        self._row_count = len(rows)
        self._field_count: int = rows.shape[1]
        self._subset_size = subset_size
        self._moments = moments
        self._options = options
        self._random = np.random.default_rng(options.seed)
        self._is_small = self._row_count < MIN_PARTITIONED_ROW_COUNT
        self._full_set = np.arange(self._row_count)
        self._merged_set = self._draw_subsample(MERGED_BASE_SIZE + MERGED_ROWS_PER_FIELD * self._field_count)

    def find_best_subset(self) -> Int64Array:
        """Return the row indices of the best subset, and leave its fit in `moments`."""
        warm_start = self._options.warm_start
        subsets = self._continue_from(warm_start) if warm_start else self._search_merged_set()
        max_steps = MAX_C_STEPS
        if not warm_start and self._row_count > 2 * SUBSAMPLE_RATIO * len(self._merged_set):
            sufficient_size = SUFFICIENT_ROWS_PER_COVARIANCE_ENTRY * self._field_count**2
            subsample = self._draw_subsample(min(self._row_count // SUBSAMPLE_RATIO, sufficient_size))
            subsets = self._select_candidates(subsample, subsets, max_steps=max_steps, keep_count=1).subsets
            if len(subsample) == sufficient_size:
                max_steps = 1
        best = self._select_candidates(self._full_set, subsets, max_steps=max_steps, keep_count=1)
        last_log_determinant, _ = finalize_covariance(self._field_count, self._subset_size, self._moments)
        if len(subsets) > 1 or last_log_determinant != best.log_determinants[0]:
            fit_subset(self._rows, best.subsets[0], self._moments)
        return np.asarray(best.subsets[0])

    def _continue_from(self, warm_start: SubsetMoments) -> Int64Array:
        squared_distances = compute_squared_distances(self._rows, warm_start.location, warm_start.whitener)
        subsets = self._select_nearest(self._merged_set, squared_distances[self._merged_set])
        candidates = self._select_candidates(self._merged_set, subsets, max_steps=1, keep_count=1)
        median_subsets = self._try_median_start(candidates)
        return (
            self._select_nearest(self._full_set, squared_distances)
            if median_subsets is None
            else median_subsets
        )

    def _search_merged_set(self) -> Int64Array:
        subsets = self._screen_random_subsets()
        candidates = self._select_candidates(self._merged_set, subsets, max_steps=3, keep_count=4)
        median_subsets = self._try_median_start(candidates)
        subsets = candidates.subsets if median_subsets is None else median_subsets
        if len(self._merged_set) < self._row_count:
            # Local minima differ less on larger data sets, so fewer candidates are needed.
            keep_count = math.ceil(5 * len(self._merged_set) / self._row_count)
            subsets = self._select_candidates(
                self._merged_set, subsets, max_steps=4, keep_count=keep_count
            ).subsets
        return subsets

    def _draw_subsample(self, size: int) -> Int64Array:
        """Return `size` random row indices, or all of them if that would be barely more."""
        if 1.5 * size >= self._row_count:
            return self._full_set
        # One row from each of `size` strata gives distinct, sorted indices without a shuffle.
        bounds = np.arange(size + 1) * self._row_count // size
        offsets = self._random.random(size) * (bounds[1:] - bounds[:-1])
        return np.asarray(bounds[:-1] + offsets.astype(np.int64))

    def _get_partition_size(self) -> int:
        """With many fields few random subsets are clean, and C-steps need more rows to shed the outliers."""
        preferred_size = min(2 * self._field_count**2 // 3, MAX_PARTITION_SIZE, self._row_count // 2)
        return max(preferred_size, MIN_PARTITION_SIZE, MIN_PARTITION_ROWS_PER_FIELD * (self._field_count + 1))

    def _scale_subset_size(self, row_indices: Int64Array) -> int:
        return math.ceil(len(row_indices) * self._subset_size / self._row_count)

    def _select_nearest(self, row_indices: Int64Array, squared_distances: Float64Array) -> Int64Array:
        """Return one subset: the `row_indices` with the smallest `squared_distances`, including ties."""
        threshold = select_kth_smallest(
            squared_distances, self._scale_subset_size(row_indices), float(self._field_count)
        )
        return np.compress(squared_distances <= threshold, row_indices)[None, :]

    def _select_candidates(
        self, row_indices: Int64Array, initial_subsets: Int64Array, *, max_steps: int, keep_count: int
    ) -> Candidates:
        tolerance = STRICT_TOLERANCE if self._is_small else LOOSE_TOLERANCE
        if len(row_indices) >= MIN_LARGE_ROW_COUNT:
            tolerance = LARGE_SET_TOLERANCE
        subset_size = self._scale_subset_size(row_indices)
        subsets, log_determinants = run_c_steps(
            self._rows, row_indices, initial_subsets, subset_size, self._moments, max_steps, tolerance
        )
        order = log_determinants.argsort(kind="stable")
        is_distinct = np.ones(len(order), np.bool_)
        is_distinct[1:] = log_determinants[order[1:]] - log_determinants[order[:-1]] > STRICT_TOLERANCE
        best_indices = order[is_distinct][:keep_count]
        return Candidates(subsets[best_indices], log_determinants[best_indices])

    def _screen_random_subsets(self) -> Int64Array:
        subset_count = self._options.initial_subset_count
        if self._is_small:
            return self._screen_partition(self._full_set, subset_count, keep_count=20)
        subset_count = math.ceil(
            min(subset_count, get_required_subset_count(self._field_count)) / PARTITION_COUNT
        )
        # Partitions are not stratified: one that happens to hold few outliers is the most useful.
        size = min(self._get_partition_size(), self._row_count)
        partitions = [
            self._random.choice(self._row_count, size, replace=False) for _ in range(PARTITION_COUNT)
        ]
        return np.concatenate(
            [self._screen_partition(partition, subset_count, keep_count=3) for partition in partitions]
        )

    def _screen_partition(self, partition: Int64Array, subset_count: int, keep_count: int) -> Int64Array:
        """Give `subset_count` random subsets one C-step, and the best of them two more."""
        # A subset of p + 1 rows has the highest probability of containing no outlier.
        initial_size = min(self._field_count + 1, len(partition))
        subsets = draw_random_subsets(self._random, partition, subset_count, initial_size)
        survivor_count = subset_count if self._is_small else max(keep_count, subset_count // SURVIVOR_RATIO)
        subsets = self._select_candidates(partition, subsets, max_steps=1, keep_count=survivor_count).subsets
        return self._select_candidates(partition, subsets, max_steps=2, keep_count=keep_count).subsets

    def _try_median_start(self, candidates: Candidates) -> Int64Array | None:
        """Return the subset that C-steps reach from the median, if it is clearly better than `candidates`.

        With many fields nearly every random subset contains an outlier, and a warm start may describe rows
        that have left the window. The median start handles both cases but is not affine equivariant, so it
        is used only if it wins by more than the typical difference between local minima.
        """
        min_variances = self._moments.min_variances[: self._field_count]
        merged_rows = self._rows.take(self._merged_set, axis=0)
        subsets = self._select_nearest(
            self._merged_set, compute_squared_distances_from_median(merged_rows, min_variances)
        )
        median_candidate = self._select_candidates(self._merged_set, subsets, max_steps=3, keep_count=1)
        margin = 0.1 + 0.02 * self._field_count
        is_better = median_candidate.log_determinants[0] < candidates.log_determinants[0] - margin
        return median_candidate.subsets if is_better else None

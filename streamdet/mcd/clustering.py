"""Trimmed clustering: starts from Fast-MCD's estimate, and chooses the number of clusters by splitting.

Hard assignment makes a split of one Gaussian lower the likelihood, so one cluster is the result unless the
rows have separate modes or follow a curve.
"""

import numpy as np

from streamdet.mcd.c_step import run_c_steps
from streamdet.mcd.cluster_steps import (
    ABSOLUTE_RIDGE,
    ASSIGNMENT,
    GAUSSIAN,
    Assignments,
    ClusteringInput,
    Gaussians,
    assign_rows,
    fit_clusters,
    run_steps,
    whiten,
)
from streamdet.mcd.moments import create_subset_moments
from streamdet.numerics.jit import jit
from streamdet.numerics.simd import load, reduce_sum
from streamdet.numerics.statistics import select_kth_smallest

MCD_ROW_COUNT = 192  # Fast-MCD searches a subsample of at most this many rows.
MCD_START_COUNT = 3
MCD_STEP_COUNT = 4
MCD_TOLERANCE = 0.05
MIN_CLUSTER_SHARE = 0.0125
TRIAL_ROW_COUNT = 320  # A split is tried on a subsample of at most this many rows.
MIN_SPLIT_GAIN = 0.1  # in -2 log likelihood per row and field, beyond the AIC penalty
NARROW_SPLIT_GAIN = 0.75  # over the squared field count: one field has no curve, only modes
MIN_SEPARATION = 0.9  # Concentric clusters would hide a heavy tail from the thresholds.
# Rows alternate if they switch clusters in this many of PART_COUNT consecutive parts.
MIN_SWITCH_PART_COUNT = 5
PART_COUNT = 24
MIN_JUMP_SEPARATION = 5.0
MIN_JUMP_SHARE = 0.6  # of the distance between the centers


@jit(python_callable=False)
def _retain_mcd_subset(data: ClusteringInput, support_fraction: float, assignments: Assignments) -> None:
    """Retain the best subset of a subsample. C-steps start near the median, and from runs of rows."""
    field_count = len(data.min_variances)
    stride = -(-len(assignments) // MCD_ROW_COUNT)
    size = -(-len(assignments) // stride)
    sample = np.zeros((size, field_count))
    sample_indices = np.zeros(size, np.int64)
    norms = np.zeros(size)
    for index in range(size):
        sample_indices[index] = index
        norms[index] = reduce_sum(abs(load(data.rows, (index * stride, 0))))
        for field in range(field_count):
            sample[index, field] = data.rows[index * stride, field]
    start_size = min(2 * field_count + 2, size)
    starts = np.zeros((MCD_START_COUNT, start_size), np.int64)
    max_norm = select_kth_smallest(norms, start_size, norms[0])
    index = 0
    for rank in range(start_size):
        while norms[index] > max_norm:
            index += 1
        starts[0, rank] = index
        index += 1
        for start in range(1, MCD_START_COUNT):
            starts[start, rank] = (size - start_size) * start // MCD_START_COUNT + rank

    subset_size = min(max(int(support_fraction * size), (size + field_count + 1) // 2), size)
    moments = create_subset_moments(data.min_variances)
    for field in range(field_count):
        moments.min_variances[field] += ABSOLUTE_RIDGE
    subsets, log_determinants = run_c_steps(
        sample, sample_indices, starts, subset_size, moments, MCD_STEP_COUNT, MCD_TOLERANCE
    )
    best_start = 0
    for start in range(1, MCD_START_COUNT):
        if log_determinants[start] < log_determinants[best_start]:
            best_start = start
    for rank in range(subset_size):
        assignments[subsets[best_start, rank] * stride].is_retained = True


@jit(allocates=False, python_callable=False)
def _are_modes(data: ClusteringInput, members: Assignments, pair: Gaussians) -> bool:
    """Return whether `pair` is separate, and the rows often alternate or jump, unlike a ramp or a walk."""
    field_count = len(data.min_variances)
    axis = whiten(pair[0], pair[1].location, pair[0].location, field_count)
    other_axis = whiten(pair[1], pair[1].location, pair[0].location, field_count)
    separation = reduce_sum(axis * axis)
    other_separation = reduce_sum(other_axis * other_axis)
    if min(separation, other_separation) < MIN_SEPARATION**2:
        return False
    is_distant = max(separation, other_separation) >= MIN_JUMP_SEPARATION**2
    switch_part_count = 0
    last_part = -1
    for index in range(1, len(members)):
        member = members[index]
        previous = members[index - 1]
        if member.label != previous.label:
            part = index * PART_COUNT // len(members)
            switch_part_count += part != last_part
            last_part = part
            step = whiten(pair[0], data.rows[member.row], data.rows[previous.row], field_count)
            if is_distant and abs(reduce_sum(step * axis)) >= MIN_JUMP_SHARE * separation:
                return True
    return switch_part_count >= MIN_SWITCH_PART_COUNT


@jit(allocates=False, inline=True)
def _cut_at_value(data: ClusteringInput, sample: Assignments, field: int, value: float) -> None:
    for assignment in sample:
        assignment.label = data.rows[assignment.row, field] > value


@jit(allocates=False, python_callable=False)
def _try_split(
    data: ClusteringInput,
    members: Assignments,
    min_size: int,
    splits_off_trimmed: bool,
    sample_buffer: Assignments,
    trial_clusters: Gaussians,
) -> bool:
    """Return whether the cluster of `members` is better as two. If so, they have the labels 0 and 1.

    With `splits_off_trimmed`, the trial separates the trimmed rows. Otherwise it cuts a subsample at the mean
    of the field for which that cut is most likely, unless no cut is more likely than the whole.
    """
    field_count = len(data.min_variances)
    stride = 1 if splits_off_trimmed else -(-len(members) // TRIAL_ROW_COUNT)
    sample = sample_buffer[: -(-len(members) // stride)]
    for index in range(len(sample)):
        sample[index] = members[index * stride]
        sample[index].label = 0
    min_size = max(min_size // stride, field_count + 4)
    parent = trial_clusters[0]
    pair = trial_clusters[1:]
    fit_clusters(data, sample, 1, trial_clusters[:1])

    best_field = -1
    best_cost = parent.weight * parent.cost_offset
    for field in range(0 if splits_off_trimmed else field_count):
        _cut_at_value(data, sample, field, parent.location[field])
        fit_clusters(data, sample, min_size, pair)
        cost = pair[0].weight * pair[0].cost_offset + pair[1].weight * pair[1].cost_offset
        if pair[0].weight * pair[1].weight > 0 and cost < best_cost:
            best_field = field
            best_cost = cost
    if parent.size == 0 or (best_field < 0 and not splits_off_trimmed):
        return False

    parent_cost = assign_rows(data, sample, trial_clusters[:1])
    if splits_off_trimmed:
        for assignment in sample:
            assignment.label = not assignment.is_retained
            assignment.is_retained = True
    else:
        _cut_at_value(data, sample, best_field, parent.location[best_field])
    gain = parent_cost - run_steps(data, sample, min_size, pair)
    aic_penalty = 2 * field_count * (field_count + 3) / len(sample)
    # A brief mode, such as a nightly job, has too few rows to raise the mean likelihood much.
    gain_field_count = 1 if splits_off_trimmed else field_count
    min_gain = MIN_SPLIT_GAIN * gain_field_count + NARROW_SPLIT_GAIN / field_count**2 + aic_penalty
    if not (gain > min_gain and pair[0].weight * pair[1].weight > 0):
        return False
    assign_rows(data, members, pair)
    return _are_modes(data, members, pair)


@jit(python_callable=False)
def fit_mixture(data: ClusteringInput, support_fraction: float, clusters: Gaussians) -> Assignments:
    """Fit at most `len(clusters)` clusters, and return each row's assignment."""
    row_count = len(data.rows)
    assignments: Assignments = np.zeros(row_count, ASSIGNMENT)
    member_buffer = np.zeros(row_count, ASSIGNMENT)
    sample_buffer = np.zeros(row_count, ASSIGNMENT)
    trial_clusters = np.zeros(3, GAUSSIAN)
    for row in range(row_count):
        assignments[row].row = row
    for cluster in clusters:
        cluster.weight = 0.0
        cluster.is_final = False
    _retain_mcd_subset(data, support_fraction, assignments)

    min_size = max(2 * len(data.min_variances) + 6, int(MIN_CLUSTER_SHARE * row_count))
    cluster_count = 1
    fitted_count = 0
    while fitted_count < cluster_count:
        fitted_count = cluster_count
        run_steps(data, assignments, min_size, clusters[:cluster_count])
        for label in range(fitted_count):
            for splits_off_trimmed in (True, False):
                if clusters[label].is_final or cluster_count == len(clusters):
                    break
                size = 0
                trimmed_count = 0
                for assignment in assignments:
                    if assignment.label == label:
                        member_buffer[size] = assignment
                        size += 1
                        trimmed_count += not assignment.is_retained
                members = member_buffer[:size]
                if size < 2 * min_size or (splits_off_trimmed and trimmed_count < min_size):
                    continue
                if _try_split(data, members, min_size, splits_off_trimmed, sample_buffer, trial_clusters):
                    for member in members:
                        member.label = cluster_count if member.label else label
                        assignments[member.row] = member
                    cluster_count += 1
                    break
                clusters[label].is_final = not splits_off_trimmed
    return assignments

"""Concentration steps with several clusters, for at most LANES fields.

This is TCLUST (García-Escudero, Gordaliza, Matrán and Mayo-Iscar, 2008) with a trimming distance in place of
a trimming fraction. A step fits each cluster to its rows, assigns each row to the cluster in which it is most
likely, and trims the rows that are far from theirs. With one cluster that is Fast-MCD's reweighting step.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from streamdet.numerics.array_types import Float64Array
from streamdet.numerics.jit import jit
from streamdet.numerics.linalg import compute_cholesky, invert_factor
from streamdet.numerics.simd import LANES, Vector, load, multiply_add, reduce_sum, splat, store

MAX_STEP_COUNT = 3
COST_TOLERANCE = 0.02  # Steps end when one lowers the mean cost by less.
ABSOLUTE_RIDGE = 1e-5  # added to each variance
RIDGE = 0.002  # relative to each variance
SIZE_RIDGE = 0.5  # likewise, times the field count over the size of the cluster

GAUSSIAN = np.dtype(
    [
        ("location", np.float64, (LANES,)),
        ("variance", np.float64, (LANES,)),
        ("whitener", np.float64, (LANES, LANES)),  # upper triangular: precision = whitener whitenerᵀ
        ("origin", np.float64, (LANES,)),  # Scratch, like the next two: sums are of deviations from this row.
        ("sums", np.float64, (LANES,)),
        ("scatter", np.float64, (LANES, LANES)),
        ("size", np.int64),  # the number of retained rows
        ("weight", np.float64),  # 0 if the cluster is unused
        ("cost_offset", np.float64),  # log det(covariance) - 2 log(weight)
        ("is_final", np.int64),  # no split of it has succeeded
    ],
    align=True,
)
ASSIGNMENT = np.dtype([("row", np.int32), ("label", np.int32), ("is_retained", np.int32)], align=True)

type Gaussian = Any  # one GAUSSIAN record
type Gaussians = Any  # an array of them
type Assignments = Any  # an array of ASSIGNMENT records


class ClusteringInput(NamedTuple):
    rows: Float64Array  # [row, LANES]: standardized, complete, in time order, and 0 in unused lanes
    min_variances: Float64Array  # each field's least variance in a cluster, given the preceding fields
    trimming_distance: float  # squared


@jit(allocates=False, inline=True)
def whiten(cluster: Gaussian, row: Float64Array, origin: Float64Array, field_count: int) -> Vector:
    """Return `row - origin` in the coordinates in which `cluster` has the identity covariance."""
    whitened = splat(0.0)
    for field in range(field_count):
        whitened = multiply_add(whitened, row[field] - origin[field], load(cluster.whitener, (field, 0)))
    return whitened


@jit(allocates=False, python_callable=False)
def _finalize_cluster(cluster: Gaussian, min_variances: Float64Array) -> None:
    """Compute the location, the whitener and the cost offset from the sums and the weight."""
    field_count = len(min_variances)
    sums = load(cluster.sums, (0,))
    store(cluster.location, (0,), load(cluster.origin, (0,)) + sums / cluster.size)
    normalization = 1 / max(cluster.size - 1, 1)
    for field in range(field_count):
        scatter = load(cluster.scatter, (field, 0)) - cluster.sums[field] / cluster.size * sums
        store(cluster.scatter, (field, 0), scatter * normalization)
        store(cluster.whitener, (field, 0), 0.0)
        ridge = RIDGE + SIZE_RIDGE * field_count / cluster.size
        variance = max(cluster.scatter[field, field] * (1 + ridge), min_variances[field])
        cluster.variance[field] = variance + ABSOLUTE_RIDGE
        cluster.scatter[field, field] = cluster.variance[field]
    factor = cluster.scatter[:]
    log_determinant, _ = compute_cholesky(factor, field_count, min_variances)
    invert_factor(factor, field_count, cluster.whitener[:])
    cluster.cost_offset = log_determinant - 2 * math.log(cluster.weight)


@jit(allocates=False, python_callable=False)
def fit_clusters(data: ClusteringInput, assignments: Assignments, min_size: int, clusters: Gaussians) -> None:
    """Fit the largest cluster and each other one that has `min_size` retained rows; drop the rest."""
    rows = data.rows
    field_count = len(data.min_variances)
    for cluster in clusters:
        cluster.size = 0
        store(cluster.sums, (0,), 0.0)
        for field in range(field_count):
            store(cluster.scatter, (field, 0), 0.0)
    largest_size = 0
    for assignment in assignments:
        if assignment.is_retained:
            cluster = clusters[assignment.label]
            row = rows[assignment.row]
            if cluster.size == 0:
                store(cluster.origin, (0,), load(row, (0,)))
            cluster.size += 1
            largest_size = max(largest_size, cluster.size)
            deviations = load(row, (0,)) - load(cluster.origin, (0,))
            store(cluster.sums, (0,), load(cluster.sums, (0,)) + deviations)
            for field in range(field_count):
                scatter = load(cluster.scatter, (field, 0))
                deviation = row[field] - cluster.origin[field]
                store(cluster.scatter, (field, 0), multiply_add(scatter, deviation, deviations))
    if largest_size == 0:
        return
    for cluster in clusters:
        cluster.weight = 0.0
        if cluster.size >= min(min_size, largest_size):
            cluster.weight = cluster.size / len(assignments)
            _finalize_cluster(cluster, data.min_variances)


@jit(allocates=False, python_callable=False)
def assign_rows(data: ClusteringInput, assignments: Assignments, clusters: Gaussians) -> float:
    """Assign and trim the rows. Return their mean cost: -2 log likelihood, with a Student-like tail."""
    field_count = len(data.min_variances)
    limit = data.trimming_distance
    total_cost = 0.0
    for assignment in assignments:
        row = data.rows[assignment.row]
        best_cost = np.inf
        best_label = 0
        for label in range(len(clusters)):
            cluster = clusters[label]
            if cluster.weight > 0:
                whitened = whiten(cluster, row, cluster.location, field_count)
                cost = reduce_sum(whitened * whitened) + cluster.cost_offset
                best_label = label if cost < best_cost else best_label
                best_cost = min(cost, best_cost)
        cost_offset = clusters[best_label].cost_offset
        distance = best_cost - cost_offset
        assignment.label = best_label
        assignment.is_retained = distance <= limit
        if distance > limit:
            best_cost = cost_offset + limit + (field_count + 2) * math.log(distance / limit)
        total_cost += best_cost
    return total_cost / len(assignments)


@jit(allocates=False, python_callable=False)
def run_steps(data: ClusteringInput, assignments: Assignments, min_size: int, clusters: Gaussians) -> float:
    """Fit and assign in turn. Return the mean cost."""
    cost = np.inf
    for _ in range(MAX_STEP_COUNT):
        previous_cost = cost
        fit_clusters(data, assignments, min_size, clusters)
        cost = assign_rows(data, assignments, clusters)
        if abs(previous_cost - cost) < COST_TOLERANCE:
            break
    return cost

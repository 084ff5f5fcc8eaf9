"""Fits the clusters of every block to the window, in one kernel call."""

import math

import numpy as np

from streamdet.config.detector import DetectorSettings
from streamdet.detection.adaptive.blocks import partition_fields
from streamdet.detection.scaling import standardize_features
from streamdet.detection.state import layout
from streamdet.detection.state.layout import DOWN, UP, Record, Records
from streamdet.detection.state.stream_state import Model, create_empty_model
from streamdet.detection.state.tiles import copy_records
from streamdet.detection.trend import compute_gradual_trend_share, compute_trend_share
from streamdet.mcd.cluster_steps import (
    ABSOLUTE_RIDGE,
    ASSIGNMENT,
    GAUSSIAN,
    Assignments,
    ClusteringInput,
    Gaussian,
    Gaussians,
)
from streamdet.mcd.clustering import fit_mixture
from streamdet.numerics.array_types import Float64Array
from streamdet.numerics.conditional import multiply_vector
from streamdet.numerics.jit import jit
from streamdet.numerics.simd import (
    LANES,
    Vector,
    is_any,
    load,
    maximum,
    minimum,
    reduce_sum,
    splat,
    sqrt,
    store,
    where,
    widen,
)

MAX_CLUSTERS = 12  # in a block
SUPPORT_FRACTION = 0.75
TRIMMING_DEVIATIONS = 5.0  # Rows are trimmed this many standard deviations above the mean of χ².
COVERED_DEVIATIONS = 4.0  # the range of a cluster, and of the values that an independent field is fitted to
MAX_EDGE_SHARPNESS = 1.6
SMALL_CLUSTER_WEIGHT = 0.25
LOOSE_DEVIATION = 0.3  # a conditional standard deviation, in standardized units
LOOSE_WIDENING = 1.5

# These members of MODEL_TILE, by the lanes of a block.
_BLOCK_SUMMARY = np.dtype(
    [(name, np.float64, (LANES,)) for name in ("residual_scale", "trend_share", "raw_trend_share")],
    align=True,
)


def fit_adaptive_model(
    features: Float64Array, angle_period: Float64Array, settings: DetectorSettings
) -> Model:
    """`features` is the window in row order. The model has no seasonal profile."""
    model = create_empty_model(features.shape[1])
    columns, scalings = standardize_features(features, angle_period)
    related, independent = partition_fields(columns, scalings)
    partition = related + independent
    if not partition:
        return model
    blocks = np.zeros(len(partition), layout.BLOCK)
    blocks["field_indices"] = [fields + fields[:1] * (LANES - len(fields)) for fields in partition]
    blocks["field_count"] = [len(fields) for fields in partition]
    clusters = np.zeros(MAX_CLUSTERS * len(blocks), layout.CLUSTER)
    cluster_count = _fit_blocks(
        columns,
        scalings,
        len(related),
        settings.support_fraction or SUPPORT_FRACTION,
        TRIMMING_DEVIATIONS,
        blocks,
        clusters,
        model.model_fields,
    )
    return model._replace(blocks=blocks, clusters=copy_records(clusters[:cluster_count]))


@jit(allocates=False, python_callable=False)
def _fit_independent_fields(rows: Float64Array, min_variances: Float64Array, gaussian: Gaussian) -> None:
    """Fit a diagonal Gaussian to fields that are too seldom present together, and leave their residuals."""
    count = total = square_total = splat(0.0)
    for row in range(len(rows)):
        values = load(rows, (row, 0))
        is_retained = abs(values) <= COVERED_DEVIATIONS
        values = where(is_retained, values, 0.0)
        count += is_retained
        total += values
        square_total += values * values
    count = maximum(count, 1.0)
    location = total / count
    store(gaussian.location, (0,), location)
    store(gaussian.variance, (0,), maximum(square_total / count - location * location, 0.0))
    for field in range(len(min_variances)):
        gaussian.variance[field] = max(gaussian.variance[field], min_variances[field]) + ABSOLUTE_RIDGE
        store(gaussian.whitener, (field, 0), 0.0)
        gaussian.whitener[field, field] = 1 / math.sqrt(gaussian.variance[field])
    gaussian.weight = 1.0
    gaussian.cost_offset = 0.0
    # Missing values count as 0, so the others are scaled up to keep a variance of 1.
    scale = sqrt(load(gaussian.variance, (0,)) * count / len(rows))
    for row in range(len(rows)):
        values = load(rows, (row, 0))
        store(rows, (row, 0), where(abs(values) <= COVERED_DEVIATIONS, (values - location) / scale, 0.0))


@jit(allocates=False, python_callable=False)
def _write_cluster(gaussian: Gaussian, field_count: int, cluster: Record) -> None:
    cluster.weight = gaussian.weight
    cluster.cost_offset = gaussian.cost_offset
    for lane in range(field_count, LANES):
        cluster.precision[lane, lane] = 1.0
        cluster.inverse_deviation[lane] = 1.0
    for lane in range(field_count):
        for other in range(field_count):
            products = load(gaussian.whitener, (lane, 0)) * load(gaussian.whitener, (other, 0))
            cluster.precision[lane, other] = reduce_sum(products)
        cluster.location[lane] = gaussian.location[lane]
        cluster.inverse_deviation[lane] = 1 / math.sqrt(gaussian.variance[lane])
        cluster.level_scale[lane] = 1.0
        if gaussian.weight < SMALL_CLUSTER_WEIGHT:
            # A small cluster has seen few independent values of a field that it barely constrains.
            deviation = 1 / math.sqrt(cluster.precision[lane, lane])
            looseness = min(deviation / LOOSE_DEVIATION, 1.0) ** 2
            cluster.level_scale[lane] = min(max(1 / (1 + LOOSE_WIDENING * looseness), deviation), 1.0)
    for direction in (UP, DOWN):
        store(cluster.range_scale, (direction, 0), load(cluster.inverse_deviation, (0,)))
    for lane in range(LANES):
        cluster.conditional_variance[lane] = 1 / cluster.precision[lane, lane]


@jit(allocates=False, python_callable=False)
def _sharpen_inner_edges(
    rows: Float64Array, assignments: Assignments, label: int, size: int, cluster: Record
) -> None:
    """Raise `range_scale` where the cluster ends sooner than a normal one would, and other rows lie beyond.

    A piece of a curve ends where the next begins. A normal tail there would hide a row off the curve.
    """
    normal_extent = math.sqrt(2 * math.log(max(size, 8)) - 2.5)  # of `size` normal values, to within 0.3
    location = load(cluster.location, (0,))
    for direction in (UP, DOWN):
        scale = widen(load(cluster.inverse_deviation, (0,))) * (1.0 if direction == UP else -1.0)
        extent = overall_extent = splat(0.0)
        for assignment in assignments:
            if assignment.is_retained:
                deviations = (load(rows, (assignment.row, 0)) - location) * scale
                overall_extent = maximum(overall_extent, deviations)
                if assignment.label == label:
                    extent = maximum(extent, deviations)
        is_inner_edge = (overall_extent > extent + 1) & (extent > 1)
        sharpness = minimum(maximum(normal_extent / extent, 1.0), MAX_EDGE_SHARPNESS)
        store(cluster.range_scale, (direction, 0), abs(scale) * where(is_inner_edge, sharpness, 1.0))


@jit(allocates=False, python_callable=False)
def _convert_to_residuals(
    rows: Float64Array, assignments: Assignments, label: int, cluster: Record, deviations: Vector
) -> None:
    """Replace each row that has `label` with its residuals given the other fields, over `deviations`."""
    for assignment in assignments:
        if assignment.label == label:
            row = rows[assignment.row]
            store(row, (0,), load(row, (0,)) - load(cluster.location, (0,)))
            store(row, (0,), multiply_vector(cluster.precision, row) * deviations)


@jit(allocates=False, python_callable=False)
def _write_block(
    rows: Float64Array,
    assignments: Assignments,
    gaussians: Gaussians,
    block: Record,
    clusters: Records,
    summary: Record,
) -> None:
    """Append the used `gaussians` to `clusters`, and write the range and the residuals' summary."""
    used_count = 0
    for gaussian in gaussians:
        used_count += gaussian.weight > 0
    for label in range(len(gaussians)):
        if gaussians[label].weight > 0:
            cluster = clusters[block.first_cluster + block.cluster_count]
            block.cluster_count += 1
            _write_cluster(gaussians[label], block.field_count, cluster)
            if used_count > 1:
                _sharpen_inner_edges(rows, assignments, label, gaussians[label].size, cluster)
    low = splat(np.inf)
    high = splat(-np.inf)
    deviation_sum = splat(0.0)
    weight_sum = 0.0
    cluster_index = block.first_cluster
    for label in range(len(gaussians)):
        if gaussians[label].weight > 0:
            cluster = clusters[cluster_index]
            cluster_index += 1
            margin = COVERED_DEVIATIONS / load(cluster.inverse_deviation, (0,))
            low = minimum(low, load(cluster.location, (0,)) - margin)
            high = maximum(high, load(cluster.location, (0,)) + margin)
            for lane in range(LANES):
                summary.residual_scale[lane] = 1 / math.sqrt(cluster.precision[lane, lane])
            deviations = load(summary.residual_scale, (0,))
            _convert_to_residuals(rows, assignments, label, cluster, deviations)
            deviation_sum += cluster.weight * deviations
            weight_sum += cluster.weight
    store(block.low, (0,), low)
    store(block.high, (0,), high)
    store(summary.residual_scale, (0,), deviation_sum / weight_sum)
    store(summary.trend_share, (0,), compute_trend_share(rows))


@jit(allocates=False, python_callable=False)
def _write_model_fields(
    block: Record, block_index: int, summary: Record, scalings: Records, model_fields: Records
) -> None:
    for block_lane in range(block.field_count):
        field = block.field_indices[block_lane]
        scaling = scalings[field]
        model = model_fields[field // LANES]
        lane = field % LANES
        model.center[lane] = scaling.center
        model.inverse_scale[lane] = 1 / scaling.scale
        model.is_constant[lane] = scaling.is_constant
        model.step[lane] = scaling.step
        model.low[lane] = scaling.low
        model.high[lane] = scaling.high
        model.residual_scale[lane] = summary.residual_scale[block_lane] * scaling.scale
        model.trend_share[lane] = summary.trend_share[block_lane]
        model.raw_trend_share[lane] = summary.raw_trend_share[block_lane]
        model.cluster_count[lane] = block.cluster_count
        model.block_index[lane] = block_index


@jit()
def _fit_blocks(
    columns: Float64Array,
    scalings: Records,
    related_count: int,
    support_fraction: float,
    trimming_deviations: float,
    blocks: Records,
    clusters: Records,
    model_fields: Records,
) -> int:
    """Complete `blocks`, which have their fields, and write the last two arrays. Return the cluster count.

    The blocks from `related_count` on are of independent fields. `clusters` has equal room for each block.
    """
    gaussians = np.zeros(len(clusters) // len(blocks), GAUSSIAN)
    summaries = np.zeros(len(blocks), _BLOCK_SUMMARY)
    cluster_count = 0
    for block_index in range(len(blocks)):
        block = blocks[block_index]
        summary = summaries[block_index]
        rows = np.zeros((columns.shape[1], LANES))
        min_variances = np.zeros(block.field_count)
        for lane in range(block.field_count):
            field = block.field_indices[lane]
            min_variances[lane] = scalings[field].min_variance
            for row in range(len(rows)):
                rows[row, lane] = columns[field, row]
        store(summary.raw_trend_share, (0,), compute_gradual_trend_share(rows))

        if block_index < related_count:
            complete_count = 0
            for row in range(len(rows)):
                values = load(rows, (row, 0))
                store(rows, (complete_count, 0), values)
                complete_count += not is_any(~(values == values))
            rows = rows[:complete_count]
            trimming_distance = block.field_count + trimming_deviations * math.sqrt(2 * block.field_count)
            data = ClusteringInput(rows, min_variances, trimming_distance)
            assignments = fit_mixture(data, support_fraction, gaussians)
            block_gaussians = gaussians
        else:
            _fit_independent_fields(rows, min_variances, gaussians[0])
            assignments = np.zeros(0, ASSIGNMENT)
            block_gaussians = gaussians[:1]
        block.first_cluster = cluster_count
        _write_block(rows, assignments, block_gaussians, block, clusters, summary)
        _write_model_fields(block, block_index, summary, scalings, model_fields)
        cluster_count += block.cluster_count
    return cluster_count

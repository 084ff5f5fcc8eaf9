"""Evaluates a row against the clusters of each block."""

import numpy as np

from streamdet.detection.cause_columns import LEVEL, RANGE, SEASON
from streamdet.detection.state.features import mask_first_lanes
from streamdet.detection.state.layout import DOWN, UP, Record
from streamdet.detection.state.rules import is_context, is_deviation_ignored
from streamdet.detection.state.views import (
    get_blocks,
    get_channels,
    get_clusters,
    get_model_fields,
    get_tile_count,
)
from streamdet.numerics.conditional import compute_conditionals, compute_distance, multiply_vector
from streamdet.numerics.jit import jit
from streamdet.numerics.simd import (
    LANES,
    Vector,
    gather,
    is_any,
    load,
    reduce_sum,
    scatter,
    sqrt,
    store,
    where,
)

TRANSIT_DEVIATIONS = 4.0  # A step of this many of the cluster's standard deviations is a movement.
SETTLING_DEVIATIONS = 1.5  # likewise, for the step after one
OUTSKIRTS_DISTANCE = 3.0  # A row is in a cluster's outskirts beyond this distance, for one field.
# A row is scheduled if it is within MAX_SCHEDULED_RESIDUAL of a baseline that is far from its cluster.
MAX_SCHEDULED_RESIDUAL = 3.0
MIN_SCHEDULED_DEVIATION = 5.0
MISFIT_DISTANCE_PER_FIELD = 2.5  # squared
MAX_REMAINING_SHARE = 0.35  # of the squared distance from the most likely cluster
MIN_IGNORED_RESIDUAL = 2.0


@jit(allocates=False, python_callable=False)
def _is_in_transit(stream: Record, work: Record, block: Record, cluster: Record) -> bool:
    """Return whether the row is on its way between modes: inside their range, and moving without turning."""
    if block.cluster_count == 1:
        return False
    is_moving = False
    for lane in range(block.field_count):
        field = block.field_indices[lane]
        if work.standardized[field] < block.low[lane] or work.standardized[field] > block.high[lane]:
            return False
        tile = get_channels(stream)[field // LANES]
        scale = get_model_fields(stream)[field // LANES].inverse_scale[field % LANES]
        scale *= cluster.inverse_deviation[lane]
        change = (work.feature[field] - tile.last_feature[field % LANES]) * scale
        last_change = tile.last_change[field % LANES] * scale
        if abs(work.lane_centered[lane]) * cluster.inverse_deviation[lane] > SETTLING_DEVIATIONS:
            # A movement must not turn back, and may slow down as it arrives.
            min_change = TRANSIT_DEVIATIONS
            if abs(last_change) > TRANSIT_DEVIATIONS:
                min_change = SETTLING_DEVIATIONS if change * last_change > 0 else np.inf
            is_moving |= abs(change) > min_change
    return bool(is_moving)


@jit(allocates=False, python_callable=False)
def _is_scheduled(stream: Record, work: Record, block: Record, cluster: Record) -> bool:
    """Return whether the season expects what no cluster holds, such as a job too brief to have one."""
    for lane in range(block.field_count):
        field = block.field_indices[lane]
        model = get_model_fields(stream)[field // LANES]
        baseline = (work.season_mean[field] - model.center[field % LANES]) * model.inverse_scale[
            field % LANES
        ]
        deviation = abs(baseline - cluster.location[lane]) * cluster.inverse_deviation[lane]
        if (
            deviation > MIN_SCHEDULED_DEVIATION
            and abs(work.statistic[SEASON, field]) < MAX_SCHEDULED_RESIDUAL
        ):
            return True
    return False


@jit(allocates=False, inline=True)
def _is_in_outskirts(block: Record, squared_distance: float) -> bool:
    return bool(squared_distance > OUTSKIRTS_DISTANCE**2 + block.field_count - 1)


@jit(allocates=False, inline=True)
def _read_block(work: Record, block: Record) -> Vector:
    is_used = mask_first_lanes(block.field_count)
    return where(is_used, gather(work.standardized, block.field_indices), 0.0)


@jit(allocates=False, python_callable=False)
def _find_likeliest_cluster(stream: Record, work: Record, block: Record) -> int:
    values = _read_block(work, block)
    best_index = block.first_cluster
    best_cost = np.inf
    for index in range(block.first_cluster, block.first_cluster + block.cluster_count):
        cluster = get_clusters(stream)[index]
        store(work.lane_centered, (0,), values - load(cluster.location, (0,)))
        squared_distance, log_determinant_change, _ = compute_distance(
            cluster.precision, work.lane_centered, work.lane_matrix, work.lane_means
        )
        cost = squared_distance + log_determinant_change + cluster.cost_offset
        if cost < best_cost:
            best_cost = cost
            best_index = index
    return int(best_index)


@jit(allocates=False, python_callable=False)
def _evaluate_incomplete_row(work: Record, cluster: Record) -> float:
    squared_distance, _ = compute_conditionals(
        cluster.precision, work.lane_centered, work.lane_matrix, work.lane_means, work.lane_scales
    )
    return squared_distance


@jit(allocates=False, inline=True)
def _evaluate_lanes(work: Record, block: Record, cluster: Record) -> float:
    """Write the block's conditional means and deviations in its own lanes. Return the squared distance."""
    centered = _read_block(work, block) - load(cluster.location, (0,))
    store(work.lane_centered, (0,), centered)
    if is_any(~(centered == centered)):
        squared_distance = _evaluate_incomplete_row(work, cluster)
    else:
        product = multiply_vector(cluster.precision, work.lane_centered)
        squared_distance = max(reduce_sum(centered * product), 0.0)
        variance = load(cluster.conditional_variance, (0,))
        store(work.lane_means, (0,), centered - product * variance)
        store(work.lane_scales, (0,), sqrt(variance))
    return squared_distance


@jit(allocates=False, inline=True)
def _write_conditionals(work: Record, block: Record, cluster: Record) -> None:
    """Copy the result of `_evaluate_lanes` to the block's fields."""
    location = load(cluster.location, (0,))
    scatter(work.cluster_mean, block.field_indices, location)
    scatter(work.conditional_mean, block.field_indices, location + load(work.lane_means, (0,)))
    scatter(work.conditional_deviation, block.field_indices, load(work.lane_scales, (0,)))


@jit(allocates=False, inline=True)
def _evaluate_cluster(stream: Record, work: Record, block: Record, cluster_index: int) -> float:
    cluster = get_clusters(stream)[cluster_index]
    squared_distance = _evaluate_lanes(work, block, cluster)
    _write_conditionals(work, block, cluster)
    return squared_distance


@jit(allocates=False, python_callable=False)
def evaluate_block(stream: Record, work: Record, block: Record) -> tuple[float, int]:
    """Evaluate the block in its most likely cluster. Return the squared distance and that cluster's index."""
    index = block.first_cluster if block.cluster_count == 1 else _find_likeliest_cluster(stream, work, block)
    return _evaluate_cluster(stream, work, block, index), index


@jit(allocates=False, inline=True)
def get_residual(work: Record, field: int) -> float:
    return float(
        (work.standardized[field] - work.conditional_mean[field]) / work.conditional_deviation[field]
    )


@jit(allocates=False, python_callable=False)
def _mask_ignored_field(stream: Record, work: Record, block: Record) -> bool:
    """Treat the block's most deviant field as missing if a rule ignores its deviation. Return whether."""
    deviant_field = -1
    max_residual = MIN_IGNORED_RESIDUAL
    for lane in range(block.field_count):
        residual = abs(get_residual(work, block.field_indices[lane]))
        if residual > max_residual:
            deviant_field = block.field_indices[lane]
            max_residual = residual
    if deviant_field < 0:
        return False
    deviation = work.standardized[deviant_field] - work.conditional_mean[deviant_field]
    if not is_deviation_ignored(stream, deviant_field, deviation):
        return False
    work.standardized[deviant_field] = np.nan
    return True


@jit(allocates=False, python_callable=False)
def _select_cluster(stream: Record, work: Record, block: Record) -> tuple[float, int]:
    """Like `evaluate_block`, but prefer the previous row's cluster if it explains all fields but one.

    A fault in one field can move a row to the outskirts of another cluster, where it would look mild.
    """
    squared_distance, cluster_index = evaluate_block(stream, work, block)
    first_field = block.field_indices[0]
    last_clusters = get_channels(stream)[first_field // LANES].last_cluster
    last_index = last_clusters[first_field % LANES]
    is_in_outskirts = _is_in_outskirts(block, squared_distance)
    is_other = last_index != cluster_index and 0 <= last_index - block.first_cluster < block.cluster_count
    is_misfit = squared_distance > MISFIT_DISTANCE_PER_FIELD * block.field_count
    if is_in_outskirts and is_misfit and is_other and block.field_count > 1:
        last_distance = _evaluate_cluster(stream, work, block, int(last_index))
        max_reduction = 0.0
        for lane in range(block.field_count):
            max_reduction = max(max_reduction, get_residual(work, block.field_indices[lane]) ** 2)
        if last_distance - max_reduction < MAX_REMAINING_SHARE * squared_distance:
            return last_distance, int(last_index)
        _evaluate_cluster(stream, work, block, cluster_index)
    if not is_in_outskirts:
        last_clusters[first_field % LANES] = cluster_index
    return squared_distance, cluster_index


@jit(allocates=False, python_callable=False)
def _has_context(stream: Record, block: Record) -> bool:
    has_context = False
    for lane in range(block.field_count):
        has_context |= is_context(stream, block.field_indices[lane])
    return has_context


@jit(allocates=False, inline=True)
def evaluate_mixture(stream: Record, work: Record) -> float:
    """Write the LEVEL and RANGE statistics of every field, and return the row's squared distance.

    A block with one cluster may lack its conditional means and deviations until `complete_conditionals`.
    """
    for offset in range(0, get_tile_count(stream) * LANES, LANES):
        store(work.conditional_mean, (offset,), np.nan)
        store(work.statistic, (LEVEL, offset), np.nan)
        store(work.statistic, (RANGE, offset), np.nan)
    has_rules = stream.config.has_deviation_rules > 0
    total = 0.0
    for block in get_blocks(stream):
        if block.cluster_count == 1:
            cluster_index = block.first_cluster
            squared_distance = _evaluate_lanes(work, block, get_clusters(stream)[cluster_index])
            if has_rules or work.needs_expected:
                _write_conditionals(work, block, get_clusters(stream)[cluster_index])
        else:
            squared_distance, cluster_index = _select_cluster(stream, work, block)
        while has_rules and _mask_ignored_field(stream, work, block):
            squared_distance, cluster_index = evaluate_block(stream, work, block)
        total += squared_distance
        cluster = get_clusters(stream)[cluster_index]
        if _is_in_outskirts(block, squared_distance) and (
            _is_scheduled(stream, work, block, cluster) or _is_in_transit(stream, work, block, cluster)
        ):
            continue
        deviations = load(work.lane_centered, (0,))
        residuals = (deviations - load(work.lane_means, (0,))) / load(work.lane_scales, (0,))
        scatter(work.statistic[LEVEL], block.field_indices, residuals * load(cluster.level_scale, (0,)))
        range_scale = where(
            deviations > 0, load(cluster.range_scale, (UP, 0)), load(cluster.range_scale, (DOWN, 0))
        )
        # A field that follows its context out of the usual range is healthy.
        if not (stream.config.has_context and _has_context(stream, block)):
            scatter(work.statistic[RANGE], block.field_indices, deviations * range_scale)
    return total


@jit(allocates=False, inline=True)
def complete_conditionals(stream: Record, work: Record) -> None:
    for block in get_blocks(stream):
        if block.cluster_count == 1:
            evaluate_block(stream, work, block)

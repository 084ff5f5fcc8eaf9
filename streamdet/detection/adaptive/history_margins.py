"""Raises the thresholds of a field whose history may not yet show its range."""

from streamdet.detection.state.layout import Record
from streamdet.detection.state.views import get_model_fields, get_tile_count
from streamdet.numerics.jit import jit
from streamdet.numerics.simd import Vector, load, maximum, minimum, reduce_max, where

TREND_MARGIN = 15.0  # times the squared trend share
MIN_EFFECTIVE_SAMPLE_SIZE = 12.0  # the one at which a threshold doubles
MAX_SAMPLE_SIZE_MARGIN = 8.0
# A smooth cycle changes as slowly as a random walk, but shows its range. So the margin for the sample size
# applies fully only from this trend share.
WANDERING_TREND_SHARE = 0.2
FIRST_CYCLE_SECONDS = 100_000
FIRST_CYCLE_MARGIN = 40.0  # times the raw trend share beyond the next constant
MIN_CYCLE_TREND_SHARE = 0.1
MIN_CYCLE_SECONDS = 7200
MAX_SHARED_MARGIN = 3.0


@jit(allocates=False, inline=True)
def _compute_first_cycle_margin(stream: Record, tile_index: int) -> Vector:
    """Until a whole day has been seen, a field that is on the move may be following a daily cycle."""
    has_accepted_rows = stream.offered_count != stream.learnt_count
    is_first_cycle = 0 < stream.clock.elapsed_seconds < FIRST_CYCLE_SECONDS and not has_accepted_rows
    trend_share = load(get_model_fields(stream)[tile_index].raw_trend_share, (0,))
    return is_first_cycle * FIRST_CYCLE_MARGIN * maximum(trend_share - MIN_CYCLE_TREND_SHARE, 0.0)


@jit(allocates=False, inline=True)
def compute_shared_margin(stream: Record) -> float:
    """Once a cycle can have moved one field, the others may be about to follow it."""
    margin = 0.0
    if stream.clock.elapsed_seconds > MIN_CYCLE_SECONDS:
        for tile_index in range(get_tile_count(stream)):
            margin = max(margin, reduce_max(_compute_first_cycle_margin(stream, tile_index)))
    return min(margin, MAX_SHARED_MARGIN)


@jit(allocates=False, inline=True)
def compute_history_margin(stream: Record, tile_index: int, autocorrelation: Vector) -> Vector:
    """Return the share by which each field's thresholds are raised."""
    model = get_model_fields(stream)[tile_index]
    rows_per_cluster = max(stream.learnt_count, 1) / load(model.cluster_count, (0,))
    shortage = MIN_EFFECTIVE_SAMPLE_SIZE / (rows_per_cluster * (1 - autocorrelation) / 2)
    trend_share = load(model.trend_share, (0,))
    wandering = minimum((trend_share + load(model.raw_trend_share, (0,))) / WANDERING_TREND_SHARE, 1.0)
    margin = (
        wandering * minimum(shortage * shortage, MAX_SAMPLE_SIZE_MARGIN)
        + TREND_MARGIN * trend_share * trend_share
        + _compute_first_cycle_margin(stream, tile_index)
    )
    return where(load(model.is_constant, (0,)), 0.0, margin)

"""The value that a model expects of each field."""

import math

import numpy as np

from streamdet.detection.cause_columns import (
    CAUSE_CHANNEL,
    CAUSE_EXPECTED,
    CAUSE_FIELD,
    CAUSE_SHARE,
    CAUSE_VALUE,
    MAX_CAUSES,
)
from streamdet.detection.state.layout import Record
from streamdet.detection.state.views import get_features, get_model_fields, get_rules, get_tile_count
from streamdet.numerics.jit import jit
from streamdet.numerics.simd import LANES, Mask, Vector, load, maximum, minimum, store, where

# Beyond this many standard deviations from its baseline, a field is expected at the baseline even if the
# other fields explain it, since they may share the fault.
MAX_SEASON_RESIDUAL = 3.0
MAX_EXTRAPOLATION_SPANS = 0.5  # of the window's range


@jit(allocates=False, inline=True)
def _is_implausible(model: Record, feature: Vector, mean: Vector) -> Mask:
    """A mean that lies far beyond both the window's range and the value comes from other faulty fields."""
    low = load(model.low, (0,))
    high = load(model.high, (0,))
    margin = MAX_EXTRAPOLATION_SPANS * (high - low)
    is_outside: Mask = (mean < minimum(low, feature) - margin) | (mean > maximum(high, feature) + margin)
    return is_outside


@jit(allocates=False, python_callable=False)
def write_expected(stream: Record, work: Record) -> None:
    """Write `work.expected` and its deviation: the conditional mean or the baseline, whichever is tighter."""
    for tile_index in range(get_tile_count(stream)):
        model = get_model_fields(stream)[tile_index]
        offset = tile_index * LANES
        scale = 1 / load(model.inverse_scale, (0,))
        mean = load(model.center, (0,)) + load(work.conditional_mean, (offset,)) * scale
        if not (stream.config.is_classic or stream.config.has_context):
            cluster_mean = load(model.center, (0,)) + load(work.cluster_mean, (offset,)) * scale
            mean = where(_is_implausible(model, load(work.feature, (offset,)), mean), cluster_mean, mean)
        deviation = load(work.conditional_deviation, (offset,)) * scale
        season_mean = load(work.season_mean, (offset,))
        season_deviation = load(work.season_deviation, (offset,))
        is_off_season = (
            abs(load(work.feature, (offset,)) - season_mean) > MAX_SEASON_RESIDUAL * season_deviation
        )
        is_seasonal = (season_mean == season_mean) * (is_off_season + (season_deviation < deviation))
        mean = where(is_seasonal, season_mean, mean)
        is_counter = load(get_features(stream)[tile_index].is_counter, (0,))
        store(work.expected, (offset,), where(is_counter, mean + load(work.previous_value, (offset,)), mean))
        deviation = where(is_seasonal, season_deviation, deviation)
        store(work.expected_deviation, (offset,), where(mean == mean, deviation, np.nan))
    if stream.config.has_value_rules:
        for field in range(stream.config.field_count):
            period = get_rules(stream)[field // LANES].angle_period[field % LANES]
            if period > 0 and not math.isnan(work.value[field]):
                work.expected[field] += work.value[field] - work.feature[field]


@jit(allocates=False, python_callable=False)
def add_cause(work: Record, rank: int, field: int, share: float, channel: int) -> None:
    """Write the cause at `rank` of `work.causes`, and end the list after it."""
    work.causes[rank, CAUSE_FIELD] = field
    work.causes[rank, CAUSE_SHARE] = share
    work.causes[rank, CAUSE_CHANNEL] = channel
    for later_rank in range(rank + 1, MAX_CAUSES):
        work.causes[later_rank, CAUSE_FIELD] = -1


@jit(allocates=False, python_callable=False)
def write_cause_values(work: Record) -> None:
    for rank in range(MAX_CAUSES):
        field = int(work.causes[rank, CAUSE_FIELD])
        if field >= 0:
            work.causes[rank, CAUSE_VALUE] = work.value[field]
            work.causes[rank, CAUSE_EXPECTED] = work.expected[field]

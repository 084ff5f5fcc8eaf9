"""Calibrates each statistic's threshold from its typical scale and its routine peak.

A statistic whose routine peak is no higher than a normal variable's gets the normal quantile of its share of
`false_alarm_rate`. One with a heavier tail is extrapolated from its routine peak, and its scores grow more
slowly beyond the threshold.
"""

import math

import numpy as np
from scipy.special import ndtri

from streamdet.detection.adaptive.filters import MAX_RUN_LENGTH, NOISE_SMOOTHING, SHIFT_SMOOTHING
from streamdet.detection.adaptive.history_margins import compute_history_margin, compute_shared_margin
from streamdet.detection.adaptive.period_statistics import (
    compute_normal_peak,
    compute_routine_peak,
    compute_typical_scale,
)
from streamdet.detection.cause_columns import CHANNEL_COUNT, LEVEL, NOISE, RANGE, SHIFT, SPIKE, STUCK
from streamdet.detection.state.features import fill_missing
from streamdet.detection.state.layout import DOWN, UP, Record
from streamdet.detection.state.views import get_channels, get_model_fields, get_tile_count
from streamdet.numerics.jit import jit
from streamdet.numerics.simd import Vector, load, log, maximum, minimum, reduce_sum, splat, sqrt, store, where

TESTS_PER_FIELD = 4  # The effective number of independent tests among a field's channels and directions.
MAX_WIDTH = 64  # Log width is the logarithm of the field count, up to this one.

# By channel, in the order LEVEL, RANGE, SHIFT, SPIKE, SEASON, NOISE, STUCK:
# the scale of the statistic for independent normal rows, below which it is never calibrated;
MIN_SCALES = (1.0, 1.0, math.sqrt(SHIFT_SMOOTHING / 2), 0.02, 1.0, 0.8 * math.sqrt(NOISE_SMOOTHING / 2), 3.0)
# the factor on its normal quantile, which exceeds 1 where flags come in runs;
MARGINS = (1.0, 1.1, 1.5, 1.0, 1.2, 1.25, 1.6)
# and the share by which an irregular field's threshold is raised, besides WIDE_IRREGULAR_MARGIN.
IRREGULAR_MARGINS = (0.0, 0.0, 0.1, 0.0, 0.0, 1.5, 0.6)

MIN_SPIKE_STEPS = 1.5  # A quantized field that drifts must change by one step at some time.
UNCALIBRATED_SCALE = 1.5  # of LEVEL and RANGE, for a field that no period has seen
SHIFT_TREND_VARIANCE = 3.5  # times the trend share, added to the variance of SHIFT

# Tail weight is the logarithm of the routine peak over the normal one.
EXTRAPOLATION_POWER = 0.25  # per unit of tail weight
WIDE_EXTRAPOLATION_POWER = 0.3  # likewise, per unit of log width
SCORE_DAMPING = 1.4  # The score's exponent is 1 / (1 + SCORE_DAMPING × tail weight).
MAX_FILTER_EXPONENT = 0.6  # for SHIFT, NOISE and STUCK, so that they rank below a large deviation
CONSTANT_FIELD_EXPONENT = 0.015  # A constant field has no scale, so the size of its change says little.

# A field is irregular if it is bursty or its residual is autocorrelated, as most real metrics are.
WIDE_IRREGULAR_MARGIN = 0.25  # per unit of log width
WIDE_BURST_ALLOWANCE = 0.3  # likewise; half of it if no field is irregular
MIN_NORMAL_SCALE = 0.9  # A typical residual that is smaller than its model's leaves the variance to bursts.


@jit(allocates=False, python_callable=False)
def _compute_log_width(stream: Record) -> float:
    return math.log(min(stream.config.field_count, MAX_WIDTH))


@jit(allocates=False, python_callable=False)
def compute_burst_allowance(stream: Record) -> float:
    """Return the log score that is no evidence of a fault, since some irregular field is often in a burst."""
    share = min(0.5 + stream.calibration.irregularity, 1.0)
    return float(WIDE_BURST_ALLOWANCE * _compute_log_width(stream) * share)


def compute_normal_quantiles(false_alarm_rate: float, field_count: int) -> list[float]:
    """Return, by channel, the threshold of a standard normal statistic."""
    quantile = -float(ndtri(false_alarm_rate / (TESTS_PER_FIELD * field_count)))
    return [quantile * margin for margin in MARGINS]


@jit(allocates=False, python_callable=False)
def _compute_scale(stream: Record, work: Record, tile_index: int, channel: int) -> Vector:
    scale = maximum(compute_typical_scale(stream, work, tile_index, channel), MIN_SCALES[channel])
    if channel == SHIFT:
        trend_share = load(get_model_fields(stream)[tile_index].trend_share, (0,))
        level_scale = load(get_channels(stream)[tile_index].level_scale, (0,))
        scale = sqrt(scale * scale + SHIFT_TREND_VARIANCE * trend_share * level_scale * level_scale)
    return fill_missing(scale, UNCALIBRATED_SCALE if channel in (LEVEL, RANGE) else np.inf)


@jit(allocates=False, inline=True)
def _grade_departure(departure: Vector) -> Vector:
    """A departure from independent normal rows counts from 0.1, which sampling noise reaches, up to 0.35."""
    return minimum(4 * maximum(fill_missing(departure, 0.0) - 0.1, 0.0), 1.0)


@jit(allocates=False, inline=True)
def _measure_irregularity(stream: Record, work: Record, tile_index: int) -> tuple[Vector, Vector]:
    """Return each field's burstiness and the autocorrelation of its residual, both from 0 to 1."""
    level_scale = compute_typical_scale(stream, work, tile_index, LEVEL)
    departure = MIN_NORMAL_SCALE - level_scale
    for channel in (LEVEL, SPIKE):
        normal_peak = compute_normal_peak(stream) * _compute_scale(stream, work, tile_index, channel)
        for direction in (UP, DOWN):
            peak = compute_routine_peak(stream, work, tile_index, channel, direction)
            departure = maximum(departure, peak / normal_peak - 1)
    # For a normal AR(1) residual, the mean change over the scale gives the autocorrelation.
    relative_change = load(get_channels(stream)[tile_index].usual_noise, (0,)) / level_scale
    autocorrelation = maximum(fill_missing(1 - math.pi / 4 * relative_change * relative_change, 0.0), 0.0)
    return _grade_departure(departure), autocorrelation


@jit(allocates=False, inline=True)
def _write_threshold(
    stream: Record, work: Record, tile_index: int, channel: int, irregularity: Vector, factor: Vector
) -> None:
    """Write the channel's thresholds, multiplied by `factor`, and its exponents."""
    tile = get_channels(stream)[tile_index]
    is_constant = load(get_model_fields(stream)[tile_index].is_constant, (0,))
    step = load(get_model_fields(stream)[tile_index].step, (0,))
    log_width = _compute_log_width(stream)
    normal_peak = compute_normal_peak(stream)
    margin = irregularity * (WIDE_IRREGULAR_MARGIN * log_width + IRREGULAR_MARGINS[channel])
    quantile_ratio = stream.config.normal_quantiles[channel] / normal_peak * (1 + margin)
    tail_power = EXTRAPOLATION_POWER + WIDE_EXTRAPOLATION_POWER * log_width
    least_peak = normal_peak * _compute_scale(stream, work, tile_index, channel)
    for direction in (UP, DOWN):
        peak = maximum(least_peak, compute_routine_peak(stream, work, tile_index, channel, direction))
        tail_weight = where(peak > least_peak, log(peak / least_peak), 0.0)
        extrapolation = 1 + tail_power * tail_weight * maximum(log(quantile_ratio), 0.0)
        threshold = peak * quantile_ratio * extrapolation * factor
        exponent = 1 / (1 + SCORE_DAMPING * tail_weight)
        if channel in (SHIFT, NOISE, STUCK):
            exponent = minimum(exponent, MAX_FILTER_EXPONENT)
        if channel == SPIKE:
            threshold = maximum(threshold, MIN_SPIKE_STEPS * step)
        if channel == STUCK:
            threshold = where(threshold > MAX_RUN_LENGTH, np.inf, threshold)
        store(tile.threshold, (channel, direction, 0), threshold)
        store(tile.exponent, (channel, direction, 0), where(is_constant, CONSTANT_FIELD_EXPONENT, exponent))


@jit(allocates=False, python_callable=False)
def update_thresholds(stream: Record, work: Record) -> None:
    shared_margin = compute_shared_margin(stream)
    irregular_count = 0.0
    for tile_index in range(get_tile_count(stream)):
        level_scale = _compute_scale(stream, work, tile_index, LEVEL)
        store(get_channels(stream)[tile_index].level_scale, (0,), level_scale)
        burstiness, autocorrelation = _measure_irregularity(stream, work, tile_index)
        persistence = _grade_departure(autocorrelation)
        irregular_count += reduce_sum(maximum(burstiness, persistence))
        history_margin = compute_history_margin(stream, tile_index, autocorrelation)
        for channel in range(CHANNEL_COUNT):
            uses_model = channel in (LEVEL, RANGE, SHIFT, NOISE)
            factor = 1 + (history_margin if uses_model else splat(0.0))
            if uses_model or channel == SPIKE:
                factor += shared_margin
            # Differencing removes the persistence from SPIKE and NOISE.
            irregularity = burstiness if channel in (SPIKE, NOISE) else maximum(burstiness, persistence)
            _write_threshold(stream, work, tile_index, channel, irregularity, factor)
    stream.calibration.irregularity = irregular_count / stream.config.field_count

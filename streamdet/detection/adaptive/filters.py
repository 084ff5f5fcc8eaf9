"""The statistics that depend on earlier rows: SHIFT, NOISE, SPIKE and STUCK. `channels` defines them."""

import math

import numpy as np

from streamdet.detection.cause_columns import LEVEL, NOISE, RANGE, SEASON, SHIFT, SPIKE, STUCK
from streamdet.detection.state.features import MAX_STANDARDIZED, clip, fill_missing, wrap_angle
from streamdet.detection.state.layout import DOWN, UP, Record
from streamdet.detection.state.views import get_channels, get_rules
from streamdet.numerics.array_types import Float64Array
from streamdet.numerics.jit import jit
from streamdet.numerics.simd import LANES, Mask, Vector, is_any, load, maximum, minimum, narrow, store, where

SHIFT_SMOOTHING = 0.03
MAX_MILD_SCORE = 2.0  # SHIFT skips larger LEVEL scores, so that it has little to forget after a large fault.
SHIFT_CLIP = 3.0  # in units of level_scale
# SHIFT and NOISE are at most CONFIRMATION_FACTOR times a faster EWMA, so that flags stop when the fault does.
CONFIRMATION_SMOOTHING = 0.2
CONFIRMATION_FACTOR = 1.5
NOISE_SMOOTHING = 0.05
NOISE_CLIP = 3.5
MIN_USUAL_NOISE = 0.12  # A refit can change the noise of a smoother residual many times over.
SPIKE_SMOOTHING = 0.25
MAX_SPIKE_LAG = 3.0  # The EWMA stays within this many thresholds of the field, so it soon forgets a glitch.
MAX_LAG_THRESHOLD = 5.0  # in standardized units, for a field that has no threshold yet
MAX_SPIKE_PER_BASELINE_DEVIATION = 1.5  # A jump that arrives at the seasonal baseline was expected.
WRAP_SPAN_SHARE = 0.8  # of the range of the window
# A jump of this many of a cluster's standard deviations may be a switch between modes. It scores at most
# SPIKE_SCORE_PER_DEVIATION times the largest of the LEVEL, RANGE and SEASON statistics.
MODE_SWITCH_DEVIATIONS = 5.0
SPIKE_SCORE_PER_DEVIATION = 0.55
MIN_MODAL_SPIKE = 0.3  # standardized; a quiet mode may have set the threshold
MAX_RUN_LENGTH = 256.0
REST_DEVIATION = 0.005  # A field that varies less in its cluster, in standardized units, is meant to rest.


@jit(allocates=False, inline=True)
def _smooth(averages: Float64Array, values: Vector, smoothing: float, is_updated: Mask) -> Vector:
    """Advance eight EWMAs in place, and return them."""
    average = load(averages, (0,))
    average = where(is_updated, average + smoothing * (values - average), average)
    store(averages, (0,), average)
    return average


@jit(allocates=False, inline=True)
def update_shift(work: Record, tile: Record, offset: int) -> None:
    residual = load(work.statistic, (LEVEL, offset))
    is_present = residual == residual
    threshold = where(
        residual > 0, load(tile.threshold, (LEVEL, UP, 0)), load(tile.threshold, (LEVEL, DOWN, 0))
    )
    is_mild = abs(residual) < MAX_MILD_SCORE * threshold
    clipped = clip(residual, SHIFT_CLIP * load(tile.level_scale, (0,)))
    fast = _smooth(tile.fast_residual, clipped, CONFIRMATION_SMOOTHING, is_present)
    slow = _smooth(tile.slow_residual, clipped, SHIFT_SMOOTHING, is_mild)
    confirmation = where(slow > 0, fast, -fast)
    # A shift has ended when the fast filter changes its sign.
    restart = 0.5 * load(tile.threshold, (SHIFT, UP, 0))
    store(tile.slow_residual, (0,), where(confirmation < 0, clip(slow, restart), slow))
    shift = clip(slow, CONFIRMATION_FACTOR * maximum(confirmation, 0.0))
    store(work.statistic, (SHIFT, offset), where(is_present, shift, np.nan))


@jit(allocates=False, inline=True)
def update_noise(work: Record, tile: Record, offset: int, usual_noise_smoothing: float) -> None:
    residual = load(work.statistic, (LEVEL, offset))
    last_residual = load(tile.last_residual, (0,))
    store(tile.last_residual, (0,), fill_missing(residual, last_residual))
    usual = maximum(load(tile.usual_noise, (0,)), MIN_USUAL_NOISE)
    change = minimum(abs(residual - last_residual) / usual, NOISE_CLIP)
    has_change = change == change
    fast = _smooth(tile.fast_noise, change, CONFIRMATION_SMOOTHING, has_change)
    slow = _smooth(tile.slow_noise, change, NOISE_SMOOTHING, has_change)
    _smooth(tile.usual_noise, change * usual, usual_noise_smoothing, has_change)
    noise = maximum(minimum(slow - 1, CONFIRMATION_FACTOR * (fast - 1)), 0.0)
    store(work.statistic, (NOISE, offset), where(has_change, noise, np.nan))


@jit(allocates=False, inline=True)
def update_spike(work: Record, tile: Record, model: Record, offset: int, feature: Vector) -> None:
    # A jump from one end of the field's known range to the other is an angle that wraps, or a switch.
    low = load(model.low, (0,))
    span = load(model.high, (0,)) - low
    is_wrap = (abs(feature - load(tile.last_feature, (0,))) > WRAP_SPAN_SHARE * span) & (
        abs(feature - low - 0.5 * span) < 0.55 * span
    )
    local_level = where(is_wrap, feature, fill_missing(load(tile.local_level, (0,)), feature))
    innovation = feature - local_level
    spike = narrow(innovation * load(model.inverse_scale, (0,)))
    max_lag = MAX_SPIKE_LAG * minimum(load(tile.threshold, (SPIKE, UP, 0)), MAX_LAG_THRESHOLD)
    retained_share = narrow(1 - SPIKE_SMOOTHING)
    if is_any(abs(spike) > max_lag):
        retained_share = minimum(retained_share, max_lag / abs(spike))
    off_baseline = narrow(abs(feature - load(work.season_mean, (offset,))) * load(model.inverse_scale, (0,)))
    max_spike = minimum(narrow(MAX_STANDARDIZED), MAX_SPIKE_PER_BASELINE_DEVIATION * off_baseline)
    store(work.local_level, (offset,), local_level)
    store(tile.local_level, (0,), fill_missing(feature - retained_share * innovation, local_level))
    store(work.statistic, (SPIKE, offset), clip(spike, max_spike))


@jit(allocates=False, inline=True)
def get_max_spike_score(work: Record, model: Record, offset: int, has_context: bool) -> Vector:
    """Return a limit that keeps a switch between known modes, or one of the context, from being flagged."""
    spike = abs(load(work.statistic, (SPIKE, offset)))
    deviation = narrow(0.0)
    for channel in (LEVEL, RANGE, SEASON):
        deviation = maximum(deviation, abs(load(work.statistic, (channel, offset))))
    if has_context:
        return SPIKE_SCORE_PER_DEVIATION * deviation
    is_switch = spike > MODE_SWITCH_DEVIATIONS * narrow(load(work.conditional_deviation, (offset,)))
    max_score = minimum(
        spike * (1 / MIN_MODAL_SPIKE), where(is_switch, SPIKE_SCORE_PER_DEVIATION * deviation, np.inf)
    )
    return where(narrow(load(model.cluster_count, (0,))) > 1, max_score, np.inf)


@jit(allocates=False, inline=True)
def update_run_length(work: Record, tile: Record, model: Record, offset: int, feature: Vector) -> None:
    last_feature = load(tile.last_feature, (0,))
    store(tile.last_feature, (0,), fill_missing(feature, last_feature))
    store(tile.last_change, (0,), fill_missing(feature - last_feature, 0.0))
    # A forward-filled value was not measured, so it says nothing about the sensor.
    is_measured = (feature == feature) & (load(work.is_forward_filled, (offset,)) == 0)
    run_length = load(tile.run_length, (0,))
    signed_length = narrow(0.0)
    if is_any(feature == last_feature):
        is_at_rest = (load(model.cluster_count, (0,)) > 1) & (
            load(work.conditional_deviation, (offset,)) < REST_DEVIATION
        )
        length = where((feature == last_feature) & ~is_at_rest, minimum(run_length + 1, MAX_RUN_LENGTH), 0.0)
        signed_length = where(feature == 0, -length, length)
    store(tile.run_length, (0,), where(is_measured, abs(signed_length), run_length))
    store(work.statistic, (STUCK, offset), where(is_measured, signed_length, np.nan))


@jit(allocates=False, python_callable=False)
def unwrap_local_levels(stream: Record, work: Record) -> None:
    for field in range(stream.config.field_count):
        period = get_rules(stream)[field // LANES].angle_period[field % LANES]
        levels = get_channels(stream)[field // LANES].local_level
        if period > 0 and not math.isnan(work.feature[field]):
            levels[field % LANES] = work.feature[field] + wrap_angle(
                levels[field % LANES] - work.feature[field], period
            )


@jit(allocates=False, python_callable=False)
def forget_local_levels(stream: Record) -> None:
    for tile in get_channels(stream):
        store(tile.local_level, (0,), np.nan)
        store(tile.last_residual, (0,), np.nan)

"""The statistics that are computed for each field of each row, and their scores.

| channel | statistic                                                   | catches                           |
| LEVEL   | the residual given the block's other fields, in its cluster | a broken relation                 |
| RANGE   | the deviation from the cluster's mean                       | fields that leave their range     |
| SHIFT   | an EWMA of the clipped LEVEL residual                       | a small lasting shift, a ramp     |
| SPIKE   | the deviation from an EWMA of the field                     | an abrupt change of a slow field  |
| SEASON  | the deviation from the seasonal baseline                    | a usual value at an unusual time  |
| NOISE   | an EWMA of the LEVEL residual's changes, over their mean    | more noise                        |
| STUCK   | the length of a run of one value; negative for a run of 0   | a sensor that has stopped moving  |

A statistic's score is its magnitude over its threshold, and from 1 up that ratio to a power of at most 1.
"""

import math

import numpy as np

from streamdet.detection.adaptive.filters import (
    get_max_spike_score,
    unwrap_local_levels,
    update_noise,
    update_run_length,
    update_shift,
    update_spike,
)
from streamdet.detection.adaptive.patterns import apply_patterns
from streamdet.detection.cause_columns import CHANNEL_COUNT, RANGE, SEASON, SPIKE, STUCK
from streamdet.detection.state.layout import DOWN, UP, Record
from streamdet.detection.state.rules import is_context, is_deviation_ignored
from streamdet.detection.state.views import (
    get_blocks,
    get_channels,
    get_clusters,
    get_model_fields,
    get_tile_count,
)
from streamdet.numerics.jit import jit
from streamdet.numerics.simd import LANES, load, maximum, minimum, narrow, reduce_max, store, where

# The usual noise is an average over the rows of this many seconds, within these counts.
MIN_USUAL_NOISE_ROWS = 250
MAX_USUAL_NOISE_ROWS = 1000
USUAL_NOISE_SECONDS = 250_000
LOGARITHMIC_SCORE = 10.0  # Scores grow logarithmically from here.


@jit(allocates=False, python_callable=False)
def _apply_deviation_rules(stream: Record, work: Record) -> float:
    """Clear the scores that `[detector.fields]` excludes, and return the largest of the others."""
    max_score = 0.0
    for field in range(stream.config.field_count):
        inverse_scale = get_model_fields(stream)[field // LANES].inverse_scale[field % LANES]
        for channel in range(CHANNEL_COUNT):
            deviation = work.standardized[field] - work.conditional_mean[field]
            if channel == RANGE:
                deviation = work.standardized[field] - work.cluster_mean[field]
            elif channel == SPIKE:
                deviation = work.statistic[SPIKE, field]
            elif channel == SEASON:
                deviation = (work.feature[field] - work.season_mean[field]) * inverse_scale
            if is_context(stream, field) or (
                channel != STUCK and is_deviation_ignored(stream, field, deviation)
            ):
                work.channel_score[channel, field] = 0.0
            max_score = max(max_score, work.channel_score[channel, field])
    return max_score


@jit(allocates=False, python_callable=False)
def _compute_flagged_score(stream: Record, work: Record) -> float:
    """Apply the exponent to each entry of `work.channel_score` from 1 up, and return the largest."""
    max_score = 0.0
    for field in range(stream.config.field_count):
        tile = get_channels(stream)[field // LANES]
        for channel in range(CHANNEL_COUNT):
            score = work.channel_score[channel, field]
            if score >= 1:
                score **= tile.exponent[
                    channel, UP if work.statistic[channel, field] > 0 else DOWN, field % LANES
                ]
                if score > LOGARITHMIC_SCORE:
                    score = LOGARITHMIC_SCORE * (1 + math.log(score / LOGARITHMIC_SCORE))
                work.channel_score[channel, field] = score
            max_score = max(max_score, score)
    return max_score


@jit(allocates=False, inline=True)
def score_channels(stream: Record, work: Record, is_learning: bool) -> float:
    """Update the filters, write `work.channel_score`, and return its maximum.

    `work.statistic` must hold LEVEL, RANGE and SEASON.
    """
    if stream.config.has_value_rules:
        unwrap_local_levels(stream, work)
    calibration = stream.calibration
    calibrated_row_count = calibration.period_count * calibration.period_length + calibration.period_row_count
    timed_row_count = max(USUAL_NOISE_SECONDS / stream.clock.mean_interval_seconds, MIN_USUAL_NOISE_ROWS)
    usual_noise_smoothing = is_learning / min(calibrated_row_count + 2, timed_row_count, MAX_USUAL_NOISE_ROWS)
    has_context = stream.config.has_context > 0
    has_modes = len(get_clusters(stream)) > len(get_blocks(stream))
    max_scores = narrow(0.0)
    for tile_index in range(get_tile_count(stream)):
        tile = get_channels(stream)[tile_index]
        offset = tile_index * LANES
        model = get_model_fields(stream)[tile_index]
        standardized = load(work.standardized, (offset,))
        feature = where(standardized == standardized, load(work.feature, (offset,)), np.nan)
        update_shift(work, tile, offset)
        update_noise(work, tile, offset, usual_noise_smoothing)
        update_spike(work, tile, model, offset, feature)
        update_run_length(work, tile, model, offset, feature)
        max_spike_score = narrow(np.inf)
        if has_context or has_modes:
            max_spike_score = get_max_spike_score(work, model, offset, has_context)
        for channel in range(CHANNEL_COUNT):
            statistic = load(work.statistic, (channel, offset))
            is_up = statistic > 0
            threshold = where(
                is_up, load(tile.threshold, (channel, UP, 0)), load(tile.threshold, (channel, DOWN, 0))
            )
            score = maximum(narrow(0.0), abs(statistic) / threshold)
            if channel == SPIKE:
                score = minimum(score, max_spike_score)
            store(work.channel_score, (channel, offset), score)
            max_scores = maximum(max_scores, score)
    max_score = reduce_max(max_scores)
    if stream.config.has_deviation_rules:
        max_score = _apply_deviation_rules(stream, work)
    if max_score < 1:
        return max_score
    apply_patterns(stream, work)
    return _compute_flagged_score(stream, work)

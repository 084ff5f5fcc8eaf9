"""The record types of a stream's state. Snapshots store every record field under its name here.

Per-field state is stored in tiles: one record holds LANES consecutive fields, so each of its members is one
SIMD vector. Field `f` is lane `f % LANES` of tile `f // LANES`.

A feature is the value that is modelled: the raw value, or the increment of a counter. Its standardized value
is `(feature - center) * inverse_scale`.
"""

from typing import Any

import numpy as np

from streamdet.config.detector import MAX_FIELDS, MAX_MISSING_CODES
from streamdet.detection.cause_columns import CAUSE_COLUMN_COUNT, CHANNEL_COUNT, MAX_CAUSES
from streamdet.detection.clock import CLOCK
from streamdet.detection.incident_state import INCIDENT_POLICY, INCIDENT_STATE
from streamdet.numerics.addresses import ARRAY_REFERENCE
from streamdet.numerics.simd import LANES

type Record = Any  # one item of a record type
type Records = Any  # an array of records

UP, DOWN = range(2)  # The direction axis: each sign of a statistic has its own threshold.
# A completed calibration period has a peak for each direction, followed by the mean magnitude. That is NaN if
# the channel had too few samples.
MEAN_MAGNITUDE = 2
PERIOD_SHAPE = (CHANNEL_COUNT, 3)
# The middle axis of the seasonal arrays. A mean is relative to `season_origin`. A spread is half the range of
# a bucket of one day, and the standard deviation in the baseline.
MEAN, SPREAD = range(2)
PERIOD_COUNT = 12
MAX_RECENT_ROW_COUNT = 256  # raw rows, kept while a model may have to learn from them
ACTIVE, OFF, SETTLING = range(3)  # Under `active_when`, only ACTIVE rows are scored.


def _define_record(*members: tuple[Any, ...]) -> np.dtype[Any]:
    return np.dtype(list(members), align=True)


def _define_tile(dtype: type = np.float64, **leading_shapes: tuple[int, ...]) -> np.dtype[Any]:
    return _define_record(*((name, dtype, (*shape, LANES)) for name, shape in leading_shapes.items()))


_BY_CHANNEL = (CHANNEL_COUNT,)
_BY_DIRECTION = (CHANNEL_COUNT, 2)

# `[detector.fields]`. Derived from the settings, and not saved.
RULE_TILE = _define_tile(
    valid_min=(),
    valid_max=(),
    missing_codes=(MAX_MISSING_CODES,),
    angle_period=(),  # 0 unless the field is an angle
    direction=(),  # 1 or -1 to flag only that sign, else 0
    min_deviation=(),
    is_context=(),
)
FEATURE_TILE = _define_tile(
    previous_value=(),  # NaN if the previous row lacked it, or after a gap
    absent_row_count=(),  # since its latest value
    usual_absence=(),  # a slowly decaying maximum of that count, over the absences that ended normally
    is_missing=(),
    is_counter=(),
    rise_count=(),
    reset_count=(),  # falls to near zero
    fall_count=(),  # all other falls
)
# What the current incident is attributed to.
CAUSE_TILE = _define_tile(
    weight=(),  # the sum of share × log score over the flags
    peak_weight=(),  # the largest term of that sum; the next four members are of that row
    value=(),
    expected=(),
    channel=(),
    row=(),
    is_announced=(),
)
MODEL_TILE = _define_tile(
    center=(),
    inverse_scale=(),  # 0 if the field is not modelled
    is_constant=(),
    low=(),  # the range of the window
    high=(),
    step=(),  # the standardized resolution; 0 if the field rests at an end of its range
    residual_scale=(),  # the typical conditional standard deviation, in the field's units
    trend_share=(),  # the share of the residual's variance that lies between parts of the history
    raw_trend_share=(),  # likewise, of the field itself; 0 if it jumps
    cluster_count=(),  # of the field's block
    block_index=(),
    season_days=(),  # 0 for no season, 1 for a daily one, 7 for a weekly one
)
CHANNEL_TILE = _define_record(
    *_define_tile(  # in the field's units
        local_level=(),
        last_feature=(),  # the latest one that was present
        last_change=(),
        # The current time bucket of the seasonal history.
        bucket_sum=(),
        bucket_count=(),
        bucket_min=(),
        bucket_max=(),
    ).descr,
    *_define_tile(
        np.float32,
        # Filters.
        last_cluster=(),  # of the block that this field begins; -1 after a fit
        last_residual=(),
        slow_residual=(),
        fast_residual=(),
        slow_noise=(),
        fast_noise=(),
        usual_noise=(),
        run_length=(),
        # Calibration.
        level_scale=(),  # the typical size of the level statistic
        threshold=_BY_DIRECTION,
        exponent=_BY_DIRECTION,
        # The current period.
        magnitude_sum=_BY_CHANNEL,
        sample_count=_BY_CHANNEL,
        peak=_BY_DIRECTION,
        # The current candidate or incident.
        incident_peak=_BY_DIRECTION,
        onset_statistic=_BY_CHANNEL,
    ).descr,
)
# An accepted pattern: the largest statistic that it explains.
ALLOWANCE_TILE = _define_tile(np.float32, allowance=_BY_DIRECTION)

PATTERN = _define_record(
    ("field", np.int64),  # the pattern applies while this statistic is at least min_statistic
    ("channel", np.int64),
    ("sign", np.float64),
    ("min_statistic", np.float64),
    ("min_value", np.float64),  # the field is not judged between these values; NaN for none
    ("max_value", np.float64),
    ("last_match_row", np.int64),
)
# Up to LANES correlated fields, modelled jointly by consecutive clusters.
BLOCK = _define_record(
    ("field_indices", np.int64, (LANES,)),  # the unused lanes repeat the first
    ("field_count", np.int64),
    ("first_cluster", np.int64),
    ("cluster_count", np.int64),
    ("low", np.float64, (LANES,)),  # the standardized range that the clusters cover
    ("high", np.float64, (LANES,)),
)
CLUSTER = _define_record(
    ("location", np.float64, (LANES,)),
    ("precision", np.float64, (LANES, LANES)),  # the identity in unused lanes
    ("conditional_variance", np.float64, (LANES,)),  # of each field, given all the others
    ("inverse_deviation", np.float64, (LANES,)),  # of the marginal distributions
    ("level_scale", np.float64, (LANES,)),  # turns a residual into the LEVEL statistic
    ("range_scale", np.float64, (2, LANES)),  # by direction: turns a deviation into the RANGE statistic
    ("weight", np.float64),
    ("cost_offset", np.float64),  # log det(covariance) - 2 log(weight)
)

ACTIVITY_RULE = _define_record(
    ("field", np.int64),  # -1 without `active_when`
    ("above", np.float64),
    ("below", np.float64),
    ("settle_rows", np.int64),
    ("settle_seconds", np.float64),
)
ACTIVITY_STATE = _define_record(("phase", np.int64), ("start_row", np.int64), ("start_time", np.float64))
CALIBRATION_STATE = _define_record(
    ("period_count", np.int64),  # completed periods
    ("period_length", np.int64),  # in rows
    ("period_row_count", np.int64),
    ("irregularity", np.float64),  # the mean over the fields, from 0 to 1
)
SEASON_STATE = _define_record(
    ("day", np.int64),  # of the latest row, in local days since 1970
    ("bucket", np.int64),  # the bucket of that day that is being accumulated, or -1
    ("phase_seconds", np.float64),  # added to times, so that regular rows fall inside buckets
    ("utc_offset_seconds", np.float64),
    ("transition_time", np.float64),  # from this time on, next_utc_offset_seconds applies
    ("next_utc_offset_seconds", np.float64),
    ("clock_shift_seconds", np.float64),  # inferred, for a stream without a time zone
    ("shift_evidence", np.float64, (2,)),  # for one hour later and one hour earlier
    ("shift_trial_seconds", np.float64, (2,)),
)

# The arrays of a stream that kernels reach, in StreamState.
ARRAY_NAMES = (
    *("rules", "features", "causes", "channels", "periods"),
    *("window_values", "window_offsets", "window_origin", "window_rows", "spilled_features"),
    *("recent_values", "recent_rows"),
    *("model_fields", "blocks", "clusters", "season_profile", "dense_model", "dense_scratch"),
    *("season_origin", "season_today", "patterns", "allowances"),
)
# Derived from the settings and the controls, and not saved.
CONFIG = _define_record(
    ("field_count", np.int64),
    ("is_classic", np.int64),
    ("is_learning", np.int64),
    ("is_silenced", np.int64),
    ("is_preview", np.int64),  # the state is a partial copy, whose shared arrays must not be written
    ("has_value_rules", np.int64),
    ("has_deviation_rules", np.int64),
    ("has_context", np.int64),
    ("infers_clock_shift", np.int64),
    ("seed", np.int64),
    ("normal_quantiles", np.float64, (CHANNEL_COUNT,)),
    ("activity", ACTIVITY_RULE),
    ("incident", INCIDENT_POLICY),
)
STREAM = _define_record(
    ("row_count", np.int64),
    ("flag_count", np.int64),
    ("learnt_count", np.int64),
    ("offered_count", np.int64),  # rows that the window's sample stands for
    ("window_base_row", np.int64),
    ("next_recent_slot", np.int64),
    ("is_ready", np.int64),
    ("has_missing_field", np.int64),
    ("peak_score", np.float64),
    ("smoothed_score", np.float64),
    ("event", np.int64),
    ("leading_field", np.int64),  # of the latest flag: its first unannounced cause, else its first
    ("clock", CLOCK),
    ("incident", INCIDENT_STATE),
    ("activity", ACTIVITY_STATE),
    ("calibration", CALIBRATION_STATE),
    ("season", SEASON_STATE),
    # The members from here on are derived, and not saved.
    ("is_paused", np.int64),
    ("stop_row", np.int64),  # the kernel pauses when row_count reaches it
    ("spilled_slot", np.int64),  # the slot of the window that spilled_features belong in
    ("config", CONFIG),
    ("arrays", _define_record(*((name, ARRAY_REFERENCE) for name in ARRAY_NAMES))),
)
STREAM_OFFSETS = {name: member[1] for name, member in (STREAM.fields or {}).items()}
SAVED_STREAM_BYTES = STREAM_OFFSETS["is_paused"]

_WIDTH = MAX_FIELDS + LANES  # Not a power of two, so that the vectors map to different cache sets.
_PER_FIELD_RESULTS = (
    *("value", "previous_value", "feature", "standardized"),
    *("cluster_mean", "conditional_mean", "conditional_deviation"),  # standardized
    *("season_mean", "season_deviation", "local_level", "expected", "expected_deviation"),  # not standardized
    *("field_score", "field_channel"),
)
# The intermediate results for one row. One workspace serves all streams of a kernel call.
WORKSPACE = _define_record(
    *((name, np.float64, (_WIDTH,)) for name in _PER_FIELD_RESULTS),
    *((name, np.float32, (CHANNEL_COUNT, _WIDTH)) for name in ("statistic", "channel_score")),
    ("is_forward_filled", np.float32, (_WIDTH,)),
    *((name, np.float64, (LANES,)) for name in ("lane_centered", "lane_means", "lane_scales")),
    ("lane_matrix", np.float64, (LANES, LANES)),
    ("period_values", np.float32, (PERIOD_COUNT * LANES,)),
    ("causes", np.float64, (MAX_CAUSES, CAUSE_COLUMN_COUNT)),
    ("needs_expected", np.int64),  # of unflagged rows too
)

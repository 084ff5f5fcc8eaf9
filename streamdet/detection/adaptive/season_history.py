"""The time buckets of a stream's recent days, and the time zone that they follow."""

from bisect import bisect_left
from datetime import datetime, tzinfo

import numpy as np

from streamdet.detection.adaptive.day_store import DayStore, create_buckets
from streamdet.detection.adaptive.seasonality import MAX_DAY_STEP, MAX_TIME, MONDAY_OFFSET
from streamdet.detection.seasonal_baseline import DAYS_PER_WEEK, fit_seasonal_baseline
from streamdet.detection.state.layout import MEAN, SPREAD
from streamdet.detection.state.stream_state import StreamState
from streamdet.detection.state.tiles import copy_records, set_member
from streamdet.detection.state.window import read_window
from streamdet.numerics.array_types import BoolArray
from streamdet.timestamps.durations import SECONDS_PER_DAY

# A day has the most buckets that are still about as long as the interval between rows.
BUCKET_COUNTS = (144, 96, 72, 48, 24, 12, 8, 6, 4, 2, 1)
MIN_BUCKET_INTERVALS = 0.8
MIN_ROW_COUNT = 8  # A history begins once the interval is known and the stream has run for a while.
MIN_ELAPSED_SECONDS = 3600
MIN_FIT_DAYS = 3  # including the current one
MAX_FLOAT32 = float(np.finfo(np.float32).max)


def update_utc_offsets(state: StreamState, zone: tzinfo) -> None:
    """Give the kernel the zone's current offset, and its next transition within MAX_DAY_STEP days."""
    season = state.stream.season
    time = state.stream.clock.max_time
    if not 0 <= time < MAX_TIME:
        return

    def get_offset(seconds: int) -> float:
        offset = datetime.fromtimestamp(seconds, zone).utcoffset()
        return offset.total_seconds() if offset else 0.0

    seconds = range(int(time), int(time) + (MAX_DAY_STEP + 1) * SECONDS_PER_DAY)
    offset = get_offset(seconds[0])
    next_offset = get_offset(seconds[-1])
    season.utc_offset_seconds = offset
    season.next_utc_offset_seconds = next_offset
    if next_offset != offset:
        season.transition_time = seconds[
            bisect_left(seconds, True, key=lambda second: get_offset(second) != offset)
        ]


def select_current_day(state: StreamState, history: DayStore) -> None:
    """Make the kernel write to the day of the latest row, which is added to `history` if it is new."""
    clock = state.stream.clock
    season = state.stream.season
    if clock.row_count < MIN_ROW_COUNT or clock.elapsed_seconds < MIN_ELAPSED_SECONDS:
        return
    if history:
        history.write_current_day(state.season_today)
    else:
        interval = clock.mean_interval_seconds
        counts = (
            count for count in BUCKET_COUNTS if SECONDS_PER_DAY / count >= MIN_BUCKET_INTERVALS * interval
        )
        bucket_count = next(counts, 1)
        season.phase_seconds = min(interval, SECONDS_PER_DAY / bucket_count) / 2
        season.bucket = -1
        history.allocate(bucket_count, state.field_count)
        state.set_arrays(season_today=create_buckets(bucket_count, state.field_count))
    _fill_origins(state)
    state.season_today[:] = history.select_day(season.day)


def _fill_origins(state: StreamState) -> None:
    """Give each field that lacks an origin its median. Angles get none, and so have no season."""
    lacks_origin = np.isnan(state.season_origin[: state.field_count])
    if not np.count_nonzero(lacks_origin):
        return
    fields = np.flatnonzero(lacks_origin & (state.get_member(state.rules, "angle_period") == 0))
    if len(fields) and len(features := read_window(state)[0]):
        columns = np.sort(features[:, fields], axis=0)
        middle = np.count_nonzero(columns == columns, axis=0) // 2
        state.season_origin[fields] = columns[middle, np.arange(len(fields))]


def forget_season(state: StreamState, history: DayStore, is_forgotten: BoolArray) -> None:
    """Discard the history and the baseline of the fields in the mask `is_forgotten`."""
    history.forget_fields(is_forgotten)
    state.season_today[:, MEAN, is_forgotten] = np.nan
    profile = state.season_profile.copy()
    profile[:, MEAN, is_forgotten] = np.nan
    state.set_arrays(season_profile=profile)
    state.season_origin[: state.field_count][is_forgotten] = np.nan


def refit_season(state: StreamState, history: DayStore) -> None:
    """Replace the profile with one that is fitted to the past days. It costs too little to be a job."""
    if len(history) < MIN_FIT_DAYS:
        return
    days, buckets = history.read_days()
    baseline = fit_seasonal_baseline(
        buckets[1:, :, MEAN],
        buckets[1:, :, SPREAD],
        weekdays=np.array([(day + MONDAY_OFFSET) % DAYS_PER_WEEK for day in days[1:]]),
    )
    day_count = max(baseline.period_days.tolist())
    if day_count == 1 and baseline.mean[0].tobytes() != baseline.mean[-1].tobytes():
        day_count = DAYS_PER_WEEK  # Only weekdays or only weekend days have a baseline yet.
    field_count = state.field_count
    profile = create_buckets(day_count * len(state.season_today), field_count)
    deviations = np.minimum(baseline.standard_deviation[:day_count], MAX_FLOAT32)
    profile[:, MEAN] = baseline.mean[:day_count].reshape(-1, field_count)
    profile[:, SPREAD] = deviations.reshape(-1, field_count)
    state.set_arrays(season_profile=profile)
    if np.count_nonzero(baseline.period_days != state.model_fields["season_days"].ravel()[:field_count]):
        state.set_arrays(model_fields=copy_records(state.model_fields))
        set_member(state.model_fields, "season_days", baseline.period_days)

"""Compares a row with the seasonal baseline, and adds it to the seasonal history."""

import math

import numpy as np

from streamdet.detection.cause_columns import SEASON
from streamdet.detection.incident_state import OPEN
from streamdet.detection.state.features import MAX_STANDARDIZED, clip, fill_missing
from streamdet.detection.state.layout import MEAN, SPREAD, Record
from streamdet.detection.state.views import (
    get_channels,
    get_season_origin,
    get_season_profile,
    get_season_today,
    get_tile_count,
)
from streamdet.numerics.jit import jit
from streamdet.numerics.simd import (
    LANES,
    load,
    load_partial,
    maximum,
    minimum,
    reduce_sum,
    splat,
    store,
    store_partial,
    where,
)
from streamdet.timestamps.durations import SECONDS_PER_DAY

MONDAY_OFFSET = 3  # Day 0, 1970-01-01, was a Thursday.
MAX_TIME = 2e11  # in the year 8307; a row with a larger time has no calendar
MAX_DAY_STEP = 7  # The UTC offset is known this many days ahead.

# Without a time zone, a change of the producer's clock is inferred. Evidence for each of two shifts is the
# integral over hours of the loss that it saves. Once an incident has opened with such evidence, a row is
# compared with the better-fitting clock; a shift whose evidence lasts a day is adopted.
CLOCK_SHIFTS = (3600.0, -3600.0)
MAX_LOSS = 25.0
LOSS_ALLOWANCE = 0.3
MAX_SHIFTED_LOSS = 12.0
MIN_SHIFT_EVIDENCE = 0.5


@jit(allocates=False, inline=True)
def _get_local_time(season: Record, time: float) -> float:
    offset = season.next_utc_offset_seconds if time >= season.transition_time else season.utc_offset_seconds
    return float(time + offset + season.clock_shift_seconds + season.phase_seconds)


@jit(allocates=False, inline=True)
def _split_time(local_time: float, bucket_count: int) -> tuple[int, int]:
    """Return the day since 1970, and the bucket of that day."""
    day = math.floor(local_time / SECONDS_PER_DAY)
    bucket = int((local_time - day * SECONDS_PER_DAY) * bucket_count / SECONDS_PER_DAY)
    return day, max(min(bucket, bucket_count - 1), 0)


@jit(allocates=False, python_callable=False)
def _compare_with_baseline(stream: Record, work: Record, local_time: float) -> float:
    """Write the SEASON statistic and the baseline at `local_time`. Return the squared residuals' excess."""
    origin = get_season_origin(stream)
    today = get_season_today(stream)
    profile = get_season_profile(stream)
    day, slot = _split_time(local_time, len(today))
    if len(profile) > len(today):
        slot += (day + MONDAY_OFFSET) % 7 * len(today)
    loss = splat(0.0)
    for tile_index in range(get_tile_count(stream)):
        offset = tile_index * LANES
        mean = load(origin, (offset,)) + load_partial(profile, (slot, MEAN, offset))
        deviation = load_partial(profile, (slot, SPREAD, offset))
        residual = clip((load(work.feature, (offset,)) - mean) / deviation, splat(MAX_STANDARDIZED))
        store(work.season_mean, (offset,), mean)
        store(work.season_deviation, (offset,), deviation)
        store(work.statistic, (SEASON, offset), residual)
        loss += where(abs(residual) > 1, residual * residual - 1, 0.0)
    return min(reduce_sum(loss), MAX_LOSS)


@jit(allocates=False, python_callable=False)
def _infer_clock_shift(stream: Record, work: Record, local_time: float) -> float:
    """Update the evidence for each shift, and return the one to apply to this row."""
    season = stream.season
    seconds = stream.clock.mean_interval_seconds / max(stream.clock.non_advancing_row_count, 1)
    loss = _compare_with_baseline(stream, work, local_time)
    best_shift = 0.0
    for index in range(len(CLOCK_SHIFTS)):
        if loss <= LOSS_ALLOWANCE and season.shift_evidence[index] == 0:
            continue
        shifted_loss = _compare_with_baseline(stream, work, local_time + CLOCK_SHIFTS[index])
        # A shift that only makes a fault look smaller does not explain it.
        saved_loss = loss - shifted_loss if shifted_loss < MAX_SHIFTED_LOSS else -shifted_loss
        evidence = max(season.shift_evidence[index] + (saved_loss - LOSS_ALLOWANCE) * seconds / 3600, 0.0)
        season.shift_evidence[index] = evidence
        is_open = stream.incident.phase == OPEN
        if evidence == 0:
            season.shift_trial_seconds[index] = 0.0
        elif season.shift_trial_seconds[index] > 0 or (is_open and evidence >= MIN_SHIFT_EVIDENCE):
            season.shift_trial_seconds[index] += seconds
            if shifted_loss <= loss and not is_open:
                best_shift = CLOCK_SHIFTS[index]
        if season.shift_trial_seconds[index] >= SECONDS_PER_DAY and stream.config.is_learning:
            season.clock_shift_seconds += CLOCK_SHIFTS[index]
            season.shift_evidence[index] = 0.0
            season.shift_trial_seconds[index] = 0.0
            return CLOCK_SHIFTS[index]
    return best_shift


@jit(allocates=False, inline=True)
def evaluate_season(stream: Record, work: Record, time: float) -> None:
    """Write the SEASON statistic and the baseline of every field; NaN where there is none."""
    local_time = _get_local_time(stream.season, time)
    days_ahead = local_time / SECONDS_PER_DAY - stream.season.day
    if len(get_season_profile(stream)) and abs(local_time) < MAX_TIME and days_ahead <= MAX_DAY_STEP:
        if stream.config.infers_clock_shift:
            local_time += _infer_clock_shift(stream, work, local_time)
        _compare_with_baseline(stream, work, local_time)
        return
    for offset in range(0, get_tile_count(stream) * LANES, LANES):
        store(work.season_mean, (offset,), np.nan)
        store(work.statistic, (SEASON, offset), np.nan)


@jit(allocates=False, python_callable=False)
def _close_bucket(stream: Record) -> None:
    origin = get_season_origin(stream)
    today = get_season_today(stream)
    for tile_index in range(get_tile_count(stream)):
        tile = get_channels(stream)[tile_index]
        if 0 <= stream.season.bucket < len(today):
            mean_index = (stream.season.bucket, MEAN, tile_index * LANES)
            spread_index = (stream.season.bucket, SPREAD, tile_index * LANES)
            count = load(tile.bucket_count, (0,))
            mean = load(tile.bucket_sum, (0,)) / count - load(origin, (tile_index * LANES,))
            half_range = (load(tile.bucket_max, (0,)) - load(tile.bucket_min, (0,))) / 2
            store_partial(today, mean_index, where(count, mean, load_partial(today, mean_index)))
            store_partial(today, spread_index, where(count, half_range, load_partial(today, spread_index)))
        store(tile.bucket_sum, (0,), 0.0)
        store(tile.bucket_count, (0,), 0.0)
        store(tile.bucket_min, (0,), np.inf)
        store(tile.bucket_max, (0,), -np.inf)


@jit(allocates=False, inline=True)
def update_season_history(stream: Record, work: Record, time: float, is_learnt: bool) -> bool:
    """Add a learnt row to its bucket. Return whether it begins a new day, which Python must then provide."""
    season = stream.season
    local_time = _get_local_time(season, time)
    if not abs(local_time) < MAX_TIME or stream.clock.consecutive_late_count > 0:
        return False
    bucket_count = len(get_season_today(stream))
    day, bucket = _split_time(local_time, bucket_count)
    is_new_day = day != season.day
    if is_new_day or bucket != season.bucket:
        _close_bucket(stream)
        season.day = day
        season.bucket = bucket
    if is_learnt and bucket_count:
        for tile_index in range(get_tile_count(stream)):
            tile = get_channels(stream)[tile_index]
            feature = load(work.feature, (tile_index * LANES,))
            store(tile.bucket_sum, (0,), load(tile.bucket_sum, (0,)) + fill_missing(feature, splat(0.0)))
            store(tile.bucket_count, (0,), load(tile.bucket_count, (0,)) + (feature == feature))
            store(tile.bucket_min, (0,), minimum(load(tile.bucket_min, (0,)), feature))
            store(tile.bucket_max, (0,), maximum(load(tile.bucket_max, (0,)), feature))
    return bool(is_new_day)

"""Takes one row through its stream: features, score, incident, learning."""

import math

import numpy as np

from streamdet.detection.adaptive.filters import forget_local_levels
from streamdet.detection.adaptive.score import calibrate_on_row, score_adaptive_row
from streamdet.detection.adaptive.seasonality import update_season_history
from streamdet.detection.adaptive.thresholds import compute_burst_allowance
from streamdet.detection.cause_columns import (
    CAUSE_CHANNEL,
    CAUSE_EXPECTED,
    CAUSE_FIELD,
    CAUSE_SHARE,
    CAUSE_VALUE,
    MAX_CAUSES,
    SEASON,
    SPIKE,
)
from streamdet.detection.classic import score_classic_row
from streamdet.detection.clock import advance_clock
from streamdet.detection.incident_state import CANDIDATE, IDLE, NO_EVENT, PENDING, step_incident
from streamdet.detection.state.features import forget_previous_row, update_features
from streamdet.detection.state.layout import Record
from streamdet.detection.state.recent_rows import append_recent_row
from streamdet.detection.state.rules import update_activity
from streamdet.detection.state.views import get_causes, get_model_fields
from streamdet.detection.state.window import offer_to_window
from streamdet.numerics.jit import jit
from streamdet.numerics.simd import LANES, store

MAX_IN_RANGE_EVIDENCE = 0.14  # so that values that have been seen before need four flags
MAX_SPIKE_EVIDENCE = 0.3  # or two, if they come abruptly
MAX_INCREMENT_INTERVALS = 1.5  # After a longer step a row was lost, so a counter's increment is unknown.
MAX_SPIKE_INTERVALS = 3.5  # After a longer step, a change is no spike.


@jit(allocates=False, python_callable=False)
def _skip_inactive_row(stream: Record, time: float) -> None:
    """The clock and an incident stand still, so time switched off does not count towards acceptance."""
    forget_previous_row(stream)
    forget_local_levels(stream)
    stream.clock.row_time = time
    if not math.isnan(time):
        stream.clock.max_time = time
    if stream.incident.phase == CANDIDATE:
        stream.incident.phase = IDLE


@jit(allocates=False, python_callable=False)
def _accumulate_causes(stream: Record, work: Record, score: float) -> bool:
    """Return whether the row has a cause that no event has announced; the first such becomes the leader."""
    is_new_cause = False
    for rank in range(MAX_CAUSES):
        cause = work.causes[rank]
        field = int(cause[CAUSE_FIELD])
        if field < 0:
            break
        tile = get_causes(stream)[field // LANES]
        lane = field % LANES
        weight = cause[CAUSE_SHARE] * (1 + math.log(score))
        tile.weight[lane] += weight
        if weight >= tile.peak_weight[lane]:
            tile.peak_weight[lane] = weight
            tile.value[lane] = cause[CAUSE_VALUE]
            tile.expected[lane] = cause[CAUSE_EXPECTED]
            tile.channel[lane] = cause[CAUSE_CHANNEL]
            tile.row[lane] = stream.row_count
        if rank == 0 or (not is_new_cause and not tile.is_announced[lane]):
            stream.leading_field = field
            is_new_cause = not tile.is_announced[lane]
    return is_new_cause


@jit(allocates=False, python_callable=False)
def _get_max_evidence(stream: Record, work: Record) -> float:
    """A flag counts for less if each cause lies within the window's range, and no season contradicts it."""
    max_evidence = MAX_IN_RANGE_EVIDENCE
    for rank in range(MAX_CAUSES):
        field = int(work.causes[rank, CAUSE_FIELD])
        if field < 0:
            break
        model = get_model_fields(stream)[field // LANES]
        is_in_range = model.low[field % LANES] <= work.feature[field] <= model.high[field % LANES]
        if not is_in_range or work.causes[rank, CAUSE_CHANNEL] == SEASON:
            return np.inf
        if work.causes[rank, CAUSE_CHANNEL] == SPIKE:
            max_evidence = MAX_SPIKE_EVIDENCE
    return max_evidence


@jit(allocates=False, python_callable=False)
def _track_incident(stream: Record, work: Record, score: float) -> None:
    is_new_cause = False
    max_evidence = np.inf
    if score >= 1:
        max_evidence = _get_max_evidence(stream, work)
        if stream.incident.phase == IDLE:
            for tile in get_causes(stream):
                store(tile.weight, (0,), 0.0)
                store(tile.peak_weight, (0,), 0.0)
                store(tile.is_announced, (0,), 0.0)
        is_new_cause = _accumulate_causes(stream, work, score)
    stream.event = step_incident(
        stream.incident,
        stream.config.incident,
        stream.clock,
        stream.row_count,
        score,
        is_new_cause,
        max_evidence,
        compute_burst_allowance(stream),
    )


@jit(allocates=False, inline=True)
def process_row(stream: Record, work: Record, time: float) -> tuple[float, float]:
    """Score and learn `work.value`. Return its score and distance. Pause the stream if work is due."""
    config = stream.config
    score = np.nan
    distance = np.nan
    is_new_day = False
    if config.activity.field >= 0 and not update_activity(stream, work, time):
        _skip_inactive_row(stream, time)
    else:
        step_intervals = advance_clock(stream.clock, time)
        if step_intervals > MAX_INCREMENT_INTERVALS:
            forget_previous_row(stream)
        if step_intervals > MAX_SPIKE_INTERVALS:
            forget_local_levels(stream)
        has_values = update_features(stream, work)
        previous_phase = stream.incident.phase
        if stream.is_ready:
            if config.is_classic:
                score, distance = score_classic_row(stream, work)
            else:
                score, distance = score_adaptive_row(stream, work, time)
            stream.flag_count += score >= 1
            stream.peak_score = max(stream.peak_score, score)
            if has_values and not config.is_silenced and (score >= 1 or previous_phase != IDLE):
                _track_incident(stream, work, score)
            if has_values and not config.is_classic:
                calibrate_on_row(stream, work, previous_phase, distance)
        if not config.is_preview:
            is_learnt = has_values and config.is_learning > 0
            if not config.is_classic:
                is_learnt = is_learnt and stream.incident.phase < PENDING
                is_new_day = update_season_history(stream, work, time, is_learnt)
            if has_values:
                append_recent_row(stream, work)
            if is_learnt:
                offer_to_window(stream, work)
                stream.learnt_count += 1
    stream.row_count += 1
    stream.is_paused = stream.row_count >= stream.stop_row or stream.event != NO_EVENT or is_new_day
    return score, distance

"""The adaptive method's steps for one row."""

import math

from streamdet.detection.adaptive.attribution import attribute_flag
from streamdet.detection.adaptive.channels import score_channels
from streamdet.detection.adaptive.mixture import evaluate_mixture
from streamdet.detection.adaptive.patterns import mask_accepted_values
from streamdet.detection.adaptive.periods import (
    add_magnitudes,
    add_peaks,
    begin_incident_peaks,
    learn_candidate_peaks,
)
from streamdet.detection.adaptive.seasonality import evaluate_season
from streamdet.detection.cause_columns import RANGE, SEASON, SPIKE
from streamdet.detection.incident_state import CANDIDATE, IDLE, PENDING
from streamdet.detection.state.layout import Record
from streamdet.numerics.jit import jit
from streamdet.numerics.simd import LANES, load, maximum, minimum, narrow, reduce_sum

# An unflagged row's score decays from its predecessor's, which ranks the rows around a fault better.
SCORE_MEMORY = 0.7
MAX_SMOOTHED_SCORE = 3.0
SOFT_LIMIT = 0.8
MIN_DEVIANT_SCORE = 0.5  # A field counts towards a flag's breadth from this score.
MAX_ROUTINE_DISTANCE = 1000.0  # A farther row holds a sentinel or an overload code, however often it comes.


@jit(allocates=False, python_callable=False)
def _count_deviant_fields(stream: Record, work: Record) -> float:
    """Return at least 1. A field counts in part from MIN_DEVIANT_SCORE, and fully when it is flagged.

    Only a field's own statistics count, since one faulty field raises the residuals of others.
    """
    count = 0.0
    for offset in range(0, stream.config.field_count, LANES):
        score = narrow(MIN_DEVIANT_SCORE)
        for channel in (RANGE, SPIKE, SEASON):
            score = maximum(score, load(work.channel_score, (channel, offset)))
        count += reduce_sum(minimum(score, 1.0) - MIN_DEVIANT_SCORE) / (1 - MIN_DEVIANT_SCORE)
    return max(count, 1.0)


@jit(allocates=False, inline=True)
def score_adaptive_row(stream: Record, work: Record, time: float) -> tuple[float, float]:
    """Return the score and the distance. For a flagged row, write `work.causes` and `work.expected`."""
    evaluate_season(stream, work, time)
    mask_accepted_values(stream, work)
    squared_distance = evaluate_mixture(stream, work)
    score = score_channels(stream, work, stream.config.is_learning and stream.incident.phase == IDLE)
    if score >= 1:
        # Normal fields that are correlated deviate together by chance.
        score *= _count_deviant_fields(stream, work) ** (stream.calibration.irregularity / 2)
        attribute_flag(stream, work)
        stream.smoothed_score = min(score, MAX_SMOOTHED_SCORE)
    else:
        stream.smoothed_score = max(score, score + SCORE_MEMORY * (stream.smoothed_score - score))
        score = stream.smoothed_score
        if score > SOFT_LIMIT:  # Approach 1 without reaching it.
            score = 1 - (1 - SOFT_LIMIT) ** 2 / (score + 1 - 2 * SOFT_LIMIT)
    return score, math.sqrt(squared_distance)


@jit(allocates=False, inline=True)
def calibrate_on_row(stream: Record, work: Record, previous_phase: int, distance: float) -> None:
    """Add a scored row to the calibration. A candidate's peaks count only once it has opened no incident."""
    phase = stream.incident.phase
    if phase != IDLE:
        if previous_phase == IDLE:
            begin_incident_peaks(stream, work)
        add_peaks(stream, work, True)
    if not stream.config.is_learning or phase >= PENDING:
        return
    if distance > MAX_ROUTINE_DISTANCE:
        return
    if phase == IDLE:
        if previous_phase == CANDIDATE:
            learn_candidate_peaks(stream)
        add_peaks(stream, work, False)
    add_magnitudes(stream, work)

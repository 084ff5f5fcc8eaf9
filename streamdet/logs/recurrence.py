"""Decides which deviations of a series are routine, from the history of its episodes.

An episode is a run of large residuals in one direction. It is routine if it is on a schedule, if such
episodes fill much of the time, or if an operator marked one as normal. A lasting episode that recurs
irregularly teaches nothing, so a repeated fault stays a fault.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdet.numerics.jit import jit
from streamdet.timestamps.durations import SECONDS_PER_DAY

HISTORY_LENGTH = 6
# One record for each direction of a series. Durations are in buckets.
EPISODE_DTYPE = np.dtype(
    [
        ("start_time", "<f8"),  # of the current episode
        ("duration", "<f8"),  # its buckets with a large residual; 0 between episodes
        ("idle_duration", "<f8"),  # since its last large residual
        ("peak", "<f8"),
        ("routine_peak", "<f8"),  # of the earlier episodes that make it routine
        ("routine_since", "<f8"),  # the start time of the episode that established the routine
        ("noise_peaks", "<f8", 4),  # outside lasting episodes: this period's, then the three highest earlier
        ("past_start_times", "<f8", HISTORY_LENGTH),  # of lasting episodes, the latest first
        ("past_durations", "<f8", HISTORY_LENGTH),
        ("past_peaks", "<f8", HISTORY_LENGTH),
        ("marked_peak", "<f8"),  # of an incident that was marked as normal
        ("is_marked_fault", "<f8"),
    ]
)
Episode = Any  # one record of EPISODE_DTYPE, whose fields numba exposes as attributes

EPISODE_RESIDUAL = 4.0
ROUTINE_RESIDUAL = 3.0  # A routine peak is scaled down to this.
MAX_LASTING_NOISE_PEAK = 5.0  # limits the effect of brief episodes on a lasting one
MIN_LASTING_DURATION = 6
MAX_IDLE_DURATION = 30
ROUTINE_EPISODE_COUNT = 3
MIN_ROUTINE_TIME_FRACTION = 0.25
MIN_SCHEDULE_SECONDS = 300
SCHEDULE_TOLERANCE = 0.01  # of the period
SCHEDULE_TOLERANCE_BUCKETS = 3
NOISE_PEAK_DECAY = 0.98  # per period; by half in about 30


@jit(allocates=False, python_callable=False)
def discount_routine(
    episode: Episode, residual: float, time: float, bucket_seconds: int, is_learning: bool
) -> float:
    """Advance `episode` by one bucket, and return `residual` scaled down as far as it is routine."""
    if residual > EPISODE_RESIDUAL:
        if episode.duration == 0:
            _start_episode(episode, time, bucket_seconds, is_learning)
        episode.duration += 1
        episode.idle_duration = 0
        episode.peak = max(episode.peak, residual)
    elif episode.duration:
        episode.idle_duration += 1
        if episode.idle_duration > MAX_IDLE_DURATION:
            _end_episode(episode, is_learning)
    elif is_learning:
        episode.noise_peaks[0] = max(episode.noise_peaks[0], residual)
    noise_peak = episode.noise_peaks[ROUTINE_EPISODE_COUNT]
    if episode.duration >= MIN_LASTING_DURATION:
        noise_peak = min(noise_peak, MAX_LASTING_NOISE_PEAK)
    routine_peak = max(noise_peak, episode.routine_peak, episode.marked_peak, ROUTINE_RESIDUAL)
    return float(residual * ROUTINE_RESIDUAL / routine_peak)


@jit(allocates=False, python_callable=False)
def _start_episode(episode: Episode, time: float, bucket_seconds: int, is_learning: bool) -> None:
    episode.start_time = time
    if episode.is_marked_fault:
        return
    match_count, peak = _match_schedule(episode, SECONDS_PER_DAY, bucket_seconds)
    for index in range(3):  # The latest episodes may have been off the schedule.
        period = episode.past_start_times[index] - episode.past_start_times[index + 1]
        if period >= MIN_SCHEDULE_SECONDS:
            period_match = _match_schedule(episode, period, bucket_seconds)
            if period_match[0] > match_count:
                match_count, peak = period_match
    past_count = 0
    max_peak = 0.0
    for past_peak in episode.past_peaks:
        past_count += past_peak > 0
        max_peak = max(max_peak, past_peak)
    busy_seconds = episode.past_durations.sum() * bucket_seconds
    is_frequent = busy_seconds > MIN_ROUTINE_TIME_FRACTION * (time - episode.past_start_times[past_count - 1])
    if match_count >= ROUTINE_EPISODE_COUNT:
        episode.routine_peak = peak
    elif past_count >= ROUTINE_EPISODE_COUNT and is_frequent:
        episode.routine_peak = max_peak
    elif match_count == ROUTINE_EPISODE_COUNT - 1 and is_learning:
        episode.routine_since = time


@jit(allocates=False, python_callable=False)
def _match_schedule(episode: Episode, period: float, bucket_seconds: int) -> tuple[int, float]:
    """Return the number and the mean peak of the past episodes that began whole periods before this one."""
    tolerance = SCHEDULE_TOLERANCE * period + SCHEDULE_TOLERANCE_BUCKETS * bucket_seconds
    match_count = 0
    peak_sum = 0.0
    for start_time, peak in zip(episode.past_start_times, episode.past_peaks):  # noqa: B905
        period_count = math.floor((episode.start_time - start_time) / period + 0.5)
        error = episode.start_time - start_time - period_count * period
        if peak and 1 <= period_count <= HISTORY_LENGTH + 1 and abs(error) <= tolerance:
            match_count += 1
            peak_sum += peak
    return match_count, peak_sum / max(match_count, 1)


@jit(allocates=False, python_callable=False)
def _end_episode(episode: Episode, is_learning: bool) -> None:
    if is_learning and episode.duration < MIN_LASTING_DURATION:
        episode.noise_peaks[0] = max(episode.noise_peaks[0], episode.peak)
    elif is_learning:
        _push_front(episode.past_start_times, episode.start_time)
        _push_front(episode.past_durations, episode.duration)
        _push_front(episode.past_peaks, episode.peak)
    episode.duration = episode.peak = episode.routine_peak = 0.0


@jit(allocates=False, inline=True)
def _push_front(values: Any, value: float) -> None:
    for index in range(len(values) - 1, 0, -1):
        values[index] = values[index - 1]
    values[0] = value


def end_period(episodes: NDArray[np.void]) -> None:
    """Keep the three highest noise peaks of each record."""
    peaks = episodes["noise_peaks"]
    peaks[..., 1:] = -np.sort(-peaks)[..., :-1] * NOISE_PEAK_DECAY
    peaks[..., 0] = 0.0

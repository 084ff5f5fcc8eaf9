"""A monotonic clock derived from the times of a stream's rows."""

import math
from typing import Any

import numpy as np

from streamdet.numerics.jit import jit

MAX_STEP_INTERVALS = 10  # A gap advances the clock by at most this many mean intervals.
INTERVAL_SMOOTHING = 0.05
REANCHOR_AFTER_ROWS = 100  # After this many consecutive late rows, the source's clock counts as reset.

CLOCK = np.dtype(
    [
        ("row_time", np.float64),  # of the latest row; NaN if it had none
        ("max_time", np.float64),
        ("elapsed_seconds", np.float64),
        ("mean_interval_seconds", np.float64),  # between distinct times; 0 until there have been two
        ("late_row_count", np.int64),
        ("consecutive_late_count", np.int64),
        ("non_advancing_row_count", np.int64),  # consecutive rows that did not advance max_time
        ("row_count", np.int64),  # since elapsed_seconds began
    ],
    align=True,
)
type Clock = Any  # one CLOCK record


def initialize_clock(clock: Clock) -> None:
    clock.row_time = np.nan
    clock.max_time = np.nan


@jit(allocates=False, nogil=False)
def advance_clock(clock: Clock, time: float) -> float:
    """Account for a row at `time`, which is NaN for a row without one.

    Returns the step from the previous time in mean intervals, less the rows that shared it; 0 if unknown.
    """
    clock.row_time = time
    step = time - clock.max_time
    interval = clock.mean_interval_seconds
    step_intervals = step / interval - clock.non_advancing_row_count if step > 0 and interval > 0 else 0.0
    clock.non_advancing_row_count = 0 if step > 0 else clock.non_advancing_row_count + 1
    clock.row_count += not math.isnan(step)
    if step > 0:
        if interval > 0:
            step = min(step, MAX_STEP_INTERVALS * interval)
            clock.mean_interval_seconds += INTERVAL_SMOOTHING * (step - interval)
        else:
            clock.mean_interval_seconds = step
        clock.elapsed_seconds += step
    elif step < 0:
        clock.late_row_count += 1
        clock.consecutive_late_count += 1
        if clock.consecutive_late_count < REANCHOR_AFTER_ROWS:
            return 0.0
    if not math.isnan(time):
        clock.max_time = time
        clock.consecutive_late_count = 0
    return float(step_intervals)

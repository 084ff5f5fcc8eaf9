"""Each field's robust center, scale and resolution."""

import numpy as np

from streamdet.detection.state.features import MAX_STANDARDIZED
from streamdet.detection.state.layout import Records
from streamdet.numerics.array_types import Float64Array
from streamdet.numerics.jit import jit

MIN_VALUE_COUNT = 24  # A field with fewer values in the window is not modelled.
MAD_TO_SIGMA = 1.4826
# The scale is at least this quantile of the deviations over TAIL_TO_SIGMA, so that it spans distant modes,
# but at most MAX_SCALE_RATIO times the median deviation, so that overload codes cannot inflate it.
TAIL_QUANTILE = 0.9
TAIL_TO_SIGMA = 2.0
MAX_SCALE_RATIO = 100.0
CONSTANT_RELATIVE_SCALE = 1e-12
MIN_SCALE = 1e-100  # of a field that has always been 0: any change reaches the clip, whatever its unit
RANGE_MARGIN = 2.0**-14  # of the scale: the rounding error of the window
QUANTIZATION_VARIANCE = 1 / 6  # in squared steps: twice the variance of rounding
# A gap between values is a quantization step despite jitter if this share of the values on either side lies
# within MAX_JITTER of its length, and consecutive values cross it at MIN_CROSSING_RATE. Modes last longer.
MIN_LEVEL_SHARE = 0.03
MAX_JITTER = 0.01
MIN_CROSSING_RATE = 0.1

FIELD_SCALING = np.dtype(
    [
        ("center", np.float64),
        ("scale", np.float64),
        ("min_variance", np.float64),  # in standardized units
        ("step", np.float64),  # likewise; 0 if the field rests at an extreme, as states and counts do
        ("low", np.float64),
        ("high", np.float64),
        ("value_count", np.int64),
        ("is_constant", np.bool_),
        ("is_modelled", np.bool_),
    ],
    align=True,
)


@jit(allocates=False, python_callable=False)
def _select_deviation(ordered: Float64Array, center: float, rank: int) -> float:
    """Return the absolute deviation from `center` of this rank, from 0. `ordered` is sorted."""
    # The nearest values are consecutive, so bisection finds the first of them.
    start = 0
    stop = len(ordered) - rank - 1
    while start < stop:
        middle = (start + stop) // 2
        if center - ordered[middle] > ordered[middle + rank + 1] - center:
            start = middle + 1
        else:
            stop = middle
    return float(max(center - ordered[start], ordered[start + rank] - center))


@jit(allocates=False, python_callable=False)
def _estimate_step(ordered: Float64Array, column: Float64Array) -> float:
    """Return the quantization step, or infinity for a constant. `ordered` is `column`'s values, sorted."""
    step = np.inf
    for index in range(1, len(ordered)):
        gap = ordered[index] - ordered[index - 1]
        step = min(step, gap if gap > 0 else np.inf)
    min_gap = step
    level_size = max(int(MIN_LEVEL_SHARE * len(ordered)), 3)
    for index in range(level_size + 1, len(ordered) - level_size):
        gap = ordered[index] - ordered[index - 1]
        jitter = ordered[index + level_size] - ordered[index - 1 - level_size] - gap
        if max(jitter, min_gap) < MAX_JITTER * gap and gap > step:
            crossing_count = 0
            was_above = column[0] >= ordered[index]
            for value in column:
                if value == value:
                    crossing_count += was_above != (value >= ordered[index])
                    was_above = value >= ordered[index]
            if crossing_count >= MIN_CROSSING_RATE * len(ordered):
                step = gap
    return step


@jit(allocates=False)
def _standardize_columns(columns: Float64Array, sorted_columns: Float64Array, scalings: Records) -> None:
    row_count = columns.shape[1]
    for field in range(len(columns)):
        scaling = scalings[field]
        column = columns[field]
        count = 0
        for row in range(row_count):
            count += column[row] == column[row]
        scaling.value_count = count
        scaling.is_modelled = count >= max(min(MIN_VALUE_COUNT, row_count // 2), 1)
        scaling.scale = 1.0
        if count == 0:
            continue
        ordered = sorted_columns[field][:count]
        center = ordered[count // 2]
        step = _estimate_step(ordered, column)
        scaling.is_constant = step == np.inf
        scale = CONSTANT_RELATIVE_SCALE * abs(center)
        scaling.min_variance = 1.0
        if not scaling.is_constant:
            # Only nonzero deviations count, so that a field that rests at one value keeps a scale.
            nonzero_count = 0
            for index in range(count):
                nonzero_count += ordered[index] != center
            median = _select_deviation(ordered, center, count - (nonzero_count + 1) // 2)
            tail_rank = count - nonzero_count + int(TAIL_QUANTILE * (nonzero_count - 1) + 0.5)
            tail_scale = _select_deviation(ordered, center, tail_rank) / TAIL_TO_SIGMA
            scale = max(max(min(tail_scale, MAX_SCALE_RATIO * median), MAD_TO_SIGMA * median), step)
            scaling.min_variance = QUANTIZATION_VARIANCE * (step / scale) ** 2
            scaling.step = step / scale if ordered[0] < center < ordered[count - 1] else 0.0
        scale = max(scale, MIN_SCALE)
        scaling.center = center
        scaling.scale = scale
        scaling.low = ordered[0] - RANGE_MARGIN * scale
        scaling.high = ordered[count - 1] + RANGE_MARGIN * scale
        for row in range(row_count):
            value = (column[row] - center) / scale
            value = MAX_STANDARDIZED if value > MAX_STANDARDIZED else value
            column[row] = -MAX_STANDARDIZED if value < -MAX_STANDARDIZED else value


def standardize_features(features: Float64Array, angle_period: Float64Array) -> tuple[Float64Array, Records]:
    """Return the standardized values as [field, row], and each field's FIELD_SCALING.

    An angle is first moved to within half a period of its circular mean.
    """
    columns = features.T.copy()
    for field in angle_period.nonzero()[0]:
        period = angle_period[field]
        mean = np.angle(np.nansum(np.exp(2j * np.pi * columns[field] / period))) * period / (2 * np.pi)
        columns[field] = mean + (columns[field] - mean + period / 2) % period - period / 2
    scalings = np.zeros(len(columns), FIELD_SCALING)
    _standardize_columns(columns, np.sort(columns), scalings)
    return columns, scalings

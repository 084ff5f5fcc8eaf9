"""The textbook method: reweighted Fast-MCD on the window, and a χ² threshold.

`Model.dense_model` holds the precision matrix of the standardized fields, and under it one row with the
threshold for each number of present fields, from 1.
"""

import math

import numpy as np

from streamdet.config.detector import DetectorSettings
from streamdet.detection.cause_columns import LEVEL, MAX_CAUSES, MIN_CAUSE_SHARE
from streamdet.detection.scaling import standardize_features
from streamdet.detection.state.expected import add_cause, write_cause_values, write_expected
from streamdet.detection.state.layout import Record
from streamdet.detection.state.rules import is_context, is_deviation_ignored
from streamdet.detection.state.stream_state import Model, create_empty_model
from streamdet.detection.state.tiles import set_member
from streamdet.detection.state.views import get_dense_model, get_dense_scratch, get_model_fields
from streamdet.mcd import fast_mcd
from streamdet.mcd.corrections import compute_chi_squared_threshold
from streamdet.numerics.array_types import Float64Array
from streamdet.numerics.conditional import compute_conditionals
from streamdet.numerics.jit import jit
from streamdet.numerics.simd import LANES

INITIAL_SUBSET_COUNT = 100
MIN_PRESENT_SHARE = 0.75  # A field that is mostly imputed would look constant.
MIN_COMPLETE_ROWS_PER_FIELD = 10
RESOLUTION = 1e-4  # in standardized units
DISTANCE_FLOOR = 0.1  # added to the squared distance and its threshold, so that no score is 0
MIN_IGNORED_RESIDUAL = 2.0


def fit_classic_model(
    features: Float64Array, angle_period: Float64Array, settings: DetectorSettings
) -> Model:
    field_count = features.shape[1]
    model = create_empty_model(field_count)
    width = model.dense_model.shape[1]
    dense_model = np.eye(width + 1, width)
    dense_model[width] = 1.0
    columns, scalings = standardize_features(features, angle_period)
    value_counts = scalings["value_count"]
    modelled = np.flatnonzero(value_counts > MIN_PRESENT_SHARE * value_counts.max())
    if len(modelled):
        rows = columns[modelled].T
        is_complete = ~np.isnan(rows).any(axis=1)
        has_enough = is_complete.sum() >= min(MIN_COMPLETE_ROWS_PER_FIELD * len(modelled), value_counts.max())
        fit = fast_mcd(
            rows[is_complete] if has_enough else np.nan_to_num(rows),
            settings.support_fraction,
            seed=settings.seed,
            initial_subset_count=INITIAL_SUBSET_COUNT,
            resolution=RESOLUTION,
        )
        dense_model[np.ix_(modelled, modelled)] = fit.precision
        center, inverse_scale = np.zeros((2, field_count))
        center[modelled] = scalings["center"][modelled] + fit.location * scalings["scale"][modelled]
        inverse_scale[modelled] = 1 / scalings["scale"][modelled]
        set_member(model.model_fields, "center", center)
        set_member(model.model_fields, "inverse_scale", inverse_scale)
        for count in range(1, len(modelled) + 1):
            degrees_of_freedom = max(min(count, fit.rank), 1)
            dense_model[width, count - 1] = compute_chi_squared_threshold(
                degrees_of_freedom, settings.false_alarm_rate
            )
    return model._replace(dense_model=dense_model)


@jit(allocates=False, python_callable=False)
def _evaluate_fields(stream: Record, work: Record, is_context_only: bool) -> tuple[float, int]:
    """Write the conditional means and deviations. Return the squared distance and the number of values."""
    dense_model = get_dense_model(stream)
    scratch = get_dense_scratch(stream)
    width = len(scratch)
    present_count = 0
    for field in range(width):
        is_modelled = get_model_fields(stream)[field // LANES].inverse_scale[field % LANES] > 0
        value = np.nan if is_context_only and not is_context(stream, field) else work.standardized[field]
        present_count += not math.isnan(value)
        work.cluster_mean[field] = value if is_modelled else 0.0
        work.season_mean[field] = np.nan
    squared_distance, _ = compute_conditionals(
        dense_model[:width], work.cluster_mean, scratch, work.conditional_mean, work.conditional_deviation
    )
    return squared_distance, present_count


@jit(allocates=False, python_callable=False)
def evaluate_classic_model(stream: Record, work: Record) -> tuple[float, float]:
    """Write the conditional means and deviations.

    Returns the squared distance given the context fields, and its threshold.
    """
    context_distance, context_count = 0.0, 0
    if stream.config.has_context:
        context_distance, context_count = _evaluate_fields(stream, work, True)
    squared_distance, present_count = _evaluate_fields(stream, work, False)
    threshold = get_dense_model(stream)[-1, max(present_count - context_count - 1, 0)]
    return max(squared_distance - context_distance, 0.0), threshold


@jit(allocates=False, python_callable=False)
def _find_largest_residual(stream: Record, work: Record) -> tuple[int, float]:
    """Return the field whose removal would most reduce the squared distance, or -1, and that reduction."""
    best_field = -1
    best_reduction = -1.0
    for field in range(stream.config.field_count):
        reduction = (
            (work.standardized[field] - work.conditional_mean[field]) / work.conditional_deviation[field]
        ) ** 2
        if reduction > best_reduction and not is_context(stream, field):
            best_field = field
            best_reduction = reduction
    return best_field, best_reduction


@jit(allocates=False, python_callable=False)
def score_classic_row(stream: Record, work: Record) -> tuple[float, float]:
    """Return the score and the distance. For a flagged row, write `work.causes` and `work.expected`."""
    squared_distance, threshold = evaluate_classic_model(stream, work)
    while stream.config.has_deviation_rules and squared_distance >= threshold:
        field, reduction = _find_largest_residual(stream, work)
        if field < 0 or reduction < MIN_IGNORED_RESIDUAL**2:
            break
        deviation = work.standardized[field] - work.conditional_mean[field]
        if not is_deviation_ignored(stream, field, deviation):
            break
        work.standardized[field] = np.nan
        squared_distance, threshold = evaluate_classic_model(stream, work)
    score = (squared_distance + DISTANCE_FLOOR) / (threshold + DISTANCE_FLOOR)
    if score >= 1:
        remainder = squared_distance
        for rank in range(MAX_CAUSES):
            field, reduction = _find_largest_residual(stream, work)
            share = min(reduction / squared_distance, 1.0)
            if rank > 0 and (share <= MIN_CAUSE_SHARE or 2 * remainder < threshold):
                break
            add_cause(work, rank, field, share, LEVEL)
            if field < 0:
                break
            work.standardized[field] = np.nan
            remainder, _ = evaluate_classic_model(stream, work)
        write_expected(stream, work)
        write_cause_values(work)
    return score, math.sqrt(squared_distance)

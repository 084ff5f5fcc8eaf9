"""Applies `[detector.fields]` and `active_when`."""

import math

import numpy as np

from streamdet.config.detector import MAX_MISSING_CODES, SETTLE_ROWS, DetectorSettings
from streamdet.detection.state.layout import ACTIVE, OFF, SETTLING, Record
from streamdet.detection.state.stream_state import NEVER, StreamState, get_default_rules
from streamdet.detection.state.tiles import copy_records
from streamdet.detection.state.views import get_model_fields, get_rules
from streamdet.numerics.jit import jit
from streamdet.numerics.simd import LANES
from streamdet.records import FieldNames
from streamdet.timestamps.durations import parse_duration

_SIGNS = {"both": 0, "up": 1, "down": -1}


def write_field_rules(state: StreamState, fields: FieldNames, settings: DetectorSettings) -> None:
    applied = {
        index: rule
        for index, name in enumerate(fields if settings.fields else ())
        if (rule := settings.fields.get(name))
    }
    default_rules = get_default_rules(len(state.rules))
    if applied or state.rules is not default_rules:
        state.set_arrays(rules=copy_records(default_rules) if applied else default_rules)
    for index, rule in applied.items():
        tile = state.rules[index // LANES]
        lane = index % LANES
        tile["valid_min"][lane], tile["valid_max"][lane] = rule.valid or (-np.inf, np.inf)
        tile["missing_codes"][: len(rule.missing), lane] = rule.missing[:MAX_MISSING_CODES]
        tile["angle_period"][lane] = rule.period or 0
        tile["direction"][lane] = _SIGNS[rule.direction]
        tile["min_deviation"][lane] = rule.min_deviation
        tile["is_context"][lane] = rule.role == "context"
    config = state.stream.config
    config.has_value_rules = any(rule.valid or rule.missing or rule.period for rule in applied.values())
    config.has_context = any(rule.role == "context" for rule in applied.values())
    config.has_deviation_rules = any(
        rule.direction != "both" or rule.min_deviation or rule.role == "context" for rule in applied.values()
    )


def write_activity_rule(state: StreamState, fields: FieldNames, settings: DetectorSettings) -> None:
    activity = state.stream.config.activity
    rule = settings.active_when
    names = (rule.field, f"{rule.field}.{settings.aggregate[0]}") if rule else ()
    activity.field = next((fields.index(name) for name in names if name in fields), -1)
    if rule is None or activity.field < 0:
        state.stream.activity.phase = ACTIVE
        return
    activity.above = rule.above
    activity.below = rule.below
    if isinstance(rule.settle, int):
        activity.settle_seconds = 0
        activity.settle_rows = min(rule.settle, NEVER)
    else:
        activity.settle_seconds = parse_duration(rule.settle)
        activity.settle_rows = SETTLE_ROWS if activity.settle_seconds else 0  # for rows without times


@jit(allocates=False, python_callable=False)
def update_activity(stream: Record, work: Record, time: float) -> bool:
    """Return whether `active_when` admits the row. A missing value leaves the phase as it was."""
    rule = stream.config.activity
    activity = stream.activity
    value = work.value[rule.field]
    if value <= rule.above or value >= rule.below:
        activity.phase = OFF
    elif activity.phase == OFF and not math.isnan(value):
        activity.phase = SETTLING
        activity.start_row = stream.row_count
        activity.start_time = time
    if activity.phase == SETTLING:
        if rule.settle_seconds > 0 and time >= activity.start_time:
            is_settled = time - activity.start_time >= rule.settle_seconds
        else:
            is_settled = stream.row_count - activity.start_row >= rule.settle_rows
        if is_settled:
            activity.phase = ACTIVE
    return bool(activity.phase == ACTIVE)


@jit(allocates=False, python_callable=False)
def is_context(stream: Record, field: int) -> bool:
    return bool(get_rules(stream)[field // LANES].is_context[field % LANES] > 0)


@jit(allocates=False, python_callable=False)
def is_deviation_ignored(stream: Record, field: int, standardized_deviation: float) -> bool:
    """Return whether the field's `direction` or `min_deviation` excludes this deviation from flags."""
    rule = get_rules(stream)[field // LANES]
    lane = field % LANES
    deviation = standardized_deviation / get_model_fields(stream)[field // LANES].inverse_scale[lane]
    return bool(deviation * rule.direction[lane] < 0 or abs(deviation) < rule.min_deviation[lane])

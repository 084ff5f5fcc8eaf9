"""Attributes a flag to fields.

A fault in one field also raises the residuals of the fields that it predicts. So the field with the largest
residual in the block is taken as the cause and treated as missing, and another field of the block remains a
candidate only if its residual is still large. The causes' expected values then depend on no other cause.
"""

import math

import numpy as np

from streamdet.detection.adaptive.mixture import complete_conditionals, evaluate_block, get_residual
from streamdet.detection.cause_columns import (
    CAUSE_CHANNEL,
    CAUSE_FIELD,
    CAUSE_SHARE,
    CHANNEL_COUNT,
    LEVEL,
    MAX_CAUSES,
    MIN_CAUSE_SHARE,
    NOISE,
    RANGE,
    SEASON,
    SHIFT,
    SPIKE,
    STUCK,
)
from streamdet.detection.state.expected import add_cause, write_cause_values, write_expected
from streamdet.detection.state.layout import Record
from streamdet.detection.state.rules import is_context
from streamdet.detection.state.views import get_blocks, get_model_fields
from streamdet.numerics.jit import jit
from streamdet.numerics.simd import LANES

MIN_REMAINING_RESIDUAL = 4.0


@jit(allocates=False, python_callable=False)
def _select_channel(work: Record, field: int, includes_block_channels: bool) -> None:
    """Write the field's highest score, and the most telling of the channels that flag it."""
    work.field_score[field] = 0.0
    for channel in range(CHANNEL_COUNT):
        is_eligible = includes_block_channels or channel in (SPIKE, SEASON, STUCK)
        if is_eligible and work.channel_score[channel, field] > work.field_score[field]:
            work.field_score[field] = work.channel_score[channel, field]
            work.field_channel[field] = channel
    if work.channel_score[STUCK, field] >= 1:
        work.field_channel[field] = STUCK
    elif work.field_channel[field] == SPIKE and work.channel_score[SEASON, field] >= 1:
        work.field_channel[field] = SEASON
    elif (
        includes_block_channels
        and work.field_channel[field] in (SHIFT, SPIKE)
        and work.channel_score[LEVEL, field] >= 1
    ):
        work.field_channel[field] = LEVEL


@jit(allocates=False, python_callable=False)
def _find_source(stream: Record, work: Record, block: Record, flagged_field: int) -> int:
    """Return the field of `block` that best explains the flag of `flagged_field`."""
    channel = int(work.field_channel[flagged_field])
    if channel not in (LEVEL, SHIFT, NOISE):
        return flagged_field
    source = flagged_field
    max_evidence = 0.0
    for lane in range(block.field_count):
        field = block.field_indices[lane]
        if math.isnan(work.standardized[field]) or is_context(stream, field):
            continue
        if work.channel_score[STUCK, field] >= 1:
            return int(field)
        evidence = work.statistic[channel, field] ** 2
        if channel == LEVEL:
            evidence = get_residual(work, field) ** 2 + max(0.0, work.statistic[RANGE, field] ** 2)
        if evidence > max_evidence:
            source = field
            max_evidence = evidence
    return source


@jit(allocates=False, python_callable=False)
def _set_aside(stream: Record, work: Record, block: Record, cause: int) -> None:
    """Treat `cause` as missing, and clear the scores that the block's other fields owed to it."""
    work.standardized[cause] = np.nan
    work.field_score[cause] = 0.0
    if block.field_count == 1:  # Nothing else could select its cluster.
        return
    evaluate_block(stream, work, block)
    for lane in range(block.field_count):
        field = block.field_indices[lane]
        if not math.isnan(work.standardized[field]):
            deviation = abs(get_residual(work, field))
            if work.field_channel[field] == RANGE:
                deviation = (
                    abs(work.standardized[field] - work.cluster_mean[field])
                    / work.conditional_deviation[field]
                )
            if deviation < MIN_REMAINING_RESIDUAL:
                _select_channel(work, field, False)


@jit(allocates=False, python_callable=False)
def attribute_flag(stream: Record, work: Record) -> None:
    """Write `work.causes` and `work.expected` for a flagged row. Shares are of the squared scores."""
    complete_conditionals(stream, work)
    field_count = stream.config.field_count
    for field in range(field_count):
        _select_channel(work, field, True)
    total_weight = 0.0
    cause_count = 0
    while cause_count < MAX_CAUSES:
        flagged_field = 0
        for field in range(field_count):
            if work.field_score[field] > work.field_score[flagged_field]:
                flagged_field = field
        weight = work.field_score[flagged_field] ** 2
        if weight < 1 or weight < MIN_CAUSE_SHARE * (total_weight + weight):
            break
        model = get_model_fields(stream)[flagged_field // LANES]
        cause = flagged_field
        channel = int(work.field_channel[flagged_field])
        if model.inverse_scale[flagged_field % LANES] > 0:
            block = get_blocks(stream)[int(model.block_index[flagged_field % LANES])]
            cause = _find_source(stream, work, block, flagged_field)
            _set_aside(stream, work, block, cause)
        work.field_score[cause] = 0.0
        add_cause(
            work, cause_count, cause, weight, STUCK if work.channel_score[STUCK, cause] >= 1 else channel
        )
        total_weight += weight
        cause_count += 1

    for field in range(field_count):
        if work.field_score[field] >= 1:
            total_weight += work.field_score[field] ** 2
    write_expected(stream, work)
    for rank in range(cause_count):
        work.causes[rank, CAUSE_SHARE] /= total_weight
        field = int(work.causes[rank, CAUSE_FIELD])
        # A field that wanders has no level to return to, so it is expected where it just was.
        is_only_spike = max(work.channel_score[LEVEL, field], work.channel_score[RANGE, field]) < 0.5
        if (
            work.causes[rank, CAUSE_CHANNEL] == SPIKE
            and is_only_spike
            and math.isnan(work.season_mean[field])
        ):
            work.expected[field] = work.value[field] - work.feature[field] + work.local_level[field]
    write_cause_values(work)

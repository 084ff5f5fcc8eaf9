"""Changes a stream's fields while keeping what it has learnt about the others."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdet.detection.adaptive.day_store import DayStore
from streamdet.detection.state import layout
from streamdet.detection.state.stream_state import Model, StreamState, create_empty_model
from streamdet.detection.state.tiles import copy_fields
from streamdet.detection.state.window_storage import read_slots, write_slots
from streamdet.numerics.array_types import BoolArray, Int64Array


def find_live_fields(state: StreamState) -> BoolArray:
    """Return the mask of the fields that are modelled, or have a value in the window."""
    is_live = state.get_member(state.model_fields, "inverse_scale") > 0
    values = read_slots(state)[0][:, ~is_live]
    is_live[~is_live] = ~np.isnan(values).all(axis=0)
    return np.asarray(is_live)


def _remap_fields(values: NDArray[Any], kept_fields: Int64Array, field_count: int) -> NDArray[Any]:
    """Return `values`, whose last axis is the field, with `kept_fields` first and NaN in the new fields."""
    remapped = np.full((*values.shape[:-1], field_count), np.nan, values.dtype)
    remapped[..., : len(kept_fields)] = values[..., kept_fields]
    return remapped


def remap_model(model: Model, kept_fields: Int64Array, field_count: int) -> Model:
    """Return `model` for `field_count` fields, of which the first are `kept_fields`: all that it models."""
    remapped = create_empty_model(field_count)
    copy_fields(model.model_fields, kept_fields, remapped.model_fields)
    blocks = model.blocks.copy()
    blocks["field_indices"] = np.searchsorted(kept_fields, blocks["field_indices"])
    profile = _remap_fields(model.season_profile, kept_fields, field_count)
    dense_model = remapped.dense_model
    if len(model.dense_model):
        width = dense_model.shape[1]
        kept_count = len(kept_fields)
        dense_model = np.eye(width + 1, width)
        dense_model[:kept_count, :kept_count] = model.dense_model[np.ix_(kept_fields, kept_fields)]
        dense_model[width] = np.resize(model.dense_model[-1], width)
    return Model(remapped.model_fields, blocks, model.clusters, profile, dense_model)


def remap_state(
    state: StreamState, history: DayStore, kept_fields: Int64Array, field_count: int
) -> StreamState:
    """Return a state for `field_count` fields, of which the first are `kept_fields`. Updates `history`."""
    kept_count = len(kept_fields)
    remapped = StreamState(field_count, state.window_size)
    remapped.view_record()[: layout.SAVED_STREAM_BYTES] = state.view_record()[: layout.SAVED_STREAM_BYTES]
    remapped.stream.leading_field = 0
    for name in ("features", "causes", "channels"):
        copy_fields(getattr(state, name), kept_fields, getattr(remapped, name))
    remapped.periods[..., :kept_count] = state.periods[..., kept_fields]
    remapped.set_arrays(
        recent_values=_remap_fields(state.recent_values, kept_fields, field_count),
        recent_rows=state.recent_rows,
        season_today=_remap_fields(state.season_today, kept_fields, field_count),
    )
    remapped.season_origin[:kept_count] = state.season_origin[kept_fields]
    remapped.set_model(remap_model(state.model, kept_fields, field_count))
    remapped.window_origin[:kept_count] = state.window_origin[kept_fields]
    slot_values, slot_rows = read_slots(state)
    write_slots(remapped, _remap_fields(slot_values, kept_fields, field_count), slot_rows)
    if history:
        history.codes = _remap_fields(history.codes, kept_fields, field_count)
        history.centers = _remap_fields(history.centers, kept_fields, field_count)
        history.scales = _remap_fields(history.scales, kept_fields, field_count)
    return remapped

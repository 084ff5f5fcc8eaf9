"""Carries the adaptive method's calibration over to a new model."""

import numpy as np
from numpy.typing import NDArray

from streamdet.detection.adaptive.thresholds import update_thresholds
from streamdet.detection.cause_columns import LEVEL, RANGE, SHIFT, SPIKE
from streamdet.detection.incident_state import IDLE
from streamdet.detection.state.layout import MEAN_MAGNITUDE, PERIOD_COUNT, Records
from streamdet.detection.state.recent_rows import read_recent_rows
from streamdet.detection.state.stream_state import StreamState, create_channel_tiles, create_periods
from streamdet.detection.state.tiles import set_member
from streamdet.detection.state.views import (
    get_channels,
    get_model_fields,
    get_periods,
    get_stream,
    get_workspace,
)
from streamdet.detection.verdicts import VerdictBatch
from streamdet.detection.windowed.pool import borrow_workspace, score_batch
from streamdet.numerics.jit import jit
from streamdet.numerics.simd import LANES, Vector, load, load_partial, minimum, store, store_partial, where

REPLAY_PERIOD_COUNT = 8
MIN_PERIOD_LENGTH = 8
MAX_SPIKE_FACTOR = 1e6
MAX_SUMMARY = 1e38  # finite in float32
# The filters that depend on the model.
_RESIDUAL_FILTERS = ("last_residual", "slow_residual", "fast_residual", "slow_noise", "fast_noise")


@jit(allocates=False, nogil=False)
def _update_thresholds(address: int, workspace: int) -> None:
    update_thresholds(get_stream(address), get_workspace(workspace))


def refresh_thresholds(state: StreamState) -> None:
    with borrow_workspace() as workspace:
        _update_thresholds(state.address, workspace)


def _replay_recent_rows(state: StreamState, first_row: int, last_row: int) -> StreamState:
    """Return a copy of `state` that is calibrated only on the recent rows in this range."""
    values, rows = read_recent_rows(state, first_row)
    values = values[rows <= last_row]
    replay = state.create_preview()
    replay.set_arrays(
        channels=create_channel_tiles(state.field_count),
        periods=create_periods(state.field_count),
        patterns=state.patterns[:0],
    )
    replay.features["previous_value"] = np.nan
    replay.stream.config.is_learning = True
    replay.stream.config.activity.field = -1
    replay.stream.incident.phase = IDLE
    replay.stream.calibration = (0, max(len(values) // REPLAY_PERIOD_COUNT, MIN_PERIOD_LENGTH), 0, 0.0)
    batch = VerdictBatch([""], [()], np.array([len(values)]), values.ravel(), np.full(len(values), np.nan))
    score_batch(np.array([replay.address]), batch, on_pause=lambda _: None)
    return replay


def calibrate_first_model(state: StreamState, last_row: int) -> None:
    """Start the filters and the periods from the rows of the warm-up, up to `last_row`."""
    replay = _replay_recent_rows(state, 0, last_row)
    for name in (
        "bucket_sum",
        "bucket_count",
        "bucket_min",
        "bucket_max",
        "incident_peak",
        "onset_statistic",
    ):
        replay.channels[name] = state.channels[name]
    state.set_arrays(channels=replay.channels, periods=replay.periods)
    state.stream.calibration = replay.stream.calibration


def cover_accepted_rows(state: StreamState, first_row: int, last_row: int) -> None:
    """Raise every period to what is typical of these rows, which the model has just learnt.

    Usually they have a cluster of their own, and nothing rises. This covers the changes that clusters cannot
    express, such as more noise or a field that has come to rest.
    """
    replay = _replay_recent_rows(state, first_row, last_row)
    if period_count := replay.stream.calibration.period_count:
        typical = np.sort(replay.periods[:period_count], axis=0)[period_count // 2]
        np.maximum(state.periods, np.nan_to_num(typical), out=state.periods)
    for name in _RESIDUAL_FILTERS:
        state.channels[name] = replay.channels[name]
    state.channels["usual_noise"] = np.maximum(state.channels["usual_noise"], replay.channels["usual_noise"])


def discard_onset_peaks(state: StreamState) -> None:
    """Remove from the current period what an incident's statistics reached before they were flagged.

    A fault that recurs in most periods would otherwise raise its thresholds a little each time.
    """
    if period_count := state.stream.calibration.period_count:
        past_peaks = np.sort(state.periods[:period_count, :, :MEAN_MAGNITUDE], axis=0)
        routine_peaks = (past_peaks[period_count // 2] + past_peaks[(period_count - 1) // 2]) / 2
        peaks, incident_peaks, thresholds = (
            state.get_member(state.channels, name) for name in ("peak", "incident_peak", "threshold")
        )
        np.minimum(peaks, routine_peaks, out=peaks, where=incident_peaks >= thresholds)
        set_member(state.channels, "peak", peaks)


@jit(allocates=False, nogil=False)
def _rescale_calibration(address: int, previous_fields: Records) -> None:
    stream = get_stream(address)
    for tile_index in range(len(previous_fields)):
        old = previous_fields[tile_index]
        new = get_model_fields(stream)[tile_index]
        tile = get_channels(stream)[tile_index]
        store(tile.last_cluster, (0,), -1.0)
        old_inverse_scale = load(old.inverse_scale, (0,))
        new_inverse_scale = load(new.inverse_scale, (0,))
        is_kept = (old_inverse_scale > 0) & (new_inverse_scale > 0)
        # Residuals shrink when the model's spread grows. When it tightens, they stay near 1 by construction.
        residual_factor = minimum(load(old.residual_scale, (0,)) / load(new.residual_scale, (0,)), 1.0)
        spike_factor = minimum(new_inverse_scale / old_inverse_scale, MAX_SPIKE_FACTOR)
        for channel in (LEVEL, RANGE, SHIFT, SPIKE):
            factor = where(is_kept, spike_factor if channel == SPIKE else residual_factor, 1.0)
            _rescale_summaries(tile.magnitude_sum[channel : channel + 1], 0, factor)
            _rescale_summaries(tile.peak[channel], 0, factor)
            for period_index in range(PERIOD_COUNT):
                _rescale_summaries(get_periods(stream)[period_index, channel], tile_index * LANES, factor)


@jit(allocates=False, inline=True)
def _rescale_summaries(summaries: NDArray[np.float32], offset: int, factor: Vector) -> None:
    """`summaries` is [summary, field]. Scale the fields from `offset` on."""
    for index in range(len(summaries)):
        scaled = minimum(load_partial(summaries, (index, offset)) * factor, MAX_SUMMARY)
        store_partial(summaries, (index, offset), scaled)


def rescale_calibration(state: StreamState, previous_fields: Records) -> None:
    """Restate the calibration in the units of the new model. `previous_fields` is the old `model_fields`."""
    _rescale_calibration(state.address, previous_fields)


def forget_calibration(state: StreamState, is_forgotten: np.ndarray) -> None:
    """Discard the periods and the filters of the fields in the mask `is_forgotten`."""
    np.copyto(state.periods, create_periods(state.field_count), where=is_forgotten)
    blank = create_channel_tiles(state.field_count)
    for name in blank.dtype.names:
        values = np.where(is_forgotten, state.get_member(blank, name), state.get_member(state.channels, name))
        set_member(state.channels, name, values)

"""Converts the detector of a format 1 snapshot to the state of a `WindowedScorer`.

The rows, counters, controls, drift reference and open incident carry over. The model does not: it is fitted
from the rows before the first new row is scored. The rows have no times, so a seasonal history starts empty.
"""

import numpy as np

from streamdet.config.detector import DetectorSettings
from streamdet.detection.clock import Clock
from streamdet.detection.incident_state import OPEN, OPEN_EVIDENCE, IncidentState
from streamdet.detection.state.features import RESET_FRACTION
from streamdet.detection.state.layout import MAX_RECENT_ROW_COUNT
from streamdet.detection.state.recent_rows import write_recent_rows
from streamdet.detection.state.stream_state import MAX_VALUE, StreamState
from streamdet.detection.state.tiles import set_member
from streamdet.detection.state.window import write_window
from streamdet.detection.windowed.acceptance import IncidentMemory
from streamdet.detection.windowed.drift import SETTLED_ROW_COUNT, DriftReference
from streamdet.detection.windowed.refitting import RefitState, Refitter
from streamdet.detection.windowed.saved import WindowedState, capture_state
from streamdet.numerics.array_types import Float64Array, Int64Array
from streamdet.storage import format_1


def migrate_windowed_scorer(detector: format_1.Detector, settings: DetectorSettings) -> WindowedState:
    head = detector.head
    record = detector.record
    values, rows = _read_rows(detector, keeps_incidents=settings.method == "classic")
    state = StreamState(len(detector.fields), max(settings.get_window_size(), len(rows)))
    _write_counters(state, head)
    _write_rows(state, values, rows)
    set_member(state.features, "previous_value", _read_live(detector, format_1.LATEST_VALUE))
    if head.phase == format_1.OPEN:
        _write_incident_and_causes(state, detector)
    refit = RefitState(
        next_fit_row=head.rows,
        last_fit_row=head.rows,
        is_forced=bool(head.ready),
        refit_count=record.refits,
        first_normal_row=record.normal_since,
        reference_learnt_count=min(record.learnt_since, head.learnt) + SETTLED_ROW_COUNT,
        reference=_read_reference(detector),
        drift=record.drift,
    )
    saved = capture_state(state, Refitter(refit), IncidentMemory())
    saved.is_frozen = record.frozen
    saved.is_silenced = record.silenced
    return saved


def _read_live(detector: format_1.Detector, row: int) -> Float64Array:
    return np.asarray(detector.get_array("live")[row, : len(detector.fields)])


def _read_rows(detector: format_1.Detector, *, keeps_incidents: bool) -> tuple[Float64Array, Int64Array]:
    """Return the raw rows and their numbers, in order, without those of incidents that were not accepted."""
    segments = detector.get_array("window.stretches")
    positions = np.arange(format_1.SEGMENT_LENGTH)
    rows = segments[:, format_1.FIRST_ROW, None].astype(np.int64) + positions
    is_kept = positions < segments[:, format_1.LENGTH, None]
    if not keeps_incidents:
        # An operator's `accept` lowers the weight of all earlier rows; an incident's rows weigh less still.
        weights = segments[:, format_1.SAMPLE_WEIGHT]
        is_kept &= (weights >= min(np.median(weights), 1) if len(weights) else weights > 0)[:, None]
        if detector.head.phase >= format_1.PENDING:
            is_kept &= rows < detector.head.first_row
    with np.errstate(invalid="ignore", over="ignore"):
        offsets = detector.get_array("window.offsets")[:, format_1.INITIAL_STATE_ROWS :]
        values = (offsets + detector.get_array("window.origins")[:, None])[is_kept][:, : len(detector.fields)]
    order = np.argsort(rows[is_kept], kind="stable")
    return values[order].clip(-MAX_VALUE, MAX_VALUE), rows[is_kept][order]


def _write_rows(state: StreamState, values: Float64Array, rows: Int64Array) -> None:
    write_window(state, values, rows, state.window_size)
    write_recent_rows(state, values, rows, MAX_RECENT_ROW_COUNT)
    # The first fit detects counters from these counts.
    follows = np.flatnonzero(np.diff(rows) == 1)
    previous = values[follows]
    current = values[follows + 1]
    is_reset = (current < previous) & (abs(current) < RESET_FRACTION * previous)
    set_member(state.features, "rise_count", (current > previous).sum(axis=0))
    set_member(state.features, "reset_count", is_reset.sum(axis=0))
    set_member(state.features, "fall_count", ((current < previous) & ~is_reset).sum(axis=0))


def _write_counters(state: StreamState, head: format_1.Head) -> None:
    stream = state.stream
    stream.row_count = head.rows
    stream.flag_count = head.flags
    stream.learnt_count = head.learnt
    stream.is_ready = head.ready
    stream.peak_score = head.recent_peak
    stream.activity = (head.activity, head.on_row, head.on_time)
    write_clock(stream.clock, head)


def write_clock(clock: Clock, head: format_1.Head) -> None:
    clock.row_time = head.time
    clock.max_time = head.latest
    clock.elapsed_seconds = head.elapsed
    clock.mean_interval_seconds = head.pace
    clock.late_row_count = head.late_rows
    clock.consecutive_late_count = head.behind
    clock.non_advancing_row_count = head.stood
    clock.row_count = head.learnt if head.elapsed > 0 else 0


def write_open_incident(incident: IncidentState, head: format_1.Head) -> None:
    incident.phase = OPEN
    incident.evidence = OPEN_EVIDENCE
    incident.peak_score = head.peak
    incident.announced_peak_score = head.peak
    incident.flag_count = head.incident_flags
    incident.scored_row_count = max(head.rows - head.first_row - head.off_rows, 0)
    incident.first_row = head.first_row
    incident.last_row = head.last_row
    incident.first_time = head.first_time
    incident.last_time = head.last_time
    incident.first_elapsed_seconds = head.first_elapsed
    incident.last_flag_seconds = head.elapsed


def _write_incident_and_causes(state: StreamState, detector: format_1.Detector) -> None:
    head = detector.head
    write_open_incident(state.stream.incident, head)
    weights = _read_live(detector, format_1.SHARE_SUM)
    set_member(state.causes, "weight", weights)
    set_member(state.causes, "is_announced", weights > 0)
    set_member(state.causes, "value", _read_live(detector, format_1.PEAK_VALUE))
    set_member(state.causes, "expected", _read_live(detector, format_1.PEAK_EXPECTED))
    state.causes["row"] = head.last_row


def _read_reference(detector: format_1.Detector) -> DriftReference | None:
    if "reference.precision" not in detector.arrays:
        return None
    mean, inverse_scale = detector.get_array("reference.per_field")[:, : len(detector.fields)]
    steady = np.flatnonzero(inverse_scale > 0)
    with np.errstate(all="ignore"):
        correlation = np.linalg.inv(detector.get_array("reference.precision")[np.ix_(steady, steady)])
        covariance = correlation / np.outer(inverse_scale[steady], inverse_scale[steady])
        return DriftReference.from_covariance(
            [detector.fields[field] for field in steady], mean[steady], covariance
        )

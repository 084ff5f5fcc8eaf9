"""Decides when a stream is refitted, and installs each fit at a fixed row.

A fit takes the window as of one row, and its model is activated a fixed number of rows later. Verdicts
therefore do not depend on how long the fit takes: if it is late, the stream waits.
"""

import math
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from streamdet.config.detector import DetectorSettings
from streamdet.detection.adaptive import season_history
from streamdet.detection.adaptive.day_store import DayStore
from streamdet.detection.adaptive.history_margins import FIRST_CYCLE_SECONDS, MIN_CYCLE_SECONDS
from streamdet.detection.incident_state import CANDIDATE, PENDING
from streamdet.detection.seasonal_baseline import HISTORY_DAYS
from streamdet.detection.state import layout
from streamdet.detection.state.stream_state import NEVER, Model, StreamState
from streamdet.detection.state.window import HORIZON_WINDOWS, read_window, update_counters
from streamdet.detection.trend import MAX_STEADY_SHARE
from streamdet.detection.windowed import calibration
from streamdet.detection.windowed.drift import SETTLED_ROW_COUNT, DriftReference
from streamdet.detection.windowed.fit_job import FitInputs, FitJob, FitResult
from streamdet.detection.windowed.reshaping import remap_model
from streamdet.records import FieldNames

GROWTH_PER_FIT = 0.4  # of the rows that the window stands for
FIRST_CYCLE_GROWTH = 0.15  # Likewise in the first day, when the model must keep up with a daily cycle.
# Likewise, for a fit at the start of a day. A stream is changing if it has a trend, or the day had a flag.
STEADY_DAILY_GROWTH = 0.2
CHANGING_DAILY_GROWTH = 0.01
MIN_INTERVAL_ROWS = 24
# The full seasonal history of a steady stream is refitted when it has this many new buckets or days.
SEASON_REFIT_BUCKETS = 576
MAX_SEASON_AGE_DAYS = 7
ACTIVATION_DELAY_SHARE = 0.25  # of the rows since the previous fit
RETRY_ROWS = 128  # after a fit was due while nothing was being learnt
INCIDENT_RETRY_SECONDS = 3 * 3600  # likewise, during an incident, if that is sooner
# A routine fit leaves out a candidate's rows and this many before them, since a fault may be starting there.
ONSET_ROWS = 16
# A slow stream is warm after this many rows, if they span this long.
SLOW_WARMUP_ROWS = 96
SLOW_WARMUP_SECONDS = 3.9 * 86_400

type RowNumber = Annotated[int, Meta(ge=0, le=NEVER)]


class RefitState(Struct):
    next_fit_row: RowNumber = 0
    last_fit_row: RowNumber = 0
    activation_row: RowNumber | None = None  # while a fit is pending
    is_forced: bool = False  # The next fit runs even if nothing is being learnt, and is activated at once.
    season_fit_day: int = 0
    day_flag_count: int = 0  # the stream's flag count when its day began
    has_trend: bool = False  # in a field of the model
    accepted_rows: tuple[RowNumber, RowNumber] | None = None  # The next fit must cover this range.
    refit_count: RowNumber = 0
    first_normal_row: RowNumber = 0  # Drift is measured on the rows from this one on.
    reference_learnt_count: RowNumber = SETTLED_ROW_COUNT  # when a missing reference is due
    is_reference_pending: bool = False  # The pending fit supplies it.
    reference: DriftReference | None = None
    drift: float = 0.0


def estimate_warmup_rows(state: StreamState, settings: DetectorSettings) -> int:
    """A slow stream needs fewer rows than `settings` gives, unless `warmup` is explicit."""
    warmup_rows = settings.get_warmup_rows(state.field_count)
    clock = state.stream.clock
    interval_seconds = clock.elapsed_seconds / max(clock.row_count, 1)
    if settings.warmup is None and interval_seconds * warmup_rows > SLOW_WARMUP_SECONDS:
        return min(max(math.ceil(SLOW_WARMUP_SECONDS / interval_seconds), SLOW_WARMUP_ROWS), warmup_rows)
    return warmup_rows


class Refitter:
    __slots__ = ("job", "saved", "season_history")

    def __init__(self, saved: RefitState) -> None:
        self.saved = saved
        self.season_history = DayStore()
        self.job: FitJob | None = None

    def force_fit(self, state: StreamState) -> None:
        """Refit before the next row. A pending fit is of a window that is out of date."""
        self.cancel_job()
        self.saved.next_fit_row = state.row_count
        self.saved.is_forced = bool(state.stream.is_ready)

    def request_fit(self, state: StreamState, max_delay_rows: int) -> None:
        self.saved.next_fit_row = min(self.saved.next_fit_row, state.row_count + max_delay_rows)

    def cancel_job(self) -> None:
        self.job = None
        self.saved.activation_row = None

    def begin_day(self, state: StreamState, settings: DetectorSettings) -> None:
        """Refit the season and the clusters, each if enough of its history is new."""
        saved = self.saved
        stream = state.stream
        flag_count = stream.flag_count
        is_changing = saved.has_trend or flag_count > saved.day_flag_count
        saved.day_flag_count = flag_count
        if settings.season != "off":
            season_history.select_current_day(state, self.season_history)
            day = stream.season.day
            new_day_count = abs(day - saved.season_fit_day)
            is_due = (
                is_changing
                or len(self.season_history) < HISTORY_DAYS
                or new_day_count >= MAX_SEASON_AGE_DAYS
                or new_day_count * len(state.season_today) >= SEASON_REFIT_BUCKETS
            )
            if is_due and stream.config.is_learning:
                saved.season_fit_day = day
                season_history.refit_season(state, self.season_history)
        population = min(stream.offered_count, HORIZON_WINDOWS * len(state.window_rows))
        interval = population * (CHANGING_DAILY_GROWTH if is_changing else STEADY_DAILY_GROWTH)
        if state.row_count - saved.last_fit_row >= max(interval, MIN_INTERVAL_ROWS) or not stream.is_ready:
            self.request_fit(state, max_delay_rows=0)

    def advance(self, state: StreamState, fields: FieldNames, settings: DetectorSettings) -> int:
        """Create or install a fit if one is due. Return the row at which the kernel must next pause."""
        saved = self.saved
        row_count = state.row_count
        if self.job and self.job.is_done and row_count >= (saved.activation_row or 0):
            job = self.job
            self.job = None
            saved.activation_row = None
            if job.result:
                self._install(state, fields, job, job.result)
            saved.next_fit_row = max(saved.next_fit_row, row_count + (0 if job.result else RETRY_ROWS))
        if self.job is None and row_count >= saved.next_fit_row:
            if delay := self._get_delay(state, settings):
                saved.next_fit_row = row_count + delay
            else:
                self._create_job(state, fields, settings)
        return saved.next_fit_row if saved.activation_row is None else saved.activation_row

    def _get_delay(self, state: StreamState, settings: DetectorSettings) -> int:
        """Return 0 if the stream should be fitted now, else the rows after which to ask again."""
        stream = state.stream
        if self.saved.is_forced:
            return 0
        if not stream.is_ready:
            return max(estimate_warmup_rows(state, settings) - stream.learnt_count, 0)
        if stream.activity.phase != layout.ACTIVE or not stream.config.is_learning:
            return RETRY_ROWS
        if stream.incident.phase >= PENDING and settings.method != "classic":
            interval_seconds = stream.clock.mean_interval_seconds
            return math.ceil(
                INCIDENT_RETRY_SECONDS / max(interval_seconds, INCIDENT_RETRY_SECONDS / RETRY_ROWS)
            )
        return 0

    def _create_job(self, state: StreamState, fields: FieldNames, settings: DetectorSettings) -> None:
        saved = self.saved
        stream = state.stream
        row_count = state.row_count
        is_adaptive = settings.method != "classic"
        is_immediate = saved.is_forced or not stream.is_ready
        if (has_changed := update_counters(state)).any():
            calibration.forget_calibration(state, has_changed)
            season_history.forget_season(state, self.season_history, has_changed)
            is_immediate = True
        if is_adaptive and settings.season != "off" and not self.season_history:
            season_history.select_current_day(state, self.season_history)

        features, rows = read_window(state)
        if is_adaptive and not is_immediate:
            incident = stream.incident
            first_suspect_row = incident.first_row if incident.phase == CANDIDATE else row_count
            healthy_count = int(rows.searchsorted(first_suspect_row - ONSET_ROWS))
            features = features[: max(healthy_count, len(rows) // 2)]
        needs_reference = saved.reference is None and stream.learnt_count >= saved.reference_learnt_count
        has_drift = saved.reference is not None or needs_reference
        inputs = FitInputs(
            features=features,
            angle_period=state.get_member(state.rules, "angle_period"),
            first_normal_index=int(rows.searchsorted(saved.first_normal_row if has_drift else NEVER)),
            needs_reference=bool(needs_reference),
        )
        self.job = FitJob(fields, settings, inputs)
        saved.is_reference_pending = inputs.needs_reference
        is_first_cycle = MIN_CYCLE_SECONDS < stream.clock.elapsed_seconds < FIRST_CYCLE_SECONDS
        growth = int((FIRST_CYCLE_GROWTH if is_first_cycle else GROWTH_PER_FIT) * stream.offered_count)
        interval = min(max(growth, MIN_INTERVAL_ROWS), settings.get_max_refit_interval())
        delay = int(ACTIVATION_DELAY_SHARE * min(interval, row_count - saved.last_fit_row))
        saved.activation_row = row_count + (0 if is_immediate else max(delay, 0))
        saved.last_fit_row = row_count
        saved.next_fit_row = row_count + interval
        saved.is_forced = False

    def _install(self, state: StreamState, fields: FieldNames, job: FitJob, result: FitResult) -> None:
        saved = self.saved
        model = result.model
        if len(job.fields) < len(fields):
            model = remap_model(model, np.arange(len(job.fields)), len(fields))
        model.model_fields["season_days"] = state.model_fields["season_days"]
        model = model._replace(season_profile=state.season_profile)
        # A stream that was restored without its model only gets that model back.
        is_restored = state.stream.is_ready and not state.has_model
        install_model(state, model, saved.accepted_rows)
        saved.accepted_rows = None
        if is_restored:
            return
        saved.refit_count += 1
        saved.has_trend = bool(model.model_fields["raw_trend_share"].max() > MAX_STEADY_SHARE)
        if saved.is_reference_pending:
            saved.reference = result.reference
        saved.drift = saved.reference.compute_distance(job.fields, result.mean) if saved.reference else 0.0


def install_model(state: StreamState, model: Model, accepted_rows: tuple[int, int] | None) -> None:
    previous_fields = state.model_fields
    state.set_model(model)
    state.stream.is_ready = True
    if state.stream.config.is_classic:
        return
    if state.stream.calibration.period_length == 0:
        incident = state.stream.incident
        calibration.calibrate_first_model(
            state, incident.first_row - 1 if incident.phase >= PENDING else NEVER
        )
    else:
        calibration.rescale_calibration(state, previous_fields)
        if accepted_rows:
            calibration.cover_accepted_rows(state, *accepted_rows)
    calibration.refresh_thresholds(state)

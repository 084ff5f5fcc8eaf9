"""The `Scorer` of the adaptive and the classic method. Kernels take its rows; this handles each pause."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from streamdet.config.detector import DetectorSettings
from streamdet.detection import incident_state
from streamdet.detection.adaptive import recurrence, season_history
from streamdet.detection.adaptive.thresholds import compute_normal_quantiles
from streamdet.detection.incident_state import IDLE, OPEN, write_incident_policy
from streamdet.detection.model_summary import ModelSummary
from streamdet.detection.protocol import ScorerStatus, TooManyFieldsError
from streamdet.detection.state import layout
from streamdet.detection.state.recent_rows import (
    find_recent_rows,
    get_min_recent_row_count,
    resize_recent_rows,
)
from streamdet.detection.state.rules import write_activity_rule, write_field_rules
from streamdet.detection.state.stream_state import StreamState, create_empty_model
from streamdet.detection.state.window import remove_rows, resize_window, restart_sampling
from streamdet.detection.state.window_storage import compact_window, store_spilled_row
from streamdet.detection.verdicts import VerdictBatch
from streamdet.detection.windowed import acceptance, calibration, memory, pool, reshaping, saved, summary
from streamdet.detection.windowed.acceptance import IncidentMemory
from streamdet.detection.windowed.drift import SETTLED_ROW_COUNT
from streamdet.detection.windowed.fit_job import FitJob
from streamdet.detection.windowed.incident_report import (
    decode_signature,
    mark_causes_announced,
    report_incident,
)
from streamdet.detection.windowed.preview import ReusablePreview
from streamdet.detection.windowed.refitting import ONSET_ROWS, RefitState, Refitter, estimate_warmup_rows
from streamdet.incidents.events import AcceptReason, CloseReason, Incident
from streamdet.numerics.array_types import Float64Array, Int64Array
from streamdet.records import FieldNames
from streamdet.timestamps.zones import load_timezone

NEW_FIELD_FIT_DELAY_ROWS = 256


@lru_cache(maxsize=64)  # for callers that score one row at a time
def _get_address_array(address: int) -> Int64Array:
    return np.array([address], np.int64)


class WindowedScorer:
    __slots__ = (
        "_day",
        "_events",
        "_is_frozen",
        "_is_silenced",
        "_memory",
        "_preview",
        "_refitter",
        "_state",
        "address",
        "fields",
        "settings",
    )

    state_type: ClassVar[type[Struct]] = saved.WindowedState

    def __init__(self, fields: FieldNames, settings: DetectorSettings, state: Any = None) -> None:
        self.fields = fields
        self.settings = settings
        self._events: list[Incident] = []
        self._preview: ReusablePreview | None = None
        self._is_frozen = bool(state and state.is_frozen)
        self._is_silenced = bool(state and state.is_silenced)
        self._memory: IncidentMemory = state.memory if state else IncidentMemory()
        if state is None:
            self._state = StreamState(len(fields), settings.get_window_size())
            self._refitter = Refitter(RefitState())
        else:
            self._state, self._refitter = saved.restore_state(state, fields, settings)
        self._day = self._state.stream.season.day
        self._memory.write_patterns(self._state, fields)
        self._configure()

    @staticmethod
    def estimate_bytes(field_count: int, settings: DetectorSettings) -> int:
        return memory.estimate_bytes(field_count, settings)

    def _configure(self) -> None:
        """Derive the kernel's configuration from the settings and the controls."""
        state = self._state
        settings = self.settings
        is_classic = settings.method == "classic"
        config = state.stream.config
        config.is_classic = is_classic
        config.is_silenced = self._is_silenced
        config.is_learning = not (self._is_frozen or self._is_silenced)
        config.infers_clock_shift = settings.timezone in (None, "UTC")
        config.seed = settings.seed
        config.normal_quantiles[:] = compute_normal_quantiles(settings.false_alarm_rate, len(self.fields))
        can_accept = bool(config.is_learning) and not is_classic
        write_incident_policy(config.incident, settings, can_accept=can_accept)
        write_field_rules(state, self.fields, settings)
        write_activity_rule(state, self.fields, settings)
        self.address = state.address
        if state.stream.is_ready and is_classic != bool(len(state.dense_model)):
            # The model is the other method's.
            state.set_model(create_empty_model(len(self.fields)))
            state.stream.calibration = (0, 0, 0, 0.0)
            self._refitter.force_fit(state)
            state.stream.is_ready = False
        self.resume()

    # Scoring

    @staticmethod
    def score_batch(
        scorers: Sequence[WindowedScorer], batch: VerdictBatch, on_pause: Callable[[int], None]
    ) -> Int64Array:
        if len(scorers) == 1:
            return pool.score_batch(_get_address_array(scorers[0].address), batch, on_pause)
        return pool.score_batch(np.array([scorer.address for scorer in scorers], np.int64), batch, on_pause)

    def preview_batch(self, batch: VerdictBatch) -> None:
        if not (self._preview and self._preview.is_valid_for(self._state)):
            self._preview = ReusablePreview(self._state)
        self._preview.score_batch(batch)

    def resume(self) -> None:
        state = self._state
        stream = state.stream
        store_spilled_row(state)
        if event := stream.event:
            stream.event = incident_state.NO_EVENT
            self._handle_event(event)
        if stream.season.day != self._day:
            self._day = stream.season.day
            if self.settings.timezone:
                season_history.update_utc_offsets(state, load_timezone(self.settings.timezone))
            self._refitter.begin_day(state, self.settings)
            self._memory.expire_patterns(state, self.fields)
        previous_model_fields = state.model_fields
        stop_row = self._refitter.advance(state, self.fields, self.settings)
        if state.model_fields is not previous_model_fields:
            compact_window(state)
        resize_recent_rows(state, self._get_recent_row_count())
        stream.stop_row = stop_row
        stream.is_paused = state.row_count >= stop_row

    def _get_recent_row_count(self) -> int:
        """The first model is calibrated on the recent rows, and an accepted incident is learnt from them."""
        state = self._state
        may_learn_from_them = (
            not state.has_model
            or state.stream.incident.phase == OPEN
            or self._refitter.saved.accepted_rows is not None
        )
        return (
            layout.MAX_RECENT_ROW_COUNT
            if may_learn_from_them
            else get_min_recent_row_count(state.field_count)
        )

    @property
    def pending_fit(self) -> FitJob | None:
        job = self._refitter.job
        return None if job is None or job.is_done else job

    @property
    def is_waiting(self) -> bool:
        return bool(self._state.stream.is_paused)

    def take_events(self) -> list[Incident]:
        events = self._events
        self._events = []
        return events

    # Incidents

    def _handle_event(self, event: int) -> None:
        state = self._state
        is_adaptive = self.settings.method != "classic"
        if event == incident_state.LASTED:
            self._accept_incident("lasting")
        elif event == incident_state.ENDED:
            incident = report_incident(state, self.fields, "closed")
            can_accept = math.isfinite(state.stream.config.incident.accept_rows)
            if can_accept and self._memory.add_occurrence(state, incident, decode_signature(incident)):
                self._accept_incident("recurring")
            else:
                self._events.append(incident)
                state.stream.incident.phase = IDLE
                calibration.discard_onset_peaks(state)
        else:
            incident = report_incident(
                state, self.fields, "opened" if event == incident_state.OPENED else "escalated"
            )
            self._events.append(incident)
            mark_causes_announced(state)
            state.stream.incident.is_known_fault |= self._memory.is_known_fault(decode_signature(incident))
            if event == incident_state.OPENED and is_adaptive:
                remove_rows(state, incident.first_row - ONSET_ROWS, incident.row)

    def _accept_incident(self, reason: AcceptReason) -> None:
        state = self._state
        incident = report_incident(state, self.fields, "accepted")
        incident.reason = reason
        self._events.append(incident)
        state.stream.incident.phase = IDLE
        if self.settings.method == "classic":
            self._refitter.force_fit(state)
        elif reason == "recurring" and incident.flags < recurrence.MIN_MODE_ROWS:
            self._memory.add_pattern(
                state, self.fields, incident, decode_signature(incident), is_permanent=False
            )
        else:
            acceptance.learn_as_mode(state, self._refitter, incident, is_lasting=reason != "recurring")

    def close_incident(self, reason: CloseReason) -> None:
        if incident := self.get_open_incident():
            self._events.append(replace(incident, event="closed", reason=reason))
        self._state.stream.incident.phase = IDLE

    def _is_current(self, incident: Incident) -> bool:
        current = self._state.stream.incident
        return bool(current.phase == OPEN and current.first_row == incident.first_row)

    def mark_normal(self, incident: Incident) -> None:
        """A long incident that is still going on becomes a mode. Any other becomes a permanent pattern."""
        if self._is_current(incident):
            current = self._state.stream.incident
            incident = report_incident(self._state, self.fields, "accepted")
            if current.flag_count >= recurrence.MIN_MODE_ROWS and current.recovery_row_count == 0:
                self._accept_incident("operator")
                return
            self._events.append(replace(incident, reason="operator"))
            current.phase = IDLE
        signature = decode_signature(incident)
        self._memory.known_faults = [
            onset for onset in self._memory.known_faults if not onset.resembles(signature.onset)
        ]
        self._memory.add_pattern(self._state, self.fields, incident, signature, is_permanent=True)

    def mark_fault(self, incident: Incident) -> None:
        signature = decode_signature(incident)
        had_pattern = self._memory.add_known_fault(self._state, self.fields, incident, signature)
        if self._is_current(incident):
            self._state.stream.incident.is_known_fault = True
        elif (had_pattern or incident.event == "accepted") and self.settings.method != "classic":
            acceptance.unlearn(self._state, self._refitter, self.fields, incident, signature)

    # Read models

    @property
    def row_count(self) -> int:
        return self._state.row_count

    def get_status(self) -> ScorerStatus:
        stream = self._state.stream
        clock = stream.clock
        activity = stream.activity.phase
        return ScorerStatus(
            row_count=stream.row_count,
            flag_count=stream.flag_count,
            learnt_count=stream.learnt_count,
            warmup_row_count=estimate_warmup_rows(self._state, self.settings),
            late_row_count=clock.late_row_count,
            refit_count=self._refitter.saved.refit_count,
            is_ready=bool(stream.is_ready),
            is_frozen=self._is_frozen,
            is_silenced=self._is_silenced,
            has_open_incident=stream.incident.phase == OPEN,
            peak_score=stream.peak_score,
            mean_interval_seconds=clock.mean_interval_seconds,
            has_time=not math.isnan(clock.row_time),
            drift=self._refitter.saved.drift,
            missing_fields=summary.find_missing_fields(self._state, self.fields),
            is_off=activity != layout.ACTIVE,
            is_settling=activity == layout.SETTLING,
            lacks_active_field=self.settings.active_when is not None and stream.config.activity.field < 0,
        )

    def count_bytes(self) -> int:
        return memory.count_bytes(self._state, self.settings) + self._refitter.season_history.nbytes

    def get_open_incident(self) -> Incident | None:
        is_open = self._state.stream.incident.phase == OPEN
        return report_incident(self._state, self.fields, "opened") if is_open else None

    def get_rows(self, row_numbers: Int64Array) -> Float64Array:
        return find_recent_rows(self._state, row_numbers)

    def summarize_model(self) -> ModelSummary:
        return summary.summarize_model(self._state, self.fields)

    def take_peak_score(self) -> float:
        peak_score: float = self._state.stream.peak_score
        self._state.stream.peak_score = 0.0
        return peak_score

    def export_state(self) -> saved.WindowedState:
        state = saved.capture_state(self._state, self._refitter, self._memory)
        state.is_frozen = self._is_frozen
        state.is_silenced = self._is_silenced
        return state

    # Commands

    def add_fields(self, names: FieldNames, max_field_count: int) -> None:
        known = set(self.fields)
        if not (new_names := [name for name in names if name not in known]):
            return
        kept_fields = np.flatnonzero(reshaping.find_live_fields(self._state) | np.isin(self.fields, names))
        if len(kept_fields) + len(new_names) > max_field_count:
            raise TooManyFieldsError(
                f"{len(kept_fields)} fields and {len(new_names)} new ones are more than "
                f"the limit of {max_field_count}"
            )
        if len(kept_fields) < len(self.fields) and self._refitter.job:
            self._refitter.force_fit(self._state)
        self._memory.read_match_rows(self._state)
        self.fields = (*(self.fields[field] for field in kept_fields), *new_names)
        self._state = reshaping.remap_state(
            self._state, self._refitter.season_history, kept_fields, len(self.fields)
        )
        self._state.stream.config.is_classic = self.settings.method == "classic"
        self._memory.write_patterns(self._state, self.fields)
        restart_sampling(self._state)
        self._refitter.request_fit(self._state, NEW_FIELD_FIT_DELAY_ROWS)
        self._configure()

    def apply_settings(self, settings: DetectorSettings) -> None:
        previous = self.settings
        self.settings = settings
        if settings == previous or settings == replace(
            previous, quiet_after=settings.quiet_after, expire_after=settings.expire_after
        ):
            return
        state = self._state
        if (settings.window, settings.method) != (previous.window, previous.method):
            state.stream.config.is_classic = settings.method == "classic"
            resize_window(state, settings.get_window_size())
        if settings.season == "off" or settings.method == "classic":
            self._refitter.season_history.clear()
            state.set_arrays(season_today=state.season_today[:0], season_profile=state.season_profile[:0])
            state.set_arrays(model_fields=state.model_fields.copy())
            state.model_fields["season_days"] = 0
        if settings.timezone != previous.timezone:
            state.stream.season.clock_shift_seconds = 0
            season_history.update_utc_offsets(state, load_timezone(settings.timezone))
        self._refitter.force_fit(state)
        self._configure()

    def set_mode(self, *, is_frozen: bool, is_silenced: bool) -> None:
        if is_silenced:
            self.close_incident("silenced")
        job = self._refitter.job
        if (is_frozen or is_silenced) and job and self._refitter.saved.activation_row != self.row_count:
            self._refitter.cancel_job()
        incident = self._state.stream.incident
        if self._is_frozen and not is_frozen and incident.phase == OPEN:
            # Frozen rows do not count towards accept_after, or a thaw would accept the fault at once.
            incident.scored_row_count = 0
            incident.first_elapsed_seconds = self._state.stream.clock.elapsed_seconds
        self._is_frozen = is_frozen
        self._is_silenced = is_silenced
        self._configure()

    def accept(self) -> None:
        refit = self._refitter.saved
        if self._state.stream.incident.phase == OPEN:
            self._accept_incident("operator")
        else:
            refit.first_normal_row = self.row_count
        refit.reference = None
        refit.reference_learnt_count = self._state.stream.learnt_count + SETTLED_ROW_COUNT
        refit.is_reference_pending = False
        refit.drift = 0.0

    def reset(self, fields: FieldNames) -> None:
        self.close_incident("reset")
        previous = self._state.stream
        self._state = StreamState(len(fields), self.settings.get_window_size())
        self._state.stream.row_count = previous.row_count
        self._state.stream.flag_count = previous.flag_count
        self._state.stream.clock.late_row_count = previous.clock.late_row_count
        self._refitter = Refitter(RefitState(refit_count=self._refitter.saved.refit_count))
        self._memory = IncidentMemory()
        self._day = 0
        self._is_frozen = False
        self.fields = fields
        self._configure()

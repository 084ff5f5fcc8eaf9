"""A base class for scorers written in plain Python, one row at a time."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, ClassVar, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from streamdet.config.detector import DetectorSettings
from streamdet.detection import incident_state
from streamdet.detection.cause_columns import MAX_CAUSES
from streamdet.detection.clock import CLOCK, advance_clock, initialize_clock
from streamdet.detection.incident_state import IDLE, INCIDENT_POLICY, INCIDENT_STATE, OPEN, PENDING
from streamdet.detection.model_summary import ModelSummary
from streamdet.detection.protocol import ScorerStatus, TooManyFieldsError
from streamdet.detection.verdicts import VerdictBatch
from streamdet.incidents.events import AcceptReason, Cause, CloseReason, EventKind, Incident
from streamdet.numerics.array_types import Float64Array, Int64Array
from streamdet.records import Count, FieldNames

MAX_TRACKED_CAUSES = 32
MIN_RELATIVE_SHARE = 0.1  # of the leading cause's share


class RowScore(NamedTuple):
    score: float  # 1 or more is a flag
    causes: list[Cause]  # the leading one first
    distance: float = math.nan


class RowScorerState(Struct, tag="rows"):
    row_count: Count = 0
    flag_count: Count = 0
    learnt_count: Count = 0
    refit_count: Count = 0  # the end of each warm-up counts as one
    peak_score: float = 0.0
    is_ready: bool = False
    is_frozen: bool = False
    is_silenced: bool = False
    clock: dict[str, float] = {}  # the members of CLOCK
    incident: dict[str, float] = {}  # the members of INCIDENT_STATE
    causes: dict[str, Cause] = {}  # of the current incident, by field; each share is a sum over its flags
    announced_fields: list[str] = []
    model: dict[str, Any] = {}


def create_record(dtype: np.dtype[Any]) -> Any:
    """Return a zeroed record, whose members are also attributes."""
    return np.zeros(1, (np.record, dtype))[0]


def export_members(record: Any) -> dict[str, float]:
    return {name: float(record[name]) for name in record.dtype.names}


class RowScorer(ABC):
    """Adds warm-up, incidents, commands and snapshots to `score_row` and `learn_row`, to make a `Scorer`.

    A subclass keeps what it learns in `state.model`, as numbers, strings, lists and dicts.
    """

    state_type: ClassVar[type[Struct]] = RowScorerState
    pending_fit = None
    is_waiting = False

    def __init__(self, fields: FieldNames, settings: DetectorSettings, state: Any = None) -> None:
        self.fields = fields
        self._events: list[Incident] = []
        self._policy = create_record(INCIDENT_POLICY)
        self._load_state(state or RowScorerState())
        RowScorer.apply_settings(self, settings)

    @abstractmethod
    def score_row(self, values: list[float]) -> RowScore:
        """Score one value per field, NaN if missing. It is called after warm-up, and must change no state."""

    @abstractmethod
    def learn_row(self, values: list[float]) -> None:
        """Update `state.model` with a row that was not flagged."""

    def resolve_causes(self, causes: list[Cause], time: float | None) -> list[Cause]:
        """Return the causes of a flag at `time` in the form in which they are published."""
        return causes

    def annotate_incident(self, incident: Incident) -> None:  # noqa: B027
        """Add to `incident` before it is published."""

    @staticmethod
    def estimate_bytes(field_count: int, settings: DetectorSettings) -> int:
        return 4000 + 500 * field_count

    @staticmethod
    def score_batch(
        scorers: Sequence[RowScorer], batch: VerdictBatch, on_pause: Callable[[int], None]
    ) -> Int64Array:
        values = batch.values.tolist()
        value_offset = 0
        for index, run_index in enumerate(batch.get_run_indices().tolist()):
            scorer = scorers[run_index]
            value_end = value_offset + len(scorer.fields)
            scorer._process_row(values[value_offset:value_end], batch, index)
            value_offset = value_end
            if scorer._events:
                on_pause(run_index)
        return batch.row_counts

    def preview_batch(self, batch: VerdictBatch) -> None:
        for index, values in enumerate(batch.values.reshape(-1, len(self.fields)).tolist()):
            self._write_verdict(values, batch, index)
            batch.row[index] = self.state.row_count + index

    def resume(self) -> None:  # noqa: B027
        """There are no fits, and events are queued as they occur."""

    def take_events(self) -> list[Incident]:
        events = self._events
        self._events = []
        return events

    @property
    def row_count(self) -> int:
        return self.state.row_count

    def get_status(self) -> ScorerStatus:
        state = self.state
        return ScorerStatus(
            row_count=state.row_count,
            flag_count=state.flag_count,
            learnt_count=state.learnt_count,
            warmup_row_count=self.settings.get_warmup_rows(len(self.fields)),
            late_row_count=int(self._clock["late_row_count"]),
            refit_count=state.refit_count,
            is_ready=state.is_ready,
            is_frozen=state.is_frozen,
            is_silenced=state.is_silenced,
            has_open_incident=bool(self._incident["phase"] == OPEN),
            peak_score=state.peak_score,
            mean_interval_seconds=float(self._clock["mean_interval_seconds"]),
            has_time=not math.isnan(self._clock["row_time"]),
        )

    def count_bytes(self) -> int:
        return self.estimate_bytes(len(self.fields), self.settings)

    def get_open_incident(self) -> Incident | None:
        return self._describe_incident("opened") if self._incident["phase"] == OPEN else None

    def get_rows(self, row_numbers: Int64Array) -> Float64Array:
        return np.full((len(row_numbers), len(self.fields)), np.nan)

    def summarize_model(self) -> ModelSummary:
        return ModelSummary(self.fields)

    def take_peak_score(self) -> float:
        peak_score = self.state.peak_score
        self.state.peak_score = 0.0
        return peak_score

    def export_state(self) -> RowScorerState:
        clock = export_members(self._clock)
        return replace(deepcopy(self.state), clock=clock, incident=export_members(self._incident))

    def add_fields(self, names: FieldNames, max_field_count: int) -> None:
        fields = tuple(dict.fromkeys((*self.fields, *names)))
        if len(fields) > max_field_count:
            raise TooManyFieldsError(f"{len(fields)} fields are more than the limit of {max_field_count}")
        self.fields = fields

    def apply_settings(self, settings: DetectorSettings) -> None:
        self.settings = settings
        incident_state.write_incident_policy(self._policy, settings, can_accept=False)

    def set_mode(self, *, is_frozen: bool, is_silenced: bool) -> None:
        if is_silenced:
            self.close_incident("silenced")
        self.state.is_frozen = is_frozen
        self.state.is_silenced = is_silenced

    def accept(self) -> None:
        if self._incident["phase"] >= PENDING:
            self.reset(self.fields)

    def reset(self, fields: FieldNames) -> None:
        self.close_incident("reset")
        self.fields = fields
        late_row_count = self._clock["late_row_count"]
        self._load_state(
            RowScorerState(
                row_count=self.state.row_count,
                flag_count=self.state.flag_count,
                refit_count=self.state.refit_count,
                is_silenced=self.state.is_silenced,
            )
        )
        self._clock["late_row_count"] = late_row_count

    def close_incident(self, reason: CloseReason) -> None:
        self.end_incident("closed", reason)

    def end_incident(self, event: EventKind, reason: AcceptReason | CloseReason | None) -> None:
        """Return to IDLE. There is an event only if the incident was open."""
        if self._incident["phase"] == OPEN:
            self._events.append(self._describe_incident(event, reason))
        self._incident["phase"] = IDLE

    def is_current_incident(self, incident: Incident) -> bool:
        return bool(self._incident["phase"] == OPEN and self._incident["first_row"] == incident.first_row)

    def mark_normal(self, incident: Incident) -> None:
        """Only the open incident can be learnt, since past rows are not retained."""
        if self.is_current_incident(incident):
            self.accept()

    def mark_fault(self, incident: Incident) -> None:  # noqa: B027
        """Flagged rows are never learnt, so there is nothing to exclude."""

    def _load_state(self, state: RowScorerState) -> None:
        self.state = state
        self._clock = create_record(CLOCK)
        self._incident = create_record(INCIDENT_STATE)
        initialize_clock(self._clock)
        for record, members in (self._clock, state.clock), (self._incident, state.incident):
            for name, value in members.items():
                record[name] = value

    def _write_verdict(
        self, values: list[float], batch: VerdictBatch, index: int
    ) -> tuple[float, list[Cause]]:
        """Return the score, and the published causes if the row is flagged."""
        score, causes, distance = self.score_row(values) if self.state.is_ready else RowScore(math.nan, [])
        batch.score[index] = score
        batch.distance[index] = distance
        if not score >= 1:
            return score, []
        time = float(batch.time[index])
        batch.flag[index] = True
        batch.named_causes[index] = self.resolve_causes(causes, None if math.isnan(time) else time)
        return score, batch.named_causes[index]

    def _process_row(self, values: list[float], batch: VerdictBatch, index: int) -> None:
        state = self.state
        score, causes = self._write_verdict(values, batch, index)
        batch.row[index] = state.row_count
        advance_clock(self._clock, batch.time[index])
        state.row_count += 1
        state.peak_score = max(state.peak_score, score)
        is_flagged = score >= 1
        state.flag_count += is_flagged
        if not (is_flagged or state.is_frozen or state.is_silenced):
            self.learn_row(values)
            state.learnt_count += 1
            if not state.is_ready and state.learnt_count >= self.settings.get_warmup_rows(len(self.fields)):
                state.is_ready = True
                state.refit_count += 1
        if (is_flagged or self._incident["phase"] != IDLE) and not state.is_silenced:
            self._step_incident(score, causes)
            batch.incident[index] = self._incident["phase"] == OPEN

    def _step_incident(self, score: float, causes: list[Cause]) -> None:
        state = self.state
        row = state.row_count - 1
        if self._incident["phase"] == IDLE:
            state.causes = {}
            state.announced_fields = []
        is_new_cause = bool(causes) and causes[0].field not in state.announced_fields
        event = incident_state.step_incident(
            self._incident,
            self._policy,
            self._clock,
            row,
            score,
            is_new_cause,
            max_evidence=math.inf,
            burst_allowance=0.0,
        )
        for cause in causes:
            previous = state.causes.get(cause.field)
            if previous is None or score >= self._incident["peak_score"]:
                share = previous.share if previous else 0.0
                state.causes[cause.field] = replace(cause, share=share, row=row)
            state.causes[cause.field].share += cause.share
        if len(state.causes) > MAX_TRACKED_CAUSES:
            del state.causes[min(state.causes.values(), key=lambda cause: cause.share).field]

        if event == incident_state.ENDED:
            self.end_incident("closed", reason=None)
        elif event != incident_state.NO_EVENT:
            kind: EventKind = "opened" if event == incident_state.OPENED else "escalated"
            incident = self._describe_incident(kind, leading_field=causes[0].field if is_new_cause else None)
            announced = [*state.announced_fields, *(cause.field for cause in incident.causes)]
            state.announced_fields = list(dict.fromkeys(announced))[-MAX_TRACKED_CAUSES:]
            self._events.append(incident)

    def _describe_incident(
        self,
        event: EventKind,
        reason: AcceptReason | CloseReason | None = None,
        leading_field: str | None = None,
    ) -> Incident:
        """An escalation lists `leading_field` first, however small its share is so far."""
        flag_count = max(int(self._incident["flag_count"]), 1)
        ranked = sorted(self.state.causes.values(), key=lambda cause: -cause.share)
        ranked = [cause for cause in ranked if cause.share > MIN_RELATIVE_SHARE * ranked[0].share]
        if event == "escalated" and leading_field in self.state.causes:
            ranked = [
                self.state.causes[leading_field],
                *(cause for cause in ranked if cause.field != leading_field),
            ]
        causes = [replace(cause, share=cause.share / flag_count) for cause in ranked[:MAX_CAUSES]]
        row = self.state.row_count - 1
        incident = incident_state.describe_incident(self._incident, self._clock, event, row, causes)
        incident.reason = reason
        self.annotate_incident(incident)
        return incident

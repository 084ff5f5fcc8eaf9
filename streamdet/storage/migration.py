"""Converts a validated format 1 body to a current snapshot."""

from typing import Any

import msgspec

from streamdet.config.detector import DetectorSettings
from streamdet.detection.clock import CLOCK
from streamdet.detection.incident_state import INCIDENT_STATE
from streamdet.detection.row_scorer import RowScorerState, create_record, export_members
from streamdet.engine.stream import StreamCounters, TrainingSummary
from streamdet.incidents.events import Cause, Incident
from streamdet.incidents.tracker import IncidentTracker
from streamdet.logs import LogState
from streamdet.storage import format_1
from streamdet.storage.aggregator_migration import migrate_aggregator, redact_template_text
from streamdet.storage.format_2 import Snapshot
from streamdet.storage.window_migration import migrate_windowed_scorer, write_clock, write_open_incident


def migrate_format_1(body: format_1.Body) -> Snapshot[Any]:
    detector = body.detector
    is_log = isinstance(body.step, format_1.Log)
    settings = _migrate_settings(detector.settings, is_log=is_log)
    aggregator = migrate_aggregator(body.step)
    scorer: object
    if isinstance(aggregator, LogState):
        scorer = _migrate_log_scorer(detector, aggregator)
    else:
        scorer = migrate_windowed_scorer(detector, settings)
    return Snapshot(
        name=body.name,
        fields=detector.fields,
        settings=settings,
        counters=_migrate_counters(body.ledger),
        incidents=IncidentTracker(
            opened_count=detector.record.incidents,
            accepted_count=detector.record.accepted,
            unconfirmed_change=_migrate_change(detector.record.unconfirmed, is_log=is_log),
        ),
        aggregator=aggregator,
        scorer=scorer,
    )


def _migrate_change(stored: format_1.Incident | None, *, is_log: bool) -> Incident | None:
    """The keys of an incident have not changed. A log's causes are templates, which were not redacted."""
    if stored is None:
        return None
    change = msgspec.msgpack.decode(msgspec.msgpack.encode(stored), type=Incident)
    if is_log:
        for cause in change.causes:
            cause.field = redact_template_text(cause.field)
    return change


def _migrate_counters(ledger: format_1.Ledger) -> StreamCounters:
    training = ledger.training
    return StreamCounters(
        next_seq=ledger.next_seq,
        lost_row_count=ledger.lost_rows,
        idle_seconds=ledger.idle,
        mean_arrival_gap_seconds=ledger.usual_gap,
        seconds_per_row=ledger.arrival_pace,
        silenced_until=ledger.silenced_until,
        reset_after_silence=ledger.then_accept,
        training=TrainingSummary(training.fields, training.pace, training.rows) if training else None,
    )


def _migrate_settings(stored: dict[str, Any], *, is_log: bool) -> DetectorSettings:
    """Format 1 stored defaults like any other value. One whose default has changed counts as unset."""
    former_defaults = {"window": 3584, "min_incident": 6 if is_log else 10}
    given = {key: value for key, value in stored.items() if (key, value) not in former_defaults.items()}
    return msgspec.convert(given, DetectorSettings).fill_defaults(is_log=is_log)


def _migrate_log_scorer(detector: format_1.Detector, log: LogState) -> RowScorerState:
    head = detector.head
    clock = create_record(CLOCK)
    write_clock(clock, head)
    incident = create_record(INCIDENT_STATE)
    causes: dict[str, Cause] = {}
    if head.phase == format_1.OPEN:
        write_open_incident(incident, head)
        # Format 1 stored the shares by field. Each goes to the template that was last reported in that field.
        anomalies = {anomaly.field: anomaly for anomaly in log.counter.anomalies}
        shares = detector.get_array("live")[format_1.SHARE_SUM].tolist()
        for field, share in zip(detector.fields, shares, strict=False):
            if share and (anomaly := anomalies.get(field)):
                cause = Cause(anomaly.template, 0.0, anomaly.count, anomaly.expected, kind=field)
                causes.setdefault(cause.field, cause).share += share
    return RowScorerState(
        row_count=head.rows,
        flag_count=head.flags,
        learnt_count=head.learnt,
        refit_count=detector.record.refits,
        peak_score=head.recent_peak,
        is_ready=bool(head.ready),
        is_frozen=detector.record.frozen,
        is_silenced=detector.record.silenced,
        clock=export_members(clock),
        incident=export_members(incident),
        causes=causes,
        announced_fields=list(causes),
    )

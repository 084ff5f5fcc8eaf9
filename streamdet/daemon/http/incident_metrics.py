"""The metrics that describe each stream's latest incident. The alert rules are built on them."""

import heapq
from collections.abc import Iterator
from operator import attrgetter

from streamdet.daemon.http.exposition import Family, format_labels
from streamdet.engine.stream import Stream
from streamdet.incidents.record import IncidentRecord
from streamdet.incidents.registry import IncidentRegistry

MAX_STREAMS_WITH_CAUSES = 500
RETENTION_SECONDS = 900  # after the end of an incident


def collect_incident_families(
    streams: list[Stream], registry: IncidentRegistry, now: float
) -> Iterator[Family]:
    change_labels = [
        format_labels(field=change.causes[0].field if change.causes else "", stream=stream.name)
        for stream in streams
        if (change := stream.incidents.unconfirmed_change)
    ]
    yield (
        "change_unconfirmed",
        "1 from a change being accepted automatically until an operator accepts it.",
        ((labels, 1.0) for labels in change_labels),
    )
    records = [
        record
        for record in list(registry.latest.values())
        if record.opened_at and now - (record.ended_at or now) < RETENTION_SECONDS
    ]
    yield (
        "incident_opened_timestamp_seconds",
        "When the latest incident opened, by its leading cause.",
        (
            (format_labels(field=record.alert_field, stream=record.stream), record.opened_at or now)
            for record in records
        ),
    )
    yield (
        "incident_alert_timestamp_seconds",
        "When the latest incident opened or last escalated.",
        ((_format_alert_labels(record), record.alerted_at or now) for record in records),
    )
    groups = filter(None, map(registry.groups.get_group, sorted({record.group for record in records})))
    yield (
        "incident_group_size",
        "Incidents that began together, by the first of them.",
        (
            (
                format_labels(
                    first_id=group.first_member.id, first_stream=group.first_member.stream, group=group.id
                ),
                len(group.streams),
            )
            for group in groups
        ),
    )
    worst_records = heapq.nlargest(
        MAX_STREAMS_WITH_CAUSES, records, key=attrgetter("is_open", "incident.peak")
    )
    causes = [
        (format_labels(field=cause.field, stream=record.stream), cause)
        for record in worst_records
        for cause in record.incident.causes
    ]
    for attribute, help_text in (
        ("share", "A field's share of the latest incident."),
        ("value", "Its value at the incident's peak."),
        ("expected", "The value expected of it then."),
    ):
        yield (
            f"cause_{attribute}",
            help_text,
            [(labels, getattr(cause, attribute)) for labels, cause in causes],
        )


def _format_alert_labels(record: IncidentRecord) -> str:
    return format_labels(
        escalations=str(record.escalation_count),
        field=record.alert_field,
        group=record.group,
        id=record.id,
        severity=record.alert_severity or "critical",
        stream=record.stream,
    )

"""Turns incident events into records: assigns `id` and `group`, and recognises repeated events.

After a crash the engine emits the events since its last snapshot again. A registry that was created from
the stored records gives them their earlier id, group, alert and mark.
"""

from collections.abc import Iterable
from operator import attrgetter

from msgspec.structs import replace

from streamdet.incidents.events import Incident
from streamdet.incidents.grouping import GroupIndex
from streamdet.incidents.record import IncidentRecord, Mark, compute_incident_id

MAX_RECENT_RECORDS = 10_000

type _Key = tuple[str, int, float | None]


def _get_key(stream: str, incident: Incident) -> _Key:
    return stream, incident.first_row, incident.first_time


class IncidentRegistry:
    """Unless it `is_live`, records raise no alert, and incidents without times are not grouped."""

    def __init__(self, stored_records: Iterable[IncidentRecord] = (), *, is_live: bool = True) -> None:
        self._is_live = is_live
        self.latest: dict[str, IncidentRecord] = {}  # by stream; an open incident is always the latest
        self.groups = GroupIndex()
        self._recent: dict[_Key, IncidentRecord] = {}
        self._orphans: dict[str, IncidentRecord] = {}  # by id: stored as open, but not open in any stream
        for record in sorted(stored_records, key=attrgetter("updated_at")):
            self.groups.add_member(record)
            self._recent[_get_key(record.stream, record.incident)] = record
            if record.is_open:
                self._orphans[record.id] = record
            elif record.opened_at is not None:
                self.latest[record.stream] = record

    def find_record(self, stream: str, incident: Incident) -> IncidentRecord | None:
        key = _get_key(stream, incident)
        latest = self.latest.get(stream)
        if latest and _get_key(stream, latest.incident) == key:
            return latest
        return self._recent.get(key)

    def add_event(
        self, stream: str, incident: Incident, now: float, row_interval_seconds: float = 0.0
    ) -> IncidentRecord:
        """Return the incident's record after this event. `now` is the wall-clock time."""
        record = self.find_record(stream, incident)
        if record and incident.event == "opened" and record.id != compute_incident_id(stream, incident):
            record = None
        record = record or self._create_record(stream, incident, now, row_interval_seconds)
        return self._apply_event(record, incident, now)

    def restore_incident(self, stream: str, incident: Incident, now: float) -> IncidentRecord:
        """Return the record of an open incident or unconfirmed change that a snapshot holds."""
        record = self.find_record(stream, incident)
        if record is None:
            return self.add_event(stream, incident, now)
        if incident.event != "opened":
            return record
        event = "escalated" if record.escalation_count else "opened"
        return self._put_record(replace(record, incident=replace(incident, event=event), ended_at=None))

    def update_open_incident(self, stream: str, incident: Incident, now: float) -> IncidentRecord | None:
        """Replace the description of the stream's open incident. Return None if it has not changed."""
        record = self.find_record(stream, incident)
        if record is None or not record.is_open or record.incident.row == incident.row:
            return None
        incident = replace(incident, event=record.incident.event)
        return self._put_record(replace(record, incident=incident, updated_at=now))

    def close_orphans(self, now: float) -> list[IncidentRecord]:
        """Close the stored open incidents whose rows were lost in a crash."""
        return [
            self._apply_event(record, replace(record.incident, event="closed", reason="restart"), now)
            for record in list(self._orphans.values())
        ]

    def set_mark(self, record: IncidentRecord, mark: Mark, now: float) -> IncidentRecord:
        record = replace(record, mark=mark, updated_at=now)
        if record.id in self._orphans:
            self._orphans[record.id] = self._recent[_get_key(record.stream, record.incident)] = record
            return record
        return self._put_record(record)

    def _put_record(self, record: IncidentRecord) -> IncidentRecord:
        key = _get_key(record.stream, record.incident)
        self._orphans.pop(record.id, None)
        self._recent.pop(key, None)
        self._recent[key] = record
        if len(self._recent) > MAX_RECENT_RECORDS:
            del self._recent[next(iter(self._recent))]
        latest = self.latest.get(record.stream)
        if record.is_open or (latest and latest.id == record.id):
            self.latest[record.stream] = record
        return record

    def remove_stream(self, stream: str) -> None:
        self.latest.pop(stream, None)

    def _create_record(
        self, stream: str, incident: Incident, now: float, row_interval_seconds: float
    ) -> IncidentRecord:
        incident_id = compute_incident_id(stream, incident)
        onset = now if incident.first_time is None else incident.first_time
        has_onset = self._is_live or incident.first_time is not None
        group = self.groups.find_group(stream, onset, row_interval_seconds) if has_onset else None
        record = IncidentRecord(
            id=incident_id,
            stream=stream,
            incident=incident,
            onset=onset,
            group=group.id if group else incident_id,
            group_onset=group.onset if group else onset,
            updated_at=now,
            opened_row=incident.row,
            opened_time=incident.time,
        )
        self.groups.add_member(record)
        return record

    def _apply_event(self, record: IncidentRecord, incident: Incident, now: float) -> IncidentRecord:
        record = replace(record, incident=incident, updated_at=now)
        if not record.is_open:
            return self._put_record(replace(record, ended_at=record.ended_at or now))
        if not self._is_live:
            return self._put_record(record)
        record = replace(record, opened_at=record.opened_at or now, ended_at=None)
        is_repeated = incident.row <= record.alert_row
        if not is_repeated:
            record = replace(
                record,
                alerted_at=now,
                alert_row=incident.row,
                alert_field=incident.causes[0].field if incident.causes else "",
                alert_severity=incident.severity,
                escalation_count=record.escalation_count + (incident.event == "escalated"),
            )
        return self._put_record(record)

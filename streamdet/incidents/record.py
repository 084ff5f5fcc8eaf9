"""An incident with its identity and its history: the unit that is stored, listed and published."""

import hashlib
from typing import Any, Literal

import msgspec

from streamdet.incidents.events import Incident, Severity

type Mark = Literal["normal", "fault"]

ID_BYTES = 8


class IncidentRecord(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Field names are keys in the incident store. Names that end in `_at` are wall-clock epoch seconds."""

    id: str
    stream: str
    incident: Incident  # the latest description
    onset: float  # first_time, or opened_at if the rows have no times
    group: str
    group_onset: float  # the onset of the group's first member to open
    updated_at: float
    opened_row: int  # the row and time of the incident's first event
    opened_time: float | None
    opened_at: float | None = None  # None if no daemon announced an opening, as for replayed history
    ended_at: float | None = None
    # These five describe the latest `opened` or `escalated` event, and so identify an alert.
    alerted_at: float | None = None
    alert_row: int = -1
    alert_field: str = ""
    alert_severity: Severity | None = None
    escalation_count: int = 0
    mark: Mark | None = None

    @property
    def is_open(self) -> bool:
        return self.incident.is_open

    def to_message(self) -> dict[str, Any]:
        """Return the keys of an incident message, except `run` and `seq`."""
        message = {"id": self.id, "stream": self.stream, "group": self.group, **self.incident.to_message()}
        if self.incident.time is None:
            message["time"] = self.ended_at or self.alerted_at or self.updated_at
        if self.mark:
            message["mark"] = self.mark
        return message


def compute_incident_id(stream: str, incident: Incident) -> str:
    """Hash an incident's first event, so that the same rows give the same id after a crash.

    Row numbers can repeat after a crash or an expiry, so the hash includes `first_time`, or `peak` if the
    rows have no times.
    """
    discriminator = incident.peak if incident.first_time is None else incident.first_time
    identity = msgspec.msgpack.encode((stream, incident.first_row, float(discriminator)))
    return hashlib.blake2b(identity, digest_size=ID_BYTES).hexdigest()

"""The incident state that a stream has whichever scorer it uses."""

from msgspec import Struct

from streamdet.incidents.events import Incident
from streamdet.records import Count


class IncidentTracker(Struct):
    """Receives every event of one stream, in order. It is saved in the stream's snapshot."""

    opened_count: Count = 0
    accepted_count: Count = 0
    unconfirmed_change: Incident | None = None  # the last automatic acceptance, until an operator confirms it

    def add_event(self, incident: Incident) -> None:
        if incident.event == "opened":
            self.opened_count += 1
        elif incident.event == "accepted":
            self.accepted_count += 1
            self.unconfirmed_change = None if incident.reason == "operator" else incident

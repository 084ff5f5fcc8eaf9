"""Describes a stream's current incident."""

import msgspec
import numpy as np

from streamdet.detection.adaptive.patterns import Signature, create_signature
from streamdet.detection.cause_columns import CHANNEL_NAMES, MAX_CAUSES, MIN_CAUSE_SHARE
from streamdet.detection.incident_state import describe_incident
from streamdet.detection.state.stream_state import StreamState
from streamdet.detection.state.tiles import get_value
from streamdet.incidents.events import Cause, EventKind, Incident
from streamdet.records import FieldNames


def report_incident(state: StreamState, fields: FieldNames, event: EventKind) -> Incident:
    """Causes are ranked by their weight over the whole incident, but an escalation leads with its own."""
    weights = state.get_member(state.causes, "weight")
    ranked = (-weights).argsort(kind="stable")[:MAX_CAUSES].tolist()
    ranked = [field for field in ranked if weights[field] > MIN_CAUSE_SHARE * weights[ranked[0]]]
    if event == "escalated":
        rows = state.get_member(state.causes, "row")
        latest = np.flatnonzero((rows == state.row_count - 1) & (weights > 0)).tolist()
        ranked = list(dict.fromkeys([state.stream.leading_field, *latest, *ranked]))[:MAX_CAUSES]
    causes = [
        Cause(
            field=fields[field],
            share=float(weights[field] / weights.sum()),
            value=get_value(state.causes, "value", field),
            expected=get_value(state.causes, "expected", field),
            channel=CHANNEL_NAMES[int(get_value(state.causes, "channel", field))],
            row=int(get_value(state.causes, "row", field)),
        )
        for field in ranked
    ]
    incident = describe_incident(
        state.stream.incident, state.stream.clock, event, state.row_count - 1, causes
    )
    leader = ranked[0] if ranked else 0
    incident.signature = msgspec.msgpack.encode(
        create_signature(state, fields, leader, int(get_value(state.causes, "channel", leader)))
    )
    return incident


def mark_causes_announced(state: StreamState) -> None:
    """Every field that has been a cause so far counts, so that minor causes do not escalate later."""
    state.causes["is_announced"] = state.causes["weight"] > 0


def decode_signature(incident: Incident) -> Signature:
    try:
        return msgspec.msgpack.decode(incident.signature, type=Signature)
    except msgspec.DecodeError:
        raise ValueError(
            f"the incident at row {incident.first_row} has no signature that this method can use"
        ) from None

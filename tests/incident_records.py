"""Incidents and records for tests that need no scorer."""

from streamdet.incidents.events import Cause, Incident
from streamdet.incidents.record import IncidentRecord


def create_incident(
    event="opened", first_row=1000, first_time=None, row_offset=10, field="flow", **overrides
):
    last_time = None if first_time is None else first_time + row_offset
    values = {
        "event": event,
        "row": first_row + row_offset,
        "time": last_time,
        "first_row": first_row,
        "last_row": first_row + row_offset,
        "first_time": first_time,
        "last_time": last_time,
        "flags": row_offset,
        "peak": 3.0,
        "causes": [Cause(field, 1.0, 12.0, 31.7)],
    }
    return Incident(**values | overrides)


def create_record(number, stream="pump", event="closed", **overrides):
    """The record's row, onset and update time all increase with `number`."""
    values = {
        "id": f"{number:016x}",
        "stream": stream,
        "incident": create_incident(event, first_row=100 * number, first_time=100.0 * number),
        "onset": 100.0 * number,
        "group": f"{number:016x}",
        "group_onset": 100.0 * number,
        "updated_at": 100.0 * number,
        "opened_row": 100 * number + 10,
        "opened_time": 100.0 * number + 10,
    }
    return IncidentRecord(**values | overrides)

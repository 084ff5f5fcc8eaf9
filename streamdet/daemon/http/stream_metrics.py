"""The metrics that have a series for each stream."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
from numpy.typing import ArrayLike

from streamdet.daemon.http.exposition import Family, Samples, format_family, format_labels
from streamdet.daemon.http.incident_metrics import collect_incident_families
from streamdet.daemon.pacing import iterate_with_pauses
from streamdet.engine.status_table import StatusTable
from streamdet.engine.stream import Stream
from streamdet.incidents.registry import IncidentRegistry

MAX_MISSING_FIELDS_PER_STREAM = 20


def format_stream_metrics(streams: list[Stream], registry: IncidentRegistry, now: float) -> bytes:
    table = StatusTable(iterate_with_pauses(streams))
    families = chain(_collect_stream_families(table), collect_incident_families(streams, registry, now))
    return b"".join(format_family(*family) for family in families)


def _collect_stream_families(table: StatusTable) -> Iterator[Family]:
    labels = [format_labels(stream=stream.name) for stream in iterate_with_pauses(table.streams)]

    def label_values(values: ArrayLike) -> Samples:
        return zip(labels, np.asarray(values, float).tolist(), strict=True)

    def label_nonzero(mask: ArrayLike) -> Samples:
        return [(labels[index], 1.0) for index in np.flatnonzero(mask)]

    yield "rows_total", "Rows given a verdict, warm-up included.", label_values(table.row_count)
    yield "flags_total", "Rows flagged.", label_values(table.flag_count)
    yield "incidents_total", "Incidents opened.", label_values(table.opened_count)
    yield "accepted_total", "Changes taken as the new normal.", label_values(table.accepted_count)
    yield "score", "The highest recent score; 1 or more is a flag.", label_values(table.score)
    yield "drift", "Distance of today's normal from the reference model.", label_values(table.drift)
    yield "stream_ready", "1 once warm-up is over.", label_values(table.is_ready)
    yield "stream_quiet", "1 while no row has come for quiet_after.", label_values(table.is_quiet)
    yield "incident_open", "1 while an incident is open.", label_values(table.is_open)
    missing_field_samples = [
        (format_labels(field=field, stream=stream.name), 1.0)
        for stream, fields in table.missing_fields.items()
        for field in fields[:MAX_MISSING_FIELDS_PER_STREAM]
    ]
    yield "field_missing", "1 while a field has had no value for unusually long.", missing_field_samples
    yield "stream_silenced", "1 while silenced.", label_nonzero(table.is_silenced)
    yield "stream_off", "1 while outside active_when, or settling after it.", label_nonzero(table.is_off)

"""The status of many streams as columns, for metrics and the dashboard."""

from collections.abc import Iterable

import numpy as np

from streamdet.engine.status import is_quiet
from streamdet.engine.stream import Stream
from streamdet.numerics.array_types import Int64Array
from streamdet.records import FieldNames

# By severity. A stream has the first that applies, except that "silenced" overrides all others.
STATES = ("incident", "changed", "quiet", "scoring", "warming up", "off", "silenced")
_COLUMNS = np.dtype(
    [
        *((name, np.int64) for name in ("row_count", "flag_count", "opened_count", "accepted_count")),
        *((name, np.float64) for name in ("score", "drift")),
        *(
            (name, bool)
            for name in ("is_ready", "is_off", "is_silenced", "is_quiet", "is_open", "has_unconfirmed_change")
        ),
    ]
)


class StatusTable:
    """Each column has one entry for each of `streams`. Any thread may create one, since it only reads."""

    def __init__(self, streams: Iterable[Stream]) -> None:
        self.streams: list[Stream] = []
        self.missing_fields: dict[Stream, FieldNames] = {}  # only of the streams that have any
        table = np.fromiter(map(self._add_stream, streams), _COLUMNS)
        self.row_count = table["row_count"]
        self.flag_count = table["flag_count"]
        self.opened_count = table["opened_count"]
        self.accepted_count = table["accepted_count"]
        self.score = table["score"]  # the highest recent one
        self.drift = table["drift"]
        self.is_ready = table["is_ready"]
        self.is_off = table["is_off"]
        self.is_silenced = table["is_silenced"]
        self.is_quiet = table["is_quiet"]
        self.is_open = table["is_open"]
        self.has_unconfirmed_change = table["has_unconfirmed_change"]

    def get_state_indices(self) -> Int64Array:
        """Return each stream's index into STATES."""
        is_on = ~self.is_off
        conditions = [self.is_open, self.has_unconfirmed_change, self.is_quiet, is_on & self.is_ready, is_on]
        indices = np.argmax([*conditions, self.is_off], axis=0)
        return np.where(self.is_silenced, STATES.index("silenced"), indices)

    def _add_stream(self, stream: Stream) -> tuple[float, ...]:
        self.streams.append(stream)
        status = stream.scorer.get_status()
        if status.missing_fields:
            self.missing_fields[stream] = status.missing_fields
        return (
            status.row_count,
            status.flag_count,
            stream.incidents.opened_count,
            stream.incidents.accepted_count,
            max(stream.previous_peak_score, status.peak_score),
            status.drift,
            status.is_ready,
            status.is_off,
            status.is_silenced,
            is_quiet(stream, status),
            status.has_open_incident,
            stream.incidents.unconfirmed_change is not None,
        )

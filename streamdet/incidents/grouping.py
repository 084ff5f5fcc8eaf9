"""Groups the incidents of different streams whose onsets are close in time.

An incident joins a group if its onset is within `max_gap` of the group's range of onsets. `max_gap` is
MAX_GAP_ROWS row intervals of its stream, and at least MIN_GAP_SECONDS. Assignments never change.
"""

from bisect import bisect_left, bisect_right, insort
from dataclasses import dataclass, field
from operator import attrgetter

from streamdet.incidents.record import IncidentRecord

MIN_GAP_SECONDS = 60.0
MAX_GAP_ROWS = 3
MAX_SPAN_GAPS = 15  # without a limit, a large fleet's unrelated incidents would chain into one group
MAX_GROUP_COUNT = 20_000

_get_onset = attrgetter("onset")


@dataclass(slots=True, eq=False)
class IncidentGroup:
    id: str
    onset: float  # of the first member to open
    first_member: IncidentRecord  # the member with the earliest onset
    last_onset: float
    streams: set[str] = field(default_factory=set)

    def compute_gap(self, onset: float) -> float:
        return max(self.first_member.onset - onset, onset - self.last_onset, 0.0)

    def compute_span(self, onset: float) -> float:
        return max(self.last_onset, onset) - min(self.first_member.onset, onset)


class GroupIndex:
    """The MAX_GROUP_COUNT most recently created groups."""

    def __init__(self) -> None:
        self._by_id: dict[str, IncidentGroup] = {}
        self._by_onset: list[IncidentGroup] = []

    def get_group(self, group_id: str) -> IncidentGroup | None:
        return self._by_id.get(group_id)

    def find_group(self, stream: str, onset: float, row_interval_seconds: float) -> IncidentGroup | None:
        """Return the nearest group that a new incident may join. A group has one incident per stream."""
        max_gap = max(MIN_GAP_SECONDS, MAX_GAP_ROWS * row_interval_seconds)
        max_span = MAX_SPAN_GAPS * max_gap
        start = bisect_left(self._by_onset, onset - max_span, key=_get_onset)
        stop = bisect_right(self._by_onset, onset + max_span, key=_get_onset)
        candidates = [
            group
            for group in self._by_onset[start:stop]
            if stream not in group.streams
            and group.compute_gap(onset) <= max_gap
            and group.compute_span(onset) <= max_span
        ]
        return min(candidates, key=lambda group: group.compute_gap(onset), default=None)

    def add_member(self, record: IncidentRecord) -> None:
        group = self._by_id.get(record.group) or self._create_group(record)
        group.streams.add(record.stream)
        group.last_onset = max(group.last_onset, record.onset)
        if record.onset < group.first_member.onset:
            group.first_member = record

    def _create_group(self, record: IncidentRecord) -> IncidentGroup:
        if len(self._by_id) >= MAX_GROUP_COUNT:
            self._by_onset.remove(self._by_id.pop(next(iter(self._by_id))))
        group = IncidentGroup(record.group, record.group_onset, first_member=record, last_onset=record.onset)
        self._by_id[group.id] = group
        insort(self._by_onset, group, key=_get_onset)
        return group

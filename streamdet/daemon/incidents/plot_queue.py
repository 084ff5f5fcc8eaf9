"""Decides when each incident's plot is built and stored."""

import math
from itertools import islice
from typing import NamedTuple

from streamdet.dashboard.incident_history import IncidentUpdate

# A plot takes over a millisecond to build, and delays the records that share its transaction.
MAX_BATCH_PLOTS = 50
# A plot that follows another within this time waits for as long, unless a full batch is queued. That spreads
# the work of a burst, and gives each of its brief incidents one plot instead of two.
BURST_DELAY_SECONDS = 0.25
MAX_EXCERPT_BYTES = 128 << 20  # While the store is failing or slow, further plots are dropped.


class _Entry(NamedTuple):
    update: IncidentUpdate
    due_time: float
    size_bytes: int


class PlotQueue:
    """Holds the latest update with an excerpt of each incident. All times are monotonic."""

    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}  # by incident id, the earliest due first
        self._size_bytes = 0
        self._burst_end_time = -math.inf

    def __len__(self) -> int:
        return len(self._entries)

    def add_update(self, update: IncidentUpdate, now: float) -> None:
        """An update replaces its incident's queued one, and takes over its due time."""
        previous = self._entries.get(update.record.id)
        if update.excerpt is None or (previous is None and self._size_bytes >= MAX_EXCERPT_BYTES):
            return
        due_time = now + BURST_DELAY_SECONDS if now < self._burst_end_time else now
        self._burst_end_time = now + BURST_DELAY_SECONDS
        size_bytes = update.excerpt.nbytes
        self._entries[update.record.id] = _Entry(
            update, previous.due_time if previous else due_time, size_bytes
        )
        self._size_bytes += size_bytes - (previous.size_bytes if previous else 0)

    def get_update(self, incident_id: str) -> IncidentUpdate | None:
        entry = self._entries.get(incident_id)
        return entry.update if entry else None

    def remove_update(self, update: IncidentUpdate) -> None:
        """Do nothing if a later update has replaced it."""
        if self.get_update(update.record.id) is update:
            self._size_bytes -= self._entries.pop(update.record.id).size_bytes

    def has_full_batch(self) -> bool:
        return len(self._entries) >= MAX_BATCH_PLOTS

    def get_due_time(self) -> float:
        """Return when `list_due_updates` will next return an update."""
        if self.has_full_batch():
            return 0.0
        return next((entry.due_time for entry in self._entries.values()), math.inf)

    def list_due_updates(self, now: float) -> list[IncidentUpdate]:
        entries = islice(self._entries.values(), MAX_BATCH_PLOTS)
        return [entry.update for entry in entries if entry.due_time <= now or self.has_full_batch()]

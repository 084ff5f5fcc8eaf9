"""Decides which sources to pause while the backlog is full: those that keep adding to it."""

from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from streamdet.engine.engine import Engine

# How much may be added to a full backlog. A source is an input, or one client of an ack endpoint.
MAX_SOURCE_EXCESS_BYTES = 1 << 20
MAX_TOTAL_EXCESS_BYTES = 64 << 20


class Backpressure:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._excess_bytes: Counter[Hashable] = Counter()  # by source, since the backlog became full
        self._total_excess_bytes = 0

    def admits(self, source: Hashable) -> bool:
        return not self._engine.is_backlog_full or (
            self._excess_bytes[source] < MAX_SOURCE_EXCESS_BYTES
            and self._total_excess_bytes < MAX_TOTAL_EXCESS_BYTES
        )

    @contextmanager
    def attribute_growth(self, source: Hashable) -> Iterator[None]:
        """Attribute to `source` what the enclosed code adds to the backlog."""
        if self._excess_bytes and not self._engine.is_backlog_full:
            self._excess_bytes.clear()
            self._total_excess_bytes = 0
        previous_bytes = self._engine.backlog_bytes
        yield
        added_bytes = self._engine.backlog_bytes - previous_bytes
        if added_bytes > 0 and self._engine.is_backlog_full:
            self._excess_bytes[source] += added_bytes
            self._total_excess_bytes += added_bytes

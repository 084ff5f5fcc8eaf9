"""The stage between a stream's input and its scorer, for input in which a message is not a row."""

from collections.abc import Iterator
from typing import Protocol

from streamdet.aggregation import IntervalAggregator, IntervalState
from streamdet.config.detector import DetectorSettings
from streamdet.logs import LogAggregator, LogState
from streamdet.records import Block


class Aggregator(Protocol):
    """Each kind also has a method that adds its input. Score each yielded block before requesting the next.

    An aggregator reads no clock, and its rows depend neither on batching nor on a save and restore.
    """

    @property
    def input_count(self) -> int:
        """The number of rows or events received. The stream is quiet while it is constant."""

    def advance_time(self, now: float) -> Iterator[Block]:
        """Yield the rows that are due at arrival time `now` without further input."""

    def reset_arrival_time(self, now: float) -> None:
        """Exclude the time before `now` from any gap in the input."""

    def finish(self) -> Iterator[Block]:
        """Yield the remaining rows after the input has ended."""

    def export_state(self) -> LogState | IntervalState:
        """Return a copy of the state, for a snapshot."""


def create_aggregator(
    name: str, settings: DetectorSettings, state: LogState | IntervalState | None
) -> Aggregator | None:
    """A LogState makes the stream a log, whose bucket length is then `interval`."""
    seconds = settings.get_interval_seconds()
    if isinstance(state, LogState):
        return LogAggregator(name, max(round(seconds), 1) if seconds else None, state)
    return IntervalAggregator(name, settings, state) if seconds else None


def get_aggregation_key(settings: DetectorSettings) -> object:
    """Return a value that changes whenever the meaning of the rows does, which invalidates the model."""
    return settings.get_interval_seconds() and (
        settings.get_interval_seconds(),
        settings.aggregate,
        settings.bands,
    )

"""Normal rows, queries on verdicts, and a stream that takes commands."""

import numpy as np

from streamdet.config.schema import Settings
from streamdet.config.validation import parse_section
from streamdet.engine.engine import Engine
from streamdet.records import Block


def generate_normal_rows(row_count, field_count=6, seed=0):
    return np.random.default_rng(seed).normal(size=(row_count, field_count))


def list_events(events):
    """Return each event's kind and reason, without escalations."""
    return [(event.event, event.reason) for event in events if event.event != "escalated"]


def find_opened(verdicts, start=0, stop=np.inf):
    return [event for event in verdicts.events if event.event == "opened" and start <= event.row < stop]


def list_leading_causes(verdicts, start, stop):
    return [verdicts.causes(row)[0] for row in range(start, stop) if verdicts.flag[row]]


class StreamHarness:
    """One stream of an engine, for the commands and the status that `Detector` does not expose."""

    def __init__(self, **settings):
        self.engine = Engine(parse_section({"detector": settings}, Settings))

    @property
    def stream(self):
        return self.engine.streams["stream"]

    def process(self, rows, times=None):
        """Return the flags and the incident events."""
        output = self.engine.process(Block("stream", None, np.ascontiguousarray(rows), times))
        flags = np.concatenate([batch.flag for batch in output.verdicts])
        return flags, [event.incident for event in output.incident_events]

    def mark(self, incident, judgement):
        """Return the events that the mark causes."""
        self.engine.mark_incident(self.stream, incident, judgement)
        return [event.incident for event in self.engine.flush().incident_events]

"""Runs log lines through an aggregator or a whole engine."""

from typing import NamedTuple

import numpy as np

from benchmarks.generated_logs import START_TIME
from streamdet.config.schema import Settings
from streamdet.config.validation import parse_section
from streamdet.engine.engine import Engine
from streamdet.logs import LogAggregator
from streamdet.records import LogLines
from streamdet.storage.snapshot import capture_snapshot, decode_snapshot, encode_snapshot
from tests.ingest.file_reading import parse_utc


def format_time(second):
    return f"{np.datetime64(START_TIME + int(second), 's')}Z"


def split_lines_at(lines, second):
    """Split a generated log before its first line at or after `second`."""
    timestamp = format_time(second).removesuffix("Z")
    index = next(index for index, line in enumerate(lines) if line[0].isdigit() and line >= timestamp)
    return lines[:index], lines[index:]


EVENT_TIME = parse_utc("2026-03-14T15:09:26")


def parse_log(lines, bucket_seconds=1, timezone=None, date_order=None, reference_time=EVENT_TIME + 3600):
    """Return the start time of each bucket, and the level and template of each event."""
    log = LogAggregator("log", bucket_seconds)
    log.set_timestamp_options(timezone, date_order)
    log.reference_time = reference_time
    log.event_templates = []
    times = [time for block in [*log.add_lines(lines), *log.finish()] for time in block.times.tolist()]
    return times, [(template.level, template.text) for template in log.event_templates]


class Flag(NamedTuple):
    """A flagged bucket, or the last one before an incident opened, with its leading cause."""

    second: float
    template: str
    count: float
    expected: float


class LogHarness:
    """An engine with the one log `app`. Times are seconds after START_TIME; the arrival clock starts at 0."""

    def __init__(self, lines=(), **detector_settings):
        self._settings = parse_section({"detector": detector_settings}, Settings)
        self._create_engine()
        self.scores = {}
        self.flags = []
        self.events = []
        self.add_lines(lines)

    @property
    def stream(self):
        return self.engine.streams["app"]

    @property
    def incidents(self):
        opened = [event for event in self.events if event.event == "opened"]
        return [_create_flag(incident.last_time, incident.causes[0]) for incident in opened]

    def add_lines(self, lines, on_parsed=None):
        self.engine.add_lines(LogLines("app", list(lines)), on_parsed)
        self._record(self.engine.flush())

    def add_parsed_lines(self, lines):
        self.engine.add_parsed_lines(lines)
        self._record(self.engine.flush())

    def advance_time(self, arrival_time):
        self.engine.advance_time(self.stream, 1.0, arrival_time)
        self._record(self.engine.flush())

    def encode_snapshot(self):
        return encode_snapshot(capture_snapshot(self.stream))

    def restart(self, snapshot=None):
        stream = decode_snapshot(snapshot or self.encode_snapshot())
        stream.name = "app"
        self._create_engine()
        self.engine.add_stream(stream)

    def _create_engine(self):
        self.engine = Engine(self._settings)
        self.engine.now = 0.0

    def _record(self, output):
        for batch in output.verdicts:
            is_scored = ~np.isnan(batch.score)
            self.scores |= zip(batch.time[is_scored] - START_TIME, batch.score[is_scored], strict=True)
            for index in np.flatnonzero(batch.flag):
                self.flags.append(_create_flag(batch.time[index], batch.get_causes(index)[0]))
        self.events += [event.incident for event in output.incident_events]


def _create_flag(time, cause):
    return Flag(float(time - START_TIME), cause.field, cause.value, cause.expected)


def select_flags(flags, start, end=np.inf):
    return [flag for flag in flags if start <= flag.second < end]


def get_templates(flags):
    return [flag.template for flag in flags]

"""The event loop's side of the incident history. It never waits for the store.

An event is published once its commit has succeeded, has failed, or has taken COMMIT_TIMEOUT_SECONDS.
"""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from streamdet.daemon.incidents.writer import IncidentWriter
from streamdet.daemon.publisher import Publisher
from streamdet.daemon.task_queue import TaskQueue
from streamdet.dashboard.incident_history import IncidentHistory, IncidentUpdate
from streamdet.dashboard.score_history import ScoreHistory
from streamdet.engine.engine import Engine
from streamdet.engine.output import EngineOutput, IncidentEvent
from streamdet.engine.stream import Stream
from streamdet.incidents.record import IncidentRecord, Mark
from streamdet.incidents.registry import MAX_RECENT_RECORDS, IncidentRegistry
from streamdet.logger import LogThrottle
from streamdet.storage.incident_database import IncidentStoreError
from streamdet.storage.incident_store import IncidentFilter, IncidentStore

COMMIT_TIMEOUT_SECONDS = 5.0
RESTATE_SECONDS = 60.0
# After a start, subscribers get this long to reconnect, and producers to resend, before orphans are closed.
ORPHAN_GRACE_SECONDS = 3.0
# Open incidents are refreshed in rounds, which take at most MAX_TICKS_PER_ROUND ticks.
REFRESH_ROUND_SECONDS = 1.0
MIN_REFRESHES_PER_TICK = 50
MAX_TICKS_PER_ROUND = 100


class _DeferredAction(NamedTuple):
    ticket: int
    deadline: float
    run: Callable[[], None]


class _OpenIncident(NamedTuple):
    submitted_record: IncidentRecord
    restate_time: float  # monotonic


def load_recent_records(directory: Path) -> list[IncidentRecord]:
    """Return the open and the recently updated records. Raise SettingsError if the schema is newer."""
    # The writer meets any other error too, and reports it.
    with suppress(IncidentStoreError), IncidentStore(directory, read_only=True) as store:
        records = store.list_recently_updated(MAX_RECENT_RECORDS)
        records += store.list_records(IncidentFilter(is_open=True), order="priority")
        return list({record.id: record for record in records}.values())
    return []


class IncidentRecorder:
    def __init__(self, directory: Path, engine: Engine, publisher: Publisher, tasks: TaskQueue) -> None:
        self.directory = directory
        self.scores = ScoreHistory()
        self.registry = IncidentRegistry(load_recent_records(directory))
        self.history = IncidentHistory(engine.streams, self.registry, self.scores)
        self._engine = engine
        self._publisher = publisher
        self._deferred_actions: deque[_DeferredAction] = deque()
        self._open_incidents: dict[str, _OpenIncident] = {}  # by id
        self._ids_to_refresh: deque[str] = deque()
        self._next_round_time = 0.0
        self._orphan_deadline: float | None = None
        self._event_log = LogThrottle(max_lines_per_minute=100)
        self.writer = IncidentWriter(
            directory,
            get_settings=lambda: engine.registry.settings.state,
            on_attempt=partial(tasks.post, self._run_deferred_actions),
        )

    def restore_streams(self, streams: Iterable[Stream]) -> None:
        now = time.time()
        self._submit([update for stream in streams for update in self.history.restore_stream(stream, now)])

    def add_output(self, output: EngineOutput) -> None:
        if updates := self.history.add_output(output, time.time()):
            self._commit_and_publish(updates)

    def wait_for_commits(self) -> None:
        """Call off the loop, before writing a snapshot: events that precede it are never emitted again."""
        if self.writer.last_error is None:
            self.writer.wait_until_attempted(COMMIT_TIMEOUT_SECONDS)

    def find_record(self, store: IncidentStore, incident_id: str) -> IncidentRecord | None:
        """Any thread may call this, with its own `store`."""
        pending_update = self.writer.get_pending_update(incident_id)
        return pending_update.record if pending_update else store.get_record(incident_id)

    def set_mark(self, record: IncidentRecord, mark: Mark) -> IncidentRecord:
        now = time.time()
        record = self.registry.set_mark(self.history.refresh_record(record, now), mark, now)
        self.writer.submit([IncidentUpdate(record)])
        return record

    def remove_stream(self, stream_name: str) -> None:
        """Release an expired stream's memory, after its last event. Its stored incidents remain."""
        self.registry.remove_stream(stream_name)
        self.scores.remove_stream(stream_name)
        self._defer(partial(self._publisher.remove_stream, stream_name))

    def run_tick(self, monotonic_time: float) -> None:
        self._orphan_deadline = self._orphan_deadline or monotonic_time + ORPHAN_GRACE_SECONDS
        if monotonic_time >= self._orphan_deadline:
            self._orphan_deadline = math.inf
            self._close_orphans()
        self._refresh_open_incidents(monotonic_time)
        self._run_deferred_actions()
        self._event_log.report_omitted()

    def stop(self) -> None:
        """Store the final state of each open incident, and publish all remaining events."""
        now = time.time()
        for incident in list(self._open_incidents.values()):
            record = self.history.refresh_record(incident.submitted_record, now)
            self.writer.submit([self.history.create_update(record)])
        self.writer.close()
        while self._deferred_actions:
            self._deferred_actions.popleft().run()

    def _close_orphans(self) -> None:
        if records := self.registry.close_orphans(time.time()):
            self._commit_and_publish([IncidentUpdate(record) for record in records])

    def _submit(self, updates: list[IncidentUpdate]) -> int:
        restate_time = time.monotonic() + RESTATE_SECONDS
        for record, _ in updates:
            previous = self._open_incidents.pop(record.id, None)
            if record.is_open:
                self._open_incidents[record.id] = _OpenIncident(
                    record, previous.restate_time if previous else restate_time
                )
        return self.writer.submit(updates)

    def _commit_and_publish(self, updates: list[IncidentUpdate]) -> None:
        ticket = self._submit(updates)
        for record, _ in updates:
            self._defer(partial(self._publish_event, record), ticket)

    def _defer(self, action: Callable[[], None], ticket: int = 0) -> None:
        """Run `action` after the commit of `ticket`, and after all actions deferred before it."""
        self._deferred_actions.append(
            _DeferredAction(ticket, time.monotonic() + COMMIT_TIMEOUT_SECONDS, action)
        )

    def _run_deferred_actions(self) -> None:
        while self._deferred_actions:
            action = self._deferred_actions[0]
            if action.ticket > self.writer.attempted_ticket:
                if time.monotonic() < action.deadline:
                    return
                self.writer.record_failure(
                    f"a commit to the incident store took over {COMMIT_TIMEOUT_SECONDS:g} s"
                )
            self._deferred_actions.popleft().run()

    def _publish_event(self, record: IncidentRecord) -> None:
        incident = record.incident
        self._publisher.publish_message("incident", record.stream, record.to_message())
        fields = [cause.field for cause in incident.causes]
        message = f"incident {incident.event} on {record.stream!r} at row {incident.row}: {', '.join(fields)}"
        self._event_log.log(
            logging.INFO,
            "incidents",
            f"{message} (id {record.id})",
            stream=record.stream,
            event=incident.event,
            causes=fields,
            id=record.id,
        )

    def _refresh_open_incidents(self, monotonic_time: float) -> None:
        if not self._ids_to_refresh and monotonic_time >= self._next_round_time:
            self._ids_to_refresh = deque(self._open_incidents)
            self._next_round_time = monotonic_time + REFRESH_ROUND_SECONDS
        refresh_count = max(MIN_REFRESHES_PER_TICK, len(self._open_incidents) // MAX_TICKS_PER_ROUND)
        for _ in range(min(refresh_count, len(self._ids_to_refresh))):
            if incident := self._open_incidents.get(self._ids_to_refresh.popleft()):
                self._refresh_open_incident(incident, monotonic_time)

    def _is_open_in_stream(self, record: IncidentRecord) -> bool:
        stream = self._engine.streams.get(record.stream)
        return stream is not None and stream.scorer.get_status().has_open_incident

    def _refresh_open_incident(self, incident: _OpenIncident, monotonic_time: float) -> None:
        """Store the record if it has changed. Every RESTATE_SECONDS, store its plot and restate it."""
        record = self.history.refresh_record(incident.submitted_record, time.time())
        if not self._is_open_in_stream(record):  # the scorer was replaced, for example by a reload
            event = IncidentEvent(record.stream, replace(record.incident, event="closed", reason="reset"))
            self.add_output(EngineOutput(verdicts=[], incident_events=[event], rejections=[]))
        elif monotonic_time >= incident.restate_time:
            restate_time = max(incident.restate_time, monotonic_time - RESTATE_SECONDS / 2) + RESTATE_SECONDS
            self._open_incidents[record.id] = _OpenIncident(record, restate_time)
            message = record.to_message() | {"event": "open"}
            ticket = self._submit([self.history.create_update(record)])
            if not self._publisher.unsent_messages:  # restatements must not fill a PUSH output's queue
                self._defer(partial(self._publisher.publish_message, "open", record.stream, message), ticket)
        elif record is not incident.submitted_record:
            self._submit([IncidentUpdate(record)])

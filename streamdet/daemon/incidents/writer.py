"""The thread that writes and prunes the incident store, so that the event loop never waits for the disk."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from streamdet.config.schema import StateSettings
from streamdet.daemon.incidents.plot_queue import PlotQueue
from streamdet.daemon.pacing import iterate_with_pauses
from streamdet.dashboard.incident_history import IncidentUpdate
from streamdet.dashboard.plots import build_incident_plot, encode_plot
from streamdet.incidents.record import IncidentRecord
from streamdet.logger import LogThrottle, logger
from streamdet.storage.incident_database import DamagedIncidentStoreError, set_aside_store
from streamdet.storage.incident_store import IncidentStore
from streamdet.timestamps.durations import parse_duration

MIN_COMMIT_INTERVAL_SECONDS = 0.02  # so that the events of a burst share an fsync
# While the store is failing or slow, records beyond this limit are dropped.
MAX_PENDING_RECORDS = 100_000
RETRY_SECONDS = 2.0
MIN_PRUNE_INTERVAL_SECONDS = 1.0
MAX_PRUNE_INTERVAL_SECONDS = 10.0
STOP_TIMEOUT_SECONDS = 8.0


class IncidentWriter:
    """Updates of one incident are coalesced, and retried until they are committed.

    `on_attempt` is called on the writer's thread after each commit, whether or not it succeeded.
    """

    def __init__(
        self, directory: Path, get_settings: Callable[[], StateSettings], on_attempt: Callable[[], None]
    ) -> None:
        self.failure_count = 0
        self.last_error: str | None = None  # None again after a successful commit
        self.attempted_ticket = 0
        self._directory = directory
        self._get_settings = get_settings
        self._on_attempt = on_attempt
        self._store: IncidentStore | None = None
        self._error_log = LogThrottle(max_lines_per_minute=1)
        self._next_prune_time = 0.0

        self._condition = threading.Condition()  # guards the attributes below
        self._submitted_ticket = 0
        self._pending_records: dict[str, IncidentRecord] = {}
        self._plots = PlotQueue()
        self._is_stopping = False
        self._thread = threading.Thread(target=self._run, name="incident-writer", daemon=True)
        self._thread.start()

    def submit(self, updates: Iterable[IncidentUpdate]) -> int:
        """Return a ticket. Once `attempted_ticket` reaches it, the records are committed or have failed."""
        with self._condition:
            for update in updates:
                self._add_pending(update)
            self._submitted_ticket += 1
            self._condition.notify_all()
            return self._submitted_ticket

    def wait_until_attempted(self, timeout_seconds: float) -> bool:
        """Return whether all records submitted so far were committed within `timeout_seconds`."""
        with self._condition:
            ticket = self._submitted_ticket
            is_attempted = self._condition.wait_for(lambda: self.attempted_ticket >= ticket, timeout_seconds)
            return is_attempted and self.last_error is None

    def get_pending_update(self, incident_id: str) -> IncidentUpdate | None:
        """Return the incident's record and excerpt, if they are not committed yet."""
        with self._condition:
            record = self._pending_records.get(incident_id)
            plot_update = self._plots.get_update(incident_id)
            return (
                IncidentUpdate(record, plot_update.excerpt if plot_update else None)
                if record
                else plot_update
            )

    def record_failure(self, message: str) -> None:
        self.failure_count += 1
        self.last_error = message
        self._error_log.log(logging.ERROR, "incident store failures", message)

    def close(self) -> None:
        with self._condition:
            self._is_stopping = True
            self._condition.notify_all()
        self._thread.join(STOP_TIMEOUT_SECONDS)

    def _add_pending(self, update: IncidentUpdate) -> None:
        incident_id = update.record.id
        if incident_id in self._pending_records or len(self._pending_records) < MAX_PENDING_RECORDS:
            self._pending_records[incident_id] = update.record
        self._plots.add_update(update, time.monotonic())

    def _run(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(self._has_urgent_work, self._get_idle_timeout())
                is_stopping = self._is_stopping
            self._commit_pending()
            if is_stopping and (self.last_error or not self._plots):
                break
            if not (is_stopping or self._plots.has_full_batch()):
                time.sleep(MIN_COMMIT_INTERVAL_SECONDS)
        if self._store:
            self._store.close()

    def _has_urgent_work(self) -> bool:
        return self._is_stopping or self._submitted_ticket > self.attempted_ticket

    def _get_idle_timeout(self) -> float:
        if self.last_error:
            return RETRY_SECONDS
        return min(self._plots.get_due_time(), self._next_prune_time) - time.monotonic()

    def _commit_pending(self) -> None:
        with self._condition:
            ticket = self._submitted_ticket
            records = list(self._pending_records.values())
            plot_updates = self._plots.list_due_updates(math.inf if self._is_stopping else time.monotonic())
        try:
            store = self._store = self._store or IncidentStore(self._directory)
            if records or plot_updates:
                store.save(records, list(self._encode_plots(store, plot_updates)))
                self._remove_committed(records, plot_updates)
            if time.monotonic() >= self._next_prune_time:
                self._prune(store)
            self.last_error = None
        except Exception as error:  # the thread must outlive any failure, since events wait for it
            self._handle_failure(error)
        with self._condition:
            self.attempted_ticket = ticket
            self._condition.notify_all()
        self._on_attempt()

    def _encode_plots(
        self, store: IncidentStore, updates: list[IncidentUpdate]
    ) -> Iterator[tuple[str, bytes]]:
        for record, excerpt in iterate_with_pauses(updates, items_per_clock_read=1):
            stored_plot = store.get_plot(record.id) if excerpt and excerpt.is_continuation else None
            try:
                if plot := build_incident_plot(record, excerpt, stored_plot):
                    yield record.id, encode_plot(plot)
            except Exception:  # a record is still committed without its plot
                logger.exception("cannot build the plot of incident %s", record.id)

    def _remove_committed(self, records: list[IncidentRecord], plot_updates: list[IncidentUpdate]) -> None:
        """An entry that was replaced during the commit stays pending."""
        with self._condition:
            for record in records:
                if self._pending_records[record.id] is record:
                    del self._pending_records[record.id]
            for update in plot_updates:
                self._plots.remove_update(update)

    def _prune(self, store: IncidentStore) -> None:
        settings = self._get_settings()
        retention_seconds = parse_duration(settings.keep_incidents)
        may_have_more = store.prune(time.time() - retention_seconds, settings.max_incidents_mb << 20)
        if not may_have_more:
            interval_seconds = min(
                max(retention_seconds, MIN_PRUNE_INTERVAL_SECONDS), MAX_PRUNE_INTERVAL_SECONDS
            )
            self._next_prune_time = time.monotonic() + interval_seconds

    def _handle_failure(self, error: Exception) -> None:
        message = str(error)
        if self._store:
            self._store.close()
            self._store = None
        if isinstance(error, DamagedIncidentStoreError):
            try:
                message += f"; it was renamed to {set_aside_store(self._directory)}"
            except OSError as rename_error:
                message += f"; it cannot be renamed: {rename_error.strerror}"
        self.record_failure(message)

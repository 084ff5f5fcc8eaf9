"""The JSON API. It runs on HTTP threads: it reads the store directly, and asks the loop for short copies."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version
from itertools import batched
from operator import attrgetter

import numpy as np

from streamdet.config.schema import matches_glob
from streamdet.daemon.control_commands import get_daemon_notes
from streamdet.daemon.http.query import BadQueryError, NotFoundError, Query
from streamdet.daemon.pacing import iterate_with_pauses
from streamdet.daemon.worker import Worker
from streamdet.dashboard import views
from streamdet.dashboard.plots import Json, build_incident_plot, build_plot_data
from streamdet.engine.model_description import describe_model
from streamdet.engine.status import get_status
from streamdet.engine.status_table import STATES, StatusTable
from streamdet.engine.stream import Stream
from streamdet.incidents.record import IncidentRecord
from streamdet.storage.incident_database import IncidentStoreError
from streamdet.storage.incident_store import IncidentFilter, IncidentStore, Order

STREAM_PAGE_SIZE = 50
INCIDENT_PAGE_SIZE = 20
DEFAULT_LIMIT = 100
MAX_LIMIT = 1000
MAX_GROUP_MEMBERS = 20
MAX_SHADED_INCIDENTS = 500
STREAMS_PER_TASK = 10
RECORDS_PER_TASK = 50
RECENT_SECONDS = 3600  # an incident that ended longer ago is not selected by default


class DashboardApi:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._recorder = worker.incidents
        self._version = version("streamdet")
        self.routes: dict[str, Callable[[IncidentStore, Query], Json]] = {
            "/api/incidents": self._list_incidents,
            "/api/overview": self._get_overview,
            "/api/stream": self._get_stream,
            "/api/rows": self._get_rows,
        }

    def handle_request(self, path: str, query: Query) -> Json:
        """If the store cannot be read, the page is served without history; /api/incidents raises."""
        try:
            with IncidentStore(self._recorder.directory, read_only=True) as store:
                return self.routes[path](store, query)
        except IncidentStoreError as error:
            if path == "/api/incidents":
                raise
            with IncidentStore(directory=None) as empty_store:
                return self.routes[path](empty_store, query) | {"history_error": str(error)}

    def _list_incidents(self, store: IncidentStore, query: Query) -> Json:
        pattern = query.get_text("stream")
        state = query.get_choice("state", ("open", "ended"))
        selection = IncidentFilter(
            id=query.get_text("id"),
            streams=[name for name in store.get_stream_names() if matches_glob(name, pattern)]
            if pattern
            else None,
            group=query.get_text("group"),
            is_open=state == "open" if state else None,
            min_onset=query.get_time("since"),
            max_onset=query.get_time("until"),
        )
        limit = query.get_integer("limit", minimum=1, maximum=MAX_LIMIT) or DEFAULT_LIMIT
        offset = query.get_integer("offset") or 0
        total = store.count_records(selection)
        order: Order = "oldest" if selection.group else "newest"
        records = store.list_records(selection, order=order, limit=limit, offset=offset)
        return {
            "total": total,
            "next_offset": offset + limit if offset + limit < total else None,
            "incidents": self._describe_incidents(store, records),
        }

    def _get_overview(self, store: IncidentStore, query: Query) -> Json:
        search = (query.get_text("search") or "").strip().casefold()
        state = query.get_choice("state", STATES)
        table = StatusTable(
            iterate_with_pauses(sorted(self._worker.engine.streams.values(), key=attrgetter("name")))
        )
        state_indices = table.get_state_indices()
        # Scores below the threshold rank equally, so that healthy streams keep their order.
        order = np.lexsort((-np.where(table.score >= 1, table.score, 0), state_indices))
        if state:
            order = order[state_indices[order] == STATES.index(state)]
        streams = [table.streams[index] for index in order.tolist()]
        streams = [stream for stream in streams if search in stream.name.casefold()]

        incident_streams = None
        if state:
            incident_streams = [stream.name for stream in streams]
        elif search:  # the history includes expired streams
            incident_streams = [name for name in store.get_stream_names() if search in name.casefold()]
        selection = IncidentFilter(streams=incident_streams, group=query.get_text("group"))
        incident_order: Order = "oldest" if selection.group else "priority"
        state_counts = np.bincount(state_indices, minlength=len(STATES)).tolist()
        return {
            "now": time.time(),
            "counts": dict(zip(STATES, state_counts, strict=True)),
            "streams": self._get_stream_page(streams, query.get_integer("skip") or 0),
            "incidents": self._get_incident_page(
                store, selection, incident_order, query.get_integer("incident_skip") or 0
            ),
            "health": self._get_health() | {"row_count": int(table.row_count.sum())},
        }

    def _get_stream(self, store: IncidentStore, query: Query) -> Json:
        stream_name, record = self._resolve_selection(store, query)
        stream = self._worker.engine.streams.get(stream_name)
        selection = IncidentFilter(streams=[stream_name])
        recent_records = store.list_records(selection, limit=MAX_SHADED_INCIDENTS)
        if stream is None and not recent_records:
            raise NotFoundError(f"there is no stream {stream_name!r}")
        if query.get_text("incident") is None:
            record = self._select_default_record(stream) if stream else recent_records[0]
        offset = query.get_integer("incident_skip")
        if offset is None:
            offset = store.count_newer_records(record) if record else 0

        details: Json = {"name": stream_name, "state": "expired", "series": []}
        if stream:
            details = self._worker.tasks.call_and_wait(partial(self._describe_stream_details, stream))
            model = self._worker.tasks.call_and_wait(lambda: stream.scorer.summarize_model())
            details["model_notes"] = describe_model(model)
        record, plot = self._get_plot(store, stream, record)
        shaded_records = {shaded.id: shaded for shaded in recent_records}
        members = []
        if record:
            shaded_records[record.id] = record
            members = store.list_records(
                IncidentFilter(group=record.group), order="oldest", limit=MAX_GROUP_MEMBERS
            )
        return details | {
            "now": time.time(),
            "incident": views.describe_incident(record, store.summarize_groups([record])) if record else None,
            "plot": plot,
            "group_members": [views.describe_incident(member, {}) for member in members]
            if len(members) > 1
            else [],
            "incidents": self._get_incident_page(store, selection, "newest", offset),
            "incident_intervals": list(map(views.describe_interval, shaded_records.values())),
        }

    def _get_rows(self, store: IncidentStore, query: Query) -> Json:
        stream_name, record = self._resolve_selection(store, query)
        stream = self._worker.engine.streams.get(stream_name)
        if record is None and query.get_text("incident"):
            raise NotFoundError(f"stream {stream_name!r} has no incident {query.get_text('incident')!r}")
        _, plot = self._get_plot(store, stream, record)
        if plot is None:
            raise NotFoundError(
                "this incident's rows were not kept" if record else f"there is no stream {stream_name!r}"
            )
        return plot

    def _resolve_selection(self, store: IncidentStore, query: Query) -> tuple[str, IncidentRecord | None]:
        """Return the stream's name and the record named by `incident`, which is an id or a first row."""
        stream_name = query.get_text("stream")
        key = query.get_text("incident")
        if not stream_name and not key:
            raise BadQueryError("stream or incident is required, as in ?stream=pump-1")
        if key and (record := self._recorder.find_record(store, key)):
            return record.stream, record
        if not stream_name:
            raise NotFoundError(f"there is no incident {key!r}")
        if not (key and key.isdecimal()):
            return stream_name, None
        selection = IncidentFilter(streams=[stream_name], first_row=query.get_integer("incident"))
        return stream_name, next(iter(store.list_records(selection, limit=1)), None)

    def _select_default_record(self, stream: Stream) -> IncidentRecord | None:
        """Return the open incident, else the unconfirmed change, else an incident that ended recently."""
        registry = self._recorder.registry
        latest = registry.latest.get(stream.name)
        if latest and latest.is_open:
            return latest
        if change := stream.incidents.unconfirmed_change:
            return registry.find_record(stream.name, change)
        return latest if latest and time.time() - (latest.ended_at or 0) < RECENT_SECONDS else None

    def _get_plot(
        self, store: IncidentStore, stream: Stream | None, record: IncidentRecord | None
    ) -> tuple[IncidentRecord | None, Json | None]:
        """Return the refreshed record with its plot or, without a record, the plot of the latest rows."""
        call_and_wait = self._worker.tasks.call_and_wait
        history = self._recorder.history
        if record:
            update = call_and_wait(lambda: history.create_update(history.refresh_record(record, time.time())))
            pending_update = self._recorder.writer.get_pending_update(record.id)
            excerpt = update.excerpt or (pending_update.excerpt if pending_update else None)
            return update.record, build_incident_plot(update.record, excerpt, store.get_plot(record.id))
        if stream is None:
            return None, None
        excerpt = call_and_wait(partial(views.create_latest_excerpt, stream, self._recorder.scores))
        # A log's fields are internal statistics, so only its scores are plotted.
        return None, build_plot_data(excerpt, cause_fields=[] if stream.log else None)

    def _get_stream_page(self, streams: list[Stream], requested_offset: int) -> Json:
        offset = _align_offset(requested_offset, len(streams), STREAM_PAGE_SIZE)
        items = self._map_on_loop(
            self._describe_stream, streams[offset : offset + STREAM_PAGE_SIZE], STREAMS_PER_TASK
        )
        return {"total": len(streams), "offset": offset, "limit": STREAM_PAGE_SIZE, "items": items}

    def _get_incident_page(
        self, store: IncidentStore, selection: IncidentFilter, order: Order, requested_offset: int
    ) -> Json:
        total = store.count_records(selection)
        offset = _align_offset(requested_offset, total, INCIDENT_PAGE_SIZE)
        records = (
            store.list_records(selection, order=order, limit=INCIDENT_PAGE_SIZE, offset=offset)
            if total
            else []
        )
        items = self._describe_incidents(store, records)
        return {"total": total, "offset": offset, "limit": INCIDENT_PAGE_SIZE, "items": items}

    def _describe_incidents(self, store: IncidentStore, records: list[IncidentRecord]) -> list[Json]:
        """Open incidents are described as of now, and not as of their last commit."""
        refresh_record = partial(self._recorder.history.refresh_record, now=time.time())
        open_records = [record for record in records if record.is_open]
        refreshed = {
            record.id: record for record in self._map_on_loop(refresh_record, open_records, RECORDS_PER_TASK)
        }
        groups = store.summarize_groups(records)
        return [views.describe_incident(refreshed.get(record.id, record), groups) for record in records]

    def _map_on_loop[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item], batch_size: int
    ) -> list[Result]:
        results: list[Result] = []
        for batch in batched(items, batch_size, strict=False):
            results += self._worker.tasks.call_and_wait(partial(list, map(function, batch)))
        return results

    def _describe_stream(self, stream: Stream) -> Json:
        all_series = self._recorder.scores.get_series(stream.name)
        return views.describe_stream(stream, sparkline_series=all_series[0] if all_series else None)

    def _describe_stream_details(self, stream: Stream) -> Json:
        return self._describe_stream(stream) | {
            "notes": get_status(stream).notes,
            "series": [
                views.describe_series(series) for series in self._recorder.scores.get_series(stream.name)
            ],
        }

    def _get_health(self) -> Json:
        worker = self._worker
        engine = worker.engine
        inputs = [
            {"endpoint": source.endpoint}
            | {key: getattr(source.settings, key) for key in ("socket", "format", "bind")}
            for source in worker.inputs
        ]
        return {
            "version": self._version,
            "inputs": inputs,
            "idle_seconds": worker.idle_seconds,
            "rejected_count": engine.rejected.total(),
            "lost_count": engine.lost_rows,
            "backlog_count": engine.backlog_rows,
            "memory_bytes": engine.registry.bytes,
            "memory_limit_bytes": worker.settings.limits.memory_mb << 20,
            "saved_at": worker.checkpointer.last_success_time,
            "notes": get_daemon_notes(worker) if engine.streams or worker.last_rejections else [],
        }


def _align_offset(requested_offset: int, total: int, page_size: int) -> int:
    """Return the offset of the page that holds `requested_offset`, or of the last page."""
    return min(requested_offset, max(total - 1, 0)) // page_size * page_size

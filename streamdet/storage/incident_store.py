"""The incident history: the statements that write, list, copy and prune records and their plots."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import msgspec

from streamdet.incidents.record import IncidentRecord
from streamdet.storage.incident_database import IncidentDatabase

BATCH_SIZE = 1000
MIN_PLOT_COUNT = 1000  # over the size limit, older plots are deleted before any record is

_UPSERT = """
INSERT INTO incidents (id, stream_key, first_row, is_open, onset, group_id, group_onset, updated_at, record)
VALUES (:id, (SELECT stream_key FROM streams WHERE name = :stream), :first_row, :is_open, :onset,
        :group_id, :group_onset, :updated_at, :record)
ON CONFLICT (id) DO UPDATE SET
    is_open = :is_open, onset = :onset, group_id = :group_id, group_onset = :group_onset,
    updated_at = :updated_at, record = :record
"""

type Order = Literal["newest", "oldest", "priority"]
_ORDER_CLAUSES: dict[Order, str] = {
    "newest": "onset DESC, first_row DESC",
    "oldest": "onset, incident_key",
    "priority": "is_open DESC, group_onset DESC, group_id, onset",
}
_decode_record = msgspec.msgpack.Decoder(IncidentRecord).decode


@dataclass(frozen=True, kw_only=True)
class IncidentFilter:
    """A field that is None matches every incident."""

    id: str | None = None
    streams: Collection[str] | None = None
    group: str | None = None
    first_row: int | None = None
    is_open: bool | None = None
    min_onset: float | None = None
    max_onset: float | None = None


class GroupSummary(NamedTuple):
    size: int
    first_id: str  # of the member with the earliest onset
    first_stream: str


class IncidentStore(IncidentDatabase):
    def save(self, records: Collection[IncidentRecord], plots: Iterable[tuple[str, bytes]] = ()) -> None:
        """Insert or replace `records`, and `plots` by incident id, in one transaction."""
        with self._begin_transaction() as connection:
            connection.executemany(
                "INSERT OR IGNORE INTO streams (name) VALUES (?)", {(record.stream,) for record in records}
            )
            connection.executemany(_UPSERT, map(_get_columns, records))
            connection.executemany(
                "INSERT OR REPLACE INTO plots SELECT incident_key, :plot FROM incidents WHERE id = :id",
                ({"id": incident_id, "plot": plot} for incident_id, plot in plots),
            )

    def get_record(self, incident_id: str) -> IncidentRecord | None:
        rows = self._query("SELECT record FROM incidents WHERE id = ?", incident_id)
        return self._decode_records(rows)[0] if rows else None

    def get_plot(self, incident_id: str) -> bytes | None:
        rows = self._query(
            "SELECT plot FROM plots JOIN incidents USING (incident_key) WHERE id = ?", incident_id
        )
        return bytes(rows[0][0]) if rows else None

    def get_stream_names(self) -> list[str]:
        return [name for (name,) in self._query("SELECT name FROM streams")]

    def count_records(self, selection: IncidentFilter) -> int:
        condition, parameters = _build_condition(selection)
        return int(self._query(f"SELECT count(*) FROM incidents WHERE {condition}", *parameters)[0][0])

    def count_newer_records(self, record: IncidentRecord) -> int:
        """Return the offset of `record` among its stream's records in the order "newest"."""
        statement = """
            SELECT count(*) FROM incidents JOIN streams USING (stream_key)
            WHERE name = ? AND (onset, first_row) > (?, ?)
        """
        return int(self._query(statement, record.stream, record.onset, record.incident.first_row)[0][0])

    def list_records(
        self, selection: IncidentFilter, *, order: Order = "newest", limit: int | None = None, offset: int = 0
    ) -> list[IncidentRecord]:
        """`order="priority"` lists open incidents first, then the newest group, each group by onset."""
        condition, parameters = _build_condition(selection, order)
        statement = f"SELECT record FROM incidents WHERE {condition} ORDER BY {_ORDER_CLAUSES[order]}"
        rows = self._query(
            f"{statement} LIMIT ? OFFSET ?", *parameters, -1 if limit is None else limit, offset
        )
        return self._decode_records(rows)

    def list_recently_updated(self, limit: int) -> list[IncidentRecord]:
        statement = "SELECT record FROM incidents ORDER BY updated_at DESC LIMIT ?"
        return self._decode_records(self._query(statement, limit))

    def summarize_groups(self, records: Iterable[IncidentRecord]) -> dict[str, GroupSummary]:
        """Describe the groups of `records` that have more than one member."""
        statement = """
            SELECT (SELECT count(*) FROM incidents WHERE group_id = ?1), id, name
            FROM incidents JOIN streams USING (stream_key)
            WHERE group_id = ?1 ORDER BY onset, incident_key LIMIT 1
        """
        summaries = {
            group: GroupSummary(*row)
            for group in {record.group for record in records}
            for row in self._query(statement, group)
        }
        return {group: summary for group, summary in summaries.items() if summary.size > 1}

    def copy_streams(self, streams: Collection[str], target: IncidentStore) -> int:
        """Copy the records and plots of `streams` to `target`. Return the number of records."""
        condition, parameters = _build_condition(IncidentFilter(streams=streams))
        statement = f"""
            SELECT record, plot FROM incidents LEFT JOIN plots USING (incident_key)
            WHERE {condition} ORDER BY incident_key
        """
        record_count = 0
        with self._translate_errors():
            cursor = self._connection.execute(statement, parameters)
            while rows := cursor.fetchmany(BATCH_SIZE):
                records = self._decode_records(rows)
                plots = [(record.id, plot) for record, (_, plot) in zip(records, rows, strict=True) if plot]
                target.save(records, plots)
                record_count += len(records)
        return record_count

    def delete_streams(self, streams: Collection[str]) -> None:
        condition, parameters = _build_condition(IncidentFilter(streams=streams))
        with self._begin_transaction() as connection:
            connection.execute(f"DELETE FROM incidents WHERE {condition}", parameters)
        self._delete_unused_streams()

    def prune(self, min_updated_at: float, max_bytes: int) -> bool:
        """Delete one batch of ended incidents that are too old, or of the oldest data beyond `max_bytes`.

        Return whether anything was deleted, in which case more may remain.
        """
        delete_records = """
            DELETE FROM incidents WHERE incident_key IN (
                SELECT incident_key FROM incidents INDEXED BY by_update
                WHERE updated_at < ? AND NOT is_open ORDER BY updated_at LIMIT ?)
        """
        delete_plots = """
            DELETE FROM plots WHERE incident_key IN (
                SELECT incident_key FROM plots
                WHERE incident_key <= (SELECT incident_key FROM plots ORDER BY 1 DESC LIMIT 1 OFFSET ?)
                ORDER BY 1 LIMIT ?)
        """
        # Small batches at the size limit, so that little more than the excess is deleted.
        batch_size = BATCH_SIZE // 20
        with self._begin_transaction() as connection:
            deleted_count = connection.execute(delete_records, (min_updated_at, BATCH_SIZE)).rowcount
            if not deleted_count and self.get_used_bytes() > max_bytes:
                deleted_count = (
                    connection.execute(delete_plots, (MIN_PLOT_COUNT, batch_size)).rowcount
                    or connection.execute(delete_records, (float("inf"), batch_size)).rowcount
                )
        if not deleted_count:
            self._delete_unused_streams()
        return deleted_count > 0

    def _delete_unused_streams(self) -> None:
        self._query("""
            DELETE FROM streams
            WHERE NOT EXISTS (SELECT 1 FROM incidents WHERE incidents.stream_key = streams.stream_key)
        """)

    def _decode_records(self, rows: list[Any]) -> list[IncidentRecord]:
        with self._translate_errors():
            return [_decode_record(row[0]) for row in rows]


def _get_columns(record: IncidentRecord) -> dict[str, object]:
    return {
        "id": record.id,
        "stream": record.stream,
        "first_row": record.incident.first_row,
        "is_open": record.is_open,
        "onset": record.onset,
        "group_id": record.group,
        "group_onset": record.group_onset,
        "updated_at": record.updated_at,
        "record": msgspec.msgpack.encode(record),
    }


def _build_condition(selection: IncidentFilter, order: Order | None = None) -> tuple[str, list[object]]:
    """Return a WHERE condition and its parameters."""
    terms: dict[str, object] = {
        "id = ?": selection.id,
        "group_id = ?": selection.group,
        "first_row = ?": selection.first_row,
        "is_open = ?": selection.is_open,
        "onset >= ?": selection.min_onset,
        "onset <= ?": selection.max_onset,
    }
    if selection.streams is not None:
        # The unary plus disables `by_stream`: for many streams, a scan in the requested order is faster
        # than sorting all of their incidents.
        has_onset_range = selection.min_onset is not None or selection.max_onset is not None
        is_single_stream = len(selection.streams) == 1 and order != "priority"
        uses_stream_index = is_single_stream or (order is None and not has_onset_range)
        column = "stream_key" if uses_stream_index else "+stream_key"
        stream_keys = "SELECT stream_key FROM streams WHERE name IN (SELECT value FROM json_each(?))"
        terms[f"{column} IN ({stream_keys})"] = msgspec.json.encode(list(selection.streams)).decode()
    terms = {term: value for term, value in terms.items() if value is not None}
    return " AND ".join(terms) or "TRUE", list(terms.values())

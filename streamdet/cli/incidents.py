"""`streamdet incidents` and `streamdet mark`."""

import time
from itertools import chain
from operator import attrgetter

import click
import msgspec

from streamdet.cli.formatting import format_causes, format_time, print_line, print_message, print_table
from streamdet.cli.options import MAX_DURATION_SECONDS
from streamdet.config.loader import get_state_directory
from streamdet.config.schema import Settings, matches_glob
from streamdet.errors import ServiceError
from streamdet.incidents.record import IncidentRecord, Mark
from streamdet.storage.incident_store import GroupSummary, IncidentFilter, IncidentStore
from streamdet.timestamps.durations import format_duration
from streamdet.transport.control import Request, send_control_request

DEFAULT_TABLE_LIMIT = 200
DEFAULT_JSON_LIMIT = 10_000
TABLE_HEADER = ["ID", "BEGAN", "LENGTH", "STATE", "SEVERITY", "GROUP", "STREAM", "LEADING CAUSE"]


def print_incidents(
    settings: Settings,
    pattern: str,
    *,
    since_seconds: float,
    group: str | None,
    limit: int | None,
    as_json: bool,
) -> None:
    """Read the store directly, so that no daemon is needed. A `limit` of 0 lists all incidents."""
    directory = get_state_directory(settings)
    if not directory.is_dir():
        raise ServiceError(
            f"there is no state directory {directory}; pass the daemon's --config, or --set state.dir"
        )
    if limit is None:
        limit = DEFAULT_JSON_LIMIT if as_json else DEFAULT_TABLE_LIMIT
    min_onset = None if since_seconds >= MAX_DURATION_SECONDS else time.time() - since_seconds
    with IncidentStore(directory, read_only=True) as store:
        streams = None
        if pattern != "*":
            streams = [name for name in store.get_stream_names() if matches_glob(name, pattern)]
        selection = IncidentFilter(streams=streams, group=group, min_onset=min_onset)
        records = store.list_records(selection, order="oldest" if group else "newest", limit=limit or None)
        total_count = store.count_records(selection) if len(records) == limit else len(records)
        if as_json:
            # `run` and `seq` number published messages, so a stored incident has neither.
            messages = [{"run": None, "seq": None} | record.to_message() for record in records]
            click.echo(msgspec.json.encode(messages).decode())
        elif records:
            groups = store.summarize_groups(records)
            rows = [_format_cells(record, groups.get(record.group)) for record in _sort_groups(records)]
            print_table([TABLE_HEADER, *rows])
        else:
            print_line("no incidents")
    if total_count > len(records):
        print_message(f"listed {len(records):,} of {total_count:,} incidents; --limit 0 lists all")


def mark_incident(settings: Settings, incident_id: str, mark: Mark) -> None:
    request = Request("mark", incident_id=incident_id, mark=mark)
    print_line(send_control_request(get_state_directory(settings), request)["message"])


def _sort_groups(records: list[IncidentRecord]) -> list[IncidentRecord]:
    """Move each group's members to the position of its newest one, in order of onset."""
    members_by_group: dict[str, list[IncidentRecord]] = {}
    for record in records:
        members_by_group.setdefault(record.group, []).append(record)
    return list(
        chain.from_iterable(sorted(members, key=attrgetter("onset")) for members in members_by_group.values())
    )


def _format_cells(record: IncidentRecord, group: GroupSummary | None) -> list[str]:
    incident = record.incident
    row_count = incident.last_row - incident.first_row + 1
    length = f"{row_count:,} row{'' if row_count == 1 else 's'}"
    first_time = incident.first_time
    last_time = incident.last_time
    if first_time is not None and last_time is not None and last_time > first_time:
        length = format_duration(last_time - first_time)
    state = "open" if record.is_open else incident.event
    group_text = "-"
    if group:
        group_text = f"{record.group} ({'first of' if group.first_id == record.id else 'of'} {group.size:,})"
    return [
        record.id,
        format_time(record.onset),
        length,
        f"{state}, marked {record.mark}" if record.mark else state,
        incident.severity or "-",
        group_text,
        record.stream,
        format_causes(record.to_message()["causes"][:1]),
    ]

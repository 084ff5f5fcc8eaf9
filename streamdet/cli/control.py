"""`streamdet status`, and the commands that control streams."""

import json
from typing import Any

import click

from streamdet.cli.formatting import print_line
from streamdet.config.loader import get_state_directory
from streamdet.config.schema import Settings
from streamdet.errors import ServiceError
from streamdet.escaping import escape_control_characters
from streamdet.transport.control import Request, send_control_request


def print_status(settings: Settings, pattern: str, *, as_json: bool) -> None:
    reply = send_control_request(
        get_state_directory(settings), Request("status", pattern, describes_model=True)
    )
    if as_json:
        click.echo(json.dumps(reply))
        return
    if reply["streams"]:
        _print_status_table(reply["streams"])
    elif pattern != "*":
        print_line(f"no stream matches {pattern}")
    for sentence in reply.get("learnt", ()):
        print_line(f"  learnt: {sentence}")
    for note in reply["notes"]:
        print_line(note)


def run_control_command(settings: Settings, request: Request) -> None:
    reply = send_control_request(get_state_directory(settings), request)
    statuses = reply["streams"]
    if not statuses:
        raise ServiceError(f"no stream matches {request.pattern!r}; `streamdet status` lists them")
    for stream, outcome in reply.get("outcomes", {}).items():
        print_line(f"{stream}: {outcome}")
    _print_status_table(statuses)


def _print_status_table(statuses: list[dict[str, Any]]) -> None:
    names = [escape_control_characters(status["stream"]) for status in statuses]
    name_width = max(map(len, ["STREAM", *names]))
    lines = [f"{'STREAM':<{name_width}}  STATE       FIELDS           ROWS       FLAGS   DRIFT"]
    for name, status in zip(names, statuses, strict=True):
        counts = f"{status['fields']:>6}  {status['rows']:>13,}  {status['flags']:>10,}"
        lines.append(f"{name:<{name_width}}  {status['state']:<10}  {counts}  {status['drift']:>6.1f}")
        lines += [f"  {escape_control_characters(note)}" for note in status["notes"]]
    click.echo("\n".join(lines))

"""Human-readable output of the commands."""

from typing import Any

import click

from streamdet.escaping import escape_control_characters

# `--help` imports this module, and does not need numpy.
lazy from streamdet.timestamps.epoch import format_rfc3339


def print_line(text: str) -> None:
    """Print to standard output, escaping control characters."""
    click.echo(escape_control_characters(text))


def print_message(text: str) -> None:
    """Print to standard error, escaping control characters."""
    click.echo(escape_control_characters(text), err=True)


def print_warning(text: str) -> None:
    print_message(f"warning: {text}")


def print_table(table: list[list[str]]) -> None:
    """Print rows of cells in left-aligned columns."""
    table = [list(map(escape_control_characters, cells)) for cells in table]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    click.echo("\n".join("  ".join(map(str.ljust, cells, widths, strict=True)).rstrip() for cells in table))


def format_time(epoch_seconds: float) -> str:
    return format_rfc3339(epoch_seconds).replace("T", " ")


def format_causes(causes: list[dict[str, Any]]) -> str:
    return "; ".join(map(_format_cause, causes))


def format_message(message: dict[str, Any]) -> str:
    """Format a published verdict or incident event as one line."""
    line = f"{message['stream']}  {_format_summary(message)}"
    if message["time"] is not None:
        line = f"{format_time(message['time'])}  {line}"
    if message["causes"]:
        line += f": {format_causes(message['causes'])}"
    return escape_control_characters(line)


def _format_summary(message: dict[str, Any]) -> str:
    if event := message.get("event"):
        reason = f" ({message['reason']})" if message.get("reason") else ""
        row_range = f"{message['first_row']}-{message['last_row']}"
        details = "".join(f", {key} {message[key]}" for key in ("severity", "id") if message.get(key))
        return f"INCIDENT {event}{reason}, rows {row_range}, peak {message['peak']:.1f}{details}"
    if message["flag"]:
        return f"flag ({message['channel']}), row {message['row']}, score {message['score']:.1f}"
    score = "" if message["score"] is None else f", score {message['score']:.2f}"
    return f"ok, row {message['row']}{score}"


def _format_cause(cause: dict[str, Any]) -> str:
    name = f'{cause["kind"]} "{cause["field"]}"' if "kind" in cause else cause["field"]
    return f"{name} = {_format_number(cause['value'])}, expected {_format_number(cause['expected'])}"


def _format_number(value: float | None) -> str:
    return "?" if value is None else f"{value:.5g}"

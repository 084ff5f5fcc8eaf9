"""The commands with which an operator watches and controls a daemon's streams."""

from typing import Any

import click

from streamdet.cli.options import (
    Decorator,
    combine_decorators,
    key_options,
    optional_pattern_argument,
    parse_duration_option,
    pass_settings,
)
lazy from streamdet.cli.control import print_status, run_control_command
lazy from streamdet.cli.incidents import mark_incident, print_incidents
lazy from streamdet.cli.tail import print_published_messages
lazy from streamdet.config.schema import Settings
lazy from streamdet.transport.control import Request
lazy from streamdet.transport.sockets import create_client_endpoint, get_connect_endpoint


@click.command()
@optional_pattern_argument
@click.option("--from", "endpoint", metavar="ENDPOINT", help="[default: the output of the settings]")
@click.option("--json", "as_json", is_flag=True, help="Print each message as JSON.")
@key_options
@pass_settings
def tail(
    pattern: str,
    endpoint: str | None,
    as_json: bool,
    secret_key: str | None,
    server_key: str | None,
    settings: Settings,
) -> None:
    """Print flags and incidents as they are published."""
    output = settings.output
    client_endpoint = create_client_endpoint(
        endpoint or get_connect_endpoint(output.endpoint),
        secret_key,
        server_key,
        bind=not (endpoint or output.bind),
    )
    print_published_messages(client_endpoint, pattern, pull=output.socket == "push", as_json=as_json)


@click.command()
@optional_pattern_argument
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@pass_settings
def status(pattern: str, as_json: bool, settings: Settings) -> None:
    """Show each stream's state, and why it is not scoring."""
    print_status(settings, pattern, as_json=as_json)


@click.command()
@optional_pattern_argument
@click.option(
    "--since",
    "since_seconds",
    default="never",
    metavar="DURATION",
    callback=parse_duration_option,
    help="Only incidents that began within this time, such as 7d.",
)
@click.option("--group", metavar="ID", help="Only this group's incidents, in order of onset.")
@click.option(
    "--limit",
    type=click.IntRange(0, 10**12),
    metavar="N",
    help="0 lists all.  [default: 200, or 10,000 with --json]",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON array.")
@pass_settings
def incidents(pattern: str, settings: Settings, **options: Any) -> None:
    """List stored incidents, newest first. The daemon may be running or stopped."""
    print_incidents(settings, pattern, **options)


@click.command()
@click.argument("incident_id", metavar="ID")
@click.argument("judgement", type=click.Choice(["normal", "fault"], case_sensitive=False))
@pass_settings
def mark(incident_id: str, judgement: Any, settings: Settings) -> None:
    """Make an incident's behaviour normal, or keep it out of the model as a fault."""
    mark_incident(settings, incident_id, judgement)


def _create_control_command(action: Any, help_text: str, *options: Decorator) -> click.Command:
    @click.command(action, help=f"{help_text}\n\nSTREAM is a name or a glob.")
    @combine_decorators(click.argument("pattern", metavar="STREAM"), *options, pass_settings)
    def command(pattern: str, settings: Settings, seconds: float = 0, then: str = "") -> None:
        run_control_command(settings, Request(action, pattern, seconds=seconds, then_accept=then == "accept"))

    return command


_silence_options = combine_decorators(
    click.option(
        "--for",
        "seconds",
        default="1h",
        show_default=True,
        metavar="DURATION",
        callback=parse_duration_option,
    ),
    click.option("--then", type=click.Choice(["accept"]), help="Learn a new normal when the silence ends."),
)

OPERATOR_COMMANDS = [
    tail,
    status,
    incidents,
    mark,
    _create_control_command("silence", "Stop incidents and learning for a while.", _silence_options),
    _create_control_command("freeze", "Keep scoring, but learn nothing."),
    _create_control_command("thaw", "End a freeze or a silence."),
    _create_control_command(
        "accept", "Confirm a change, else accept the open incident, else reset the drift reference."
    ),
    _create_control_command("reset", "Forget what was learnt, and warm up again."),
]
